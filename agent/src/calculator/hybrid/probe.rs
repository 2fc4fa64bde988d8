//! Attaches the probe while it is wanted and its budget lasts, and names the cgroups that it has seen.

use cgwarden_common::maps::{HookWork, Key};
use cgwarden_common::model::{CgroupPath, Hook, Nanos};
use rustc_hash::FxHashMap;

use crate::calculator::{Budget, Observation};
use crate::kernel::bpf::{BpfError, Programs};
use crate::kernel::host;
use crate::recording::Wait;

/// It may spend at once what the budget allows in this many nanoseconds.
const SAVED_FOR: f64 = 60e9;

/// Once that is spent, it waits until this part is back, since attaching has a cost too.
const RETURN_AT: f64 = 0.5;

#[derive(Default)]
pub struct Probe {
    pub is_wanted: bool,
    allowance: Allowance,
    work: Vec<HookWork>,
    /// Whether it has been attached since its counters were last taken.
    has_run: bool,
    /// The cgroups that have gone since then.
    ended: FxHashMap<Key, CgroupPath>,
}

/// A token bucket of CPU time, kept as what is missing from a full one.
#[derive(Default)]
struct Allowance {
    spent: f64,
    at: Nanos,
}

impl Allowance {
    /// Says whether the probe may run from `now` on, if it may take `share` of a CPU.
    fn allows(&mut self, now: Nanos, share: f64, is_attached: bool) -> bool {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.at, now));
        self.spent = (self.spent - share * elapsed.0 as f64).max(0.0);
        self.spent < share * SAVED_FOR * if is_attached { 1.0 } else { 1.0 - RETURN_AT }
    }
}

impl Probe {
    /// For programs that have been loaded again.
    pub fn restart(&mut self) {
        (self.work, self.has_run) = (Vec::new(), false);
    }

    pub fn note_ended(&mut self, seen: &Observation) {
        if self.has_run {
            self.ended.insert(seen.key, seen.path.clone());
        }
    }

    /// Comes after each whole pass. The probe gets what the hook leaves of the budget, or all of it
    /// while the hook is needed.
    pub fn pace(
        &mut self,
        programs: &mut Programs,
        budget: Budget,
        hook: Hook,
    ) -> Result<(), BpfError> {
        let is_attached = programs.is_probe_attached();
        if is_attached {
            let before = std::mem::replace(&mut self.work, programs.probe_work()?);
            let before = before.into_iter().chain(std::iter::repeat(HookWork::default()));
            let costs = self.work.iter().zip(before).map(|(now, then)| {
                let within = now.timed_ns.saturating_sub(then.timed_ns);
                // The way into a program costs what it does for the hook, or else as much again.
                let runs = now.runs.saturating_sub(then.runs);
                within + hook.run_time.map_or(within, |each| runs.saturating_mul(each.0))
            });
            self.allowance.spent += costs.max().unwrap_or(0) as f64;
        }
        let taken =
            hook.cost.filter(|_| hook.attached && !hook.needed).unwrap_or_default().0 as f64 / 1e9;
        let share = (budget.0 - taken).max(0.0);
        let is_allowed = self.allowance.allows(host::monotonic(), share, is_attached);
        programs.set_probe(self.is_wanted && is_allowed && programs.features().probe)?;
        self.has_run |= programs.is_probe_attached();
        Ok(())
    }

    /// The waits since the last call, if it has run. `seen` is what a whole pass has just found.
    pub fn take_waits(
        &mut self,
        programs: &mut Programs,
        seen: &[Observation],
    ) -> Option<Vec<Wait>> {
        if !std::mem::replace(&mut self.has_run, programs.is_probe_attached()) {
            return None;
        }
        let began = host::thread_cpu_time();
        let mut paths = std::mem::take(&mut self.ended);
        paths.extend(seen.iter().map(|it| (it.key, it.path.clone())));
        let waits = programs.take_waits().into_iter().filter_map(|(key, time)| {
            // One that is not listed counts as the node's own.
            let holder = || paths.get(&key.holder).cloned().unwrap_or_else(CgroupPath::root);
            let holder = (key.holder != Key::NONE).then(holder);
            Some(Wait { waiter: paths.get(&key.waiter)?.clone(), holder, time })
        });
        let waits = waits.collect();
        self.allowance.spent += host::thread_cpu_time().saturating_sub(began).0 as f64;
        Some(waits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a CPU that a probe takes over an hour, if it costs so much while attached.
    fn taken(cost: f64, budget: f64) -> f64 {
        let (mut allowance, mut is_attached, mut seconds) = (Allowance::default(), false, 0.0);
        for second in 0..3600 {
            if is_attached {
                allowance.spent += cost * 1e9;
                seconds += 1.0;
            }
            is_attached = allowance.allows(Nanos(second * 1_000_000_000), budget, is_attached);
        }
        cost * seconds / 3600.0
    }

    #[test]
    fn a_dear_probe_takes_turns_within_its_budget_and_a_cheap_one_stays() {
        for cost in [0.004, 0.02, 0.15] {
            assert!((0.0019..0.0021).contains(&taken(cost, 0.002)), "{}", taken(cost, 0.002));
        }
        assert!(taken(0.001, 0.002) > 0.00099);
        assert_eq!(taken(0.001, 0.0), 0.0);
    }
}
