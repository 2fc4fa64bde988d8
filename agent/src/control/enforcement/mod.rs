//! The modes in which the agent, and not the kernel, holds containers to their memory.
//!
//! A survey each second says which mode is possible for each container. Capped parents (`elastic`)
//! and sums of processes (`poll`) are measured apart from it and from each other, and each kill has
//! its own timer. So neither a slow read of procfs nor a grace period delays the rest.

mod elastic;
mod kill;
mod poll;

use std::collections::BTreeMap;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Resource};
use serde_json::json;

use self::elastic::Parent;
pub use self::elastic::ParentUsage;
use self::kill::KillState;
pub use self::kill::Signalled;
pub use self::poll::ProcessScan;
use super::{CgroupKey, Controller, Effect, Timer};
use crate::event::EventKind;
use crate::policy::Spec;
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::in_force::InForce;

const SURVEY_INTERVAL: Nanos = Nanos(1_000_000_000);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnforcedContainer {
    pub key: CgroupKey,
    pub spec: Spec,
}

impl EnforcedContainer {
    pub fn mode(&self) -> Mode {
        self.spec.policy.enforcement.mode()
    }

    pub fn limit(&self) -> Option<Bytes> {
        self.spec.size.limits.get(&Resource::Memory)?.amount().map(Bytes)
    }
}

/// What a container's surroundings allow.
#[derive(Debug)]
pub struct Surveyed {
    pub key: CgroupKey,
    pub in_force: InForce,
    /// The capped parent that it bursts into, under `elastic`.
    pub parent: Option<CgroupPath>,
}

#[derive(Default)]
pub struct Enforcer {
    containers: BTreeMap<CgroupPath, Enforced>,
    parents: BTreeMap<CgroupPath, Parent>,
    surveying_since: Option<Nanos>,
    /// Whether a container has come since the last survey began.
    has_newcomers: bool,
    scanning_since: Option<Nanos>,
    signals_in_flight: usize,
    last_kill_ended: Nanos,
}

struct Enforced {
    container: EnforcedContainer,
    in_force: Option<InForce>,
    parent: Option<CgroupPath>,
    /// The limit that `poll` holds it to. A shrink never kills, so this falls only once the usage fits.
    held_limit: Option<Bytes>,
    kill: Option<KillState>,
}

impl Enforcer {
    pub fn is_signalling(&self) -> bool {
        self.signals_in_flight > 0
    }

    pub fn waits_since(&self) -> Option<Nanos> {
        let parents = self.parents.values().map(|parent| parent.measuring_since);
        parents.chain([self.surveying_since, self.scanning_since]).flatten().min()
    }

    fn get_mut(&mut self, key: &CgroupKey) -> Option<&mut Enforced> {
        self.containers.get_mut(&key.path).filter(|it| it.container.key == *key)
    }
}

impl Controller {
    /// The agent may kill only what is enforced here. In a pause that is nothing.
    pub(super) fn sync_enforcer(&mut self, cgroup: &CgroupPath) {
        let container = self
            .containers
            .get(cgroup)
            .filter(|it| it.is_sized() && it.spec().policy.enforcement.mode() != Mode::Strict);
        let wanted = container.filter(|_| self.is_daemon() && !self.pause.is_on()).and_then(|it| {
            Some(EnforcedContainer { key: it.key(cgroup)?, spec: it.spec().clone() })
        });
        match (self.enforcer.containers.get_mut(cgroup), wanted) {
            (None, None) => {}
            (Some(known), Some(wanted))
                if known.container.key == wanted.key && known.container.mode() == wanted.mode() =>
            {
                known.container = wanted;
            }
            (_, wanted) => {
                if self.enforcer.containers.remove(cgroup).is_some_and(|it| it.parent.is_some()) {
                    self.sync_parents();
                }
                let Some(container) = wanted else { return };
                let new = Enforced {
                    container,
                    in_force: None,
                    parent: None,
                    held_limit: None,
                    kill: None,
                };
                self.enforcer.containers.insert(cgroup.clone(), new);
                self.enforcer.has_newcomers = true;
                self.timers.set(Timer::Survey, self.now);
            }
        }
    }

    pub(super) fn survey(&mut self) {
        if self.enforcer.surveying_since.is_none() && !self.enforcer.containers.is_empty() {
            (self.enforcer.surveying_since, self.enforcer.has_newcomers) = (Some(self.now), false);
            let all = self.enforcer.containers.values().map(|it| it.container.clone());
            self.effects.push(Effect::Survey(all.collect()));
        }
    }

    pub(super) fn surveyed(&mut self, surveyed: Vec<Surveyed>) {
        self.enforcer.surveying_since = None;
        // One that has come meanwhile may be the right victim.
        let wait = if self.enforcer.has_newcomers { Nanos(0) } else { SURVEY_INTERVAL };
        self.timers.set(Timer::Survey, self.now + wait);
        for Surveyed { key, in_force, parent } in surveyed {
            let Some(enforced) = self.enforcer.get_mut(&key) else { continue };
            let known = enforced.in_force.replace(in_force.clone());
            enforced.parent = parent;
            let asked = enforced.container.mode();
            if in_force.mode != Some(Mode::Poll) {
                enforced.held_limit = None;
            } else if self.enforcer.scanning_since.is_none() {
                self.timers.set(Timer::Scan, self.now + poll::INTERVAL);
            }
            if in_force.obstacle != known.and_then(|it| it.obstacle) {
                self.announce(&key.path, asked, &in_force);
            }
        }
        self.sync_parents();
    }

    fn announce(&mut self, cgroup: &CgroupPath, asked: Mode, InForce { mode, obstacle }: &InForce) {
        let instead = mode.map_or("nothing".into(), |mode| format!("`{mode}`"));
        let reason = match obstacle {
            Some(why) => format!("{instead} is in force for {cgroup} in place of `{asked}`: {why}"),
            None => format!("`{asked}` is now in force for {cgroup}"),
        };
        self.report(
            EventKind::Enforcement,
            cgroup,
            reason,
            json!({ "enforcement": asked, "in_force": mode }),
        );
    }
}
