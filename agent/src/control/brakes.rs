//! The brakes: each `memory.high` that someone wants, and what the kernel has.
//!
//! Writing one may block while the kernel reclaims, so each cgroup has one write in flight at most.

use std::collections::{BTreeMap, BTreeSet};

use cgwarden_common::model::{Bytes, CgroupPath};
use serde_json::json;

use super::{Controller, Effect, Terms};
use crate::event::EventKind;

/// Who wants a brake. Where several do, the lowest holds.
#[derive(Clone, Copy)]
pub enum Holder {
    Autoscaler,
    Elastic,
    /// A pod's container has it until the autoscaler can take over.
    Start,
}

#[derive(Default)]
pub struct Brakes {
    brakes: BTreeMap<CgroupPath, Brake>,
    changed: BTreeSet<CgroupPath>,
    writes_in_flight: usize,
    /// Those that were lifted during a resize. A shrink that reclaims through `memory.high` puts
    /// back what it first found there.
    to_lift_again: BTreeSet<CgroupPath>,
}

#[derive(Default)]
struct Brake {
    wanted: [Option<Bytes>; 3],
    /// The last value that was sent.
    sent: Option<Bytes>,
    is_in_flight: bool,
    is_lost: bool,
    /// Whether the kernel may have a brake that was not sent.
    is_stale: bool,
    has_failed: bool,
}

impl Brake {
    fn wanted(&self) -> Option<Bytes> {
        self.wanted.into_iter().flatten().min()
    }
}

impl Brakes {
    pub fn want(&mut self, cgroup: &CgroupPath, holder: Holder, high: Option<Bytes>) {
        let wanted = self.brakes.get(cgroup).and_then(|brake| brake.wanted[holder as usize]);
        if wanted != high {
            self.brakes.entry(cgroup.clone()).or_default().wanted[holder as usize] = high;
            self.changed.insert(cgroup.clone());
        }
    }

    /// Has a brake written again.
    pub fn lost(&mut self, cgroup: &CgroupPath) {
        if let Some(brake) = self.brakes.get_mut(cgroup) {
            brake.is_lost = true;
            self.changed.insert(cgroup.clone());
        }
    }

    pub fn resize_has_ended(&mut self, cgroup: &CgroupPath) {
        if self.to_lift_again.remove(cgroup) {
            self.brakes.entry(cgroup.clone()).or_default().is_stale = true;
            self.changed.insert(cgroup.clone());
        }
    }

    pub fn is_being_set(&self, cgroup: &CgroupPath) -> bool {
        self.brakes.get(cgroup).is_some_and(|brake| brake.is_in_flight)
    }

    /// The brake that the kernel is known to have.
    pub fn in_force(&self, cgroup: &CgroupPath) -> Option<Bytes> {
        self.brakes.get(cgroup).filter(|it| !it.is_in_flight && !it.has_failed && !it.is_lost)?.sent
    }

    pub fn has_failed(&self, cgroup: &CgroupPath) -> bool {
        self.brakes.get(cgroup).is_some_and(|brake| brake.has_failed)
    }

    pub fn is_at_rest(&self) -> bool {
        self.writes_in_flight == 0
    }

    /// Asks for the writes that are due.
    pub fn flush(&mut self, effects: &mut Vec<Effect>, terms: impl Fn(&CgroupPath) -> Terms) {
        while let Some(cgroup) = self.changed.pop_first() {
            let Some(brake) = self.brakes.get_mut(&cgroup).filter(|it| !it.is_in_flight) else {
                continue;
            };
            let (high, is_lost) = (brake.wanted(), std::mem::take(&mut brake.is_lost));
            let is_stale = std::mem::take(&mut brake.is_stale);
            if high.is_none() && brake.sent.is_none() && !is_stale {
                self.brakes.remove(&cgroup);
            } else if high != brake.sent || is_lost || is_stale {
                // A container that has yet to run has nothing to reclaim.
                let is_start = brake.sent.is_none() && high == brake.wanted[Holder::Start as usize];
                let is_lowered = !is_start
                    && high.is_some()
                    && (is_lost || brake.sent.is_none() || high < brake.sent);
                (brake.sent, brake.is_in_flight) = (high, true);
                self.writes_in_flight += 1;
                effects.push(Effect::SetBrake { terms: terms(&cgroup), cgroup, high, is_lowered });
            }
        }
    }
}

impl Controller {
    pub(super) fn brake_set(&mut self, cgroup: &CgroupPath, result: Result<(), String>) {
        let Some(brake) = self.brakes.brakes.get_mut(cgroup) else { return };
        brake.is_in_flight = false;
        let (high, had_failed) = (brake.sent, brake.has_failed);
        brake.has_failed = result.is_err();
        self.brakes.writes_in_flight -= 1;
        self.brakes.changed.insert(cgroup.clone());
        if high.is_none() && self.containers.get(cgroup).is_some_and(|it| it.operation().is_some())
        {
            self.brakes.to_lift_again.insert(cgroup.clone());
        }
        if had_failed != result.is_err()
            || self.autoscaler.is_returning(cgroup)
            || self.is_open_for_now(cgroup)
        {
            self.touch(cgroup);
        }
        if let Err(error) = result
            && !had_failed
        {
            let reason = format!("no brake is set, so the OOM killer may act first: {error}");
            self.report(EventKind::Failed, cgroup, reason, json!({ "high_bytes": high }));
        }
    }
}
