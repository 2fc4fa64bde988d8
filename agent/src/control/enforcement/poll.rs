//! `poll`: holding the sum of each container's processes to its limit.

use cgwarden_common::model::Nanos;

use super::kill::Verdict;
use crate::control::{CgroupKey, Controller, Effect, Timer};
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::poll::{Breach, Scan, Tally};

pub const INTERVAL: Nanos = Nanos(1_000_000_000);

/// A container's processes, added up.
#[derive(Debug)]
pub struct ProcessScan {
    pub key: CgroupKey,
    pub scan: Scan,
    /// Their PSS. That is slow to read, so it is there only when RSS is over the limit, and not always.
    pub proportional: Option<Tally>,
}

impl Controller {
    pub(in crate::control) fn scan(&mut self) {
        let polled = self.enforcer.containers.values().filter(|it| {
            it.kill.is_none() && it.in_force.as_ref().is_some_and(|it| it.mode == Some(Mode::Poll))
        });
        let polled = Vec::from_iter(polled.map(|it| it.container.clone()));
        if self.enforcer.scanning_since.is_none() && !polled.is_empty() {
            self.enforcer.scanning_since = Some(self.now);
            self.effects.push(Effect::Scan(polled));
        }
    }

    pub(in crate::control) fn scanned(&mut self, scans: Vec<ProcessScan>) {
        self.enforcer.scanning_since = None;
        self.timers.set(Timer::Scan, self.now + INTERVAL);
        for scan in scans {
            if let Some(Breach { excess, limit, usage }) = self.breach(&scan) {
                let verdict = Verdict {
                    reason: format!(
                        "its processes use {usage} of {excess} memory, and its limit is {limit}"
                    ),
                    mode: Mode::Poll,
                    memory: excess,
                    limiting_cgroup: scan.key.path.clone(),
                    limit_bytes: limit,
                    usage_bytes: usage,
                    own_usage_bytes: None,
                    own_request_bytes: None,
                };
                self.start_kill(&scan.key, verdict);
            }
        }
    }

    fn breach(&mut self, ProcessScan { key, scan, proportional }: &ProcessScan) -> Option<Breach> {
        let enforced = self.enforcer.get_mut(key)?;
        enforced.in_force.as_ref().filter(|it| it.mode == Some(Mode::Poll))?;
        let wanted = enforced.container.limit()?;
        let ratio = enforced.container.spec.policy.enforcement.virtual_ratio();
        let held = *enforced.held_limit.insert(enforced.held_limit.unwrap_or_default().max(wanted));

        if scan.breach(wanted, ratio, || *proportional).is_some() {
            return scan.breach(held, ratio, || *proportional);
        }
        if proportional.is_some() || !scan.resident.exceeds(wanted) {
            enforced.held_limit = Some(wanted);
        }
        None
    }
}
