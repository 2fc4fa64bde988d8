//! `elastic`: watching each capped parent, and taking victims when it runs short.

use std::collections::BTreeSet;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Resource};

use super::kill::{KillState, Verdict};
use super::{Enforced, EnforcedContainer};
use crate::control::brakes::Holder;
use crate::control::{CgroupKey, Controller, Effect, Timer};
use crate::policy::enforcement::elastic::{Candidate, Marks};
use crate::policy::enforcement::{Excess, Mode};
use crate::policy::vector::Vector;

/// The brake buys seconds, so this is soon enough.
const INTERVAL: Nanos = Nanos(100_000_000);

/// A parent that cannot be measured for this long loses its brake, since no victim would be taken.
const MEASURE_TIMEOUT: Nanos = Nanos(5_000_000_000);

#[derive(Default)]
pub struct Parent {
    pub measuring_since: Option<Nanos>,
    /// Whether it was short at the last look too. The kernel's counts of cache lag a little.
    was_short: bool,
}

/// The memory of a capped parent. Cache counts for none of it.
#[derive(Debug)]
pub struct ParentUsage {
    pub limit: Bytes,
    pub usage: Bytes,
    /// This alone includes the cache.
    pub charged: Bytes,
    /// Those that were asked about and have processes.
    pub members: Vec<(CgroupKey, Bytes)>,
}

impl Controller {
    /// Watches the parents that have members, and no others.
    pub(super) fn sync_parents(&mut self) {
        let wanted = self.enforcer.containers.values().filter_map(|it| it.parent.clone());
        let wanted = BTreeSet::from_iter(wanted);
        for (parent, _) in self.enforcer.parents.extract_if(.., |it, _| !wanted.contains(it)) {
            self.brakes.want(&parent, Holder::Elastic, None);
        }
        for parent in wanted {
            if !self.enforcer.parents.contains_key(&parent) {
                self.timers.set(Timer::Parent(parent.clone()), self.now);
                self.enforcer.parents.insert(parent, Parent::default());
            }
        }
    }

    fn members<'a>(&'a self, parent: &'a CgroupPath) -> impl Iterator<Item = &'a Enforced> {
        self.enforcer.containers.values().filter(move |it| it.parent.as_ref() == Some(parent))
    }

    pub(in crate::control) fn measure_parent(&mut self, cgroup: &CgroupPath) {
        let Some(parent) = self.enforcer.parents.get_mut(cgroup) else { return };
        if parent.measuring_since.is_some() {
            return self.brakes.want(cgroup, Holder::Elastic, None);
        }
        parent.measuring_since = Some(self.now);
        let was_short = parent.was_short;
        let members = self.members(cgroup).filter(|it| was_short || it.kill.is_some());
        let members = members.map(|it| it.container.key.clone()).collect();
        self.effects.push(Effect::MeasureParent(cgroup.clone(), members));
        self.timers.set(Timer::Parent(cgroup.clone()), self.now + MEASURE_TIMEOUT);
    }

    pub(in crate::control) fn parent_measured(
        &mut self,
        cgroup: &CgroupPath,
        usage: Option<ParentUsage>,
    ) {
        let Some(parent) = self.enforcer.parents.get_mut(cgroup) else { return };
        let Some(since) = parent.measuring_since.take() else { return };
        self.timers.set(Timer::Parent(cgroup.clone()), self.now + INTERVAL);
        let high = usage.and_then(|usage| self.relieve(cgroup, &usage, since));
        self.brakes.want(cgroup, Holder::Elastic, high);
    }

    /// Takes a victim if one is due. Returns the brake that the parent is to have.
    fn relieve(
        &mut self,
        cgroup: &CgroupPath,
        measured: &ParentUsage,
        since: Nanos,
    ) -> Option<Bytes> {
        let marks = Marks::below(measured.limit, self.host.brake());
        // Halfway from the brake to the limit, what looked like cache has proved not to be.
        let is_unreclaimable = self.brakes.in_force(cgroup) == Some(marks.high)
            && measured.charged.0 >= marks.high.0.midpoint(measured.limit.0);
        let usage_of = |it: &Enforced| {
            measured
                .members
                .iter()
                .find(|(key, _)| *key == it.container.key)
                .map(|(_, usage)| *usage)
        };
        let is_pretended = |it: &&Enforced| matches!(it.kill, Some(KillState::Pretended));
        let pretended = self.members(cgroup).filter(is_pretended).filter_map(usage_of).sum();
        let usage = if is_unreclaimable { measured.charged } else { measured.usage };
        let usage = usage.saturating_sub(pretended);
        let dying =
            self.members(cgroup).filter(|it| it.kill.as_ref().is_some_and(KillState::is_dying));
        let dying = Vec::from_iter(dying.map(|it| it.container.key.clone()));
        if usage >= marks.critical {
            dying.iter().for_each(|victim| self.end_grace(victim));
        }

        // A victim that has died since the measurement began is still in it.
        let is_short =
            usage >= marks.short && dying.is_empty() && self.enforcer.last_kill_ended <= since;
        let parent = self.enforcer.parents.get_mut(cgroup)?;
        if !(std::mem::replace(&mut parent.was_short, is_short) && is_short) {
            return Some(marks.high);
        }
        // With nobody left to kill, a brake would only stall what remains.
        let candidates = self.members(cgroup).filter(|it| it.kill.is_none());
        let candidates = candidates
            .filter_map(|it| Some((&it.container, candidate(&it.container, usage_of(it)?))));
        let (victim, candidate) = candidates.max_by_key(|(_, candidate)| candidate.rank())?;
        let (victim, limit) = (victim.key.clone(), measured.limit);
        self.enforcer.parents.get_mut(cgroup)?.was_short = false;
        let grounds = candidate.grounds();
        let verdict = Verdict {
            reason: format!(
                "{cgroup} holds {usage} of its {limit} apart from cache, and this is {grounds}"
            ),
            mode: Mode::Elastic,
            memory: Excess::Physical,
            limiting_cgroup: cgroup.clone(),
            limit_bytes: limit,
            usage_bytes: usage,
            own_usage_bytes: Some(candidate.usage),
            own_request_bytes: Some(candidate.request),
        };
        self.start_kill(&victim, verdict);
        Some(marks.high)
    }
}

fn candidate(container: &EnforcedContainer, usage: Bytes) -> Candidate {
    let request = Bytes(container.spec.size.resolved().requests.amount(&Resource::Memory));
    Candidate { class: container.spec.class, usage, request, cgroup_id: container.key.id }
}
