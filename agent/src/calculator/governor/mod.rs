//! Measures what the hook costs on this node, and keeps that within its budget unless a container needs it.

mod rule;

use std::time::Duration;

use cgwarden_common::maps::HookWork;
use cgwarden_common::model::{Hook, Nanos};

use self::rule::{Cost, Rule, Turn};
use super::{Budget, Ebpf, Life, Observation};
use crate::kernel::bpf::BpfError;
use crate::kernel::cgroupfs::{Hierarchies, Meter};
use crate::kernel::{host, load};

/// How many cgroups stand for all, when the cost of polling is measured.
const POLLING_SAMPLE: usize = 5;

/// Without the hook, the drain is timed again after so many turns. Its last time may be from the storm
/// that sent the hook away, and would keep it away for good.
const RETIME_EVERY: u64 = 4;

pub struct Governor {
    pub budget: Budget,
    /// The time between passes.
    interval: Duration,
    rule: Rule,
    /// Whether the rule last allowed the hook.
    is_affordable: bool,
    turns: u64,
    last: Option<Counters>,
    state: Hook,
}

struct Counters {
    at: Nanos,
    switches: u64,
    work: Vec<HookWork>,
}

impl Governor {
    pub fn new(budget: Budget, interval: Duration) -> Self {
        Self {
            budget,
            interval,
            rule: Rule::default(),
            is_affordable: true,
            turns: 0,
            last: None,
            state: Hook::default(),
        }
    }

    /// For programs that have just been loaded.
    pub fn start(&mut self, ebpf: &mut Ebpf) -> Result<(), BpfError> {
        self.last = None;
        self.is_affordable &= self.budget != Budget::NEVER;
        self.state.attached = ebpf.set_hook(self.is_affordable || self.state.needed)?;
        Ok(())
    }

    /// A hook that is needed comes at once. It goes only at a turn, so that a stream of short jobs keeps it.
    pub fn set_needed(&mut self, is_needed: bool, ebpf: Option<&mut Ebpf>) {
        self.state.needed = is_needed && self.budget != Budget::NEVER;
        if let Some(ebpf) = ebpf.filter(|_| self.state.needed) {
            // The next turn tries again, and reports a failure.
            _ = self.set_hook(ebpf);
        }
    }

    fn set_hook(&mut self, ebpf: &mut Ebpf) -> Result<(), BpfError> {
        let is_attached = ebpf.set_hook(self.is_affordable || self.state.needed)?;
        if std::mem::replace(&mut self.state.attached, is_attached) != is_attached {
            self.state.changes += 1;
            tracing::info!("{}", crate::words::hook(&self.state));
        }
        Ok(())
    }

    pub fn state(&self) -> Hook {
        self.state
    }

    /// Judges the time since the last turn. `seen` is what a whole pass has just found.
    pub fn turn(
        &mut self,
        ebpf: &mut Ebpf,
        hierarchies: &Hierarchies,
        seen: &[Observation],
    ) -> Result<(), BpfError> {
        let (at, switches) = (host::monotonic(), load::switches().unwrap_or(0));
        let now = Counters { at, switches, work: ebpf.programs().hook_work()? };
        let Some(last) = self.last.take() else {
            self.last = Some(now);
            return Ok(());
        };
        // Noise can hide so small a time, which is then measured again.
        if self.state.attached && self.state.run_time.is_none() && ebpf.features().totals {
            self.state.run_time = Some(ebpf.time_hook()?).filter(|it| *it > Nanos(0));
        }
        self.turns += 1;
        if self.turns.is_multiple_of(RETIME_EVERY) && self.budget != Budget::NEVER {
            ebpf.want_drain();
        }
        let drain = self.of_each_pass(ebpf.drain_time());
        let measured = self.state.attached.then(|| self.cost(&last, &now, drain));
        let turn = Turn {
            // To the rule, a hook that is only there because it is needed is still away.
            cost: measured.filter(|_| self.is_affordable),
            switches: 1e9 * per_nanosecond(now.switches.saturating_sub(last.switches), &last, &now),
            drain,
            polling: self.of_each_pass(polling_time(hierarchies, seen)),
        };
        let cost = measured.or(self.rule.cost(&turn)).filter(|_| self.state.run_time.is_some());
        self.state.cost = cost.map(|it| Nanos((1e9 * it.against_budget()) as u64));
        self.is_affordable = self.rule.decide(turn, self.budget);
        self.last = Some(now);
        self.set_hook(ebpf)
    }

    fn cost(&self, last: &Counters, now: &Counters, drain: f64) -> Cost {
        let run_time = self.state.run_time.unwrap_or_default().0;
        let shares = last.work.iter().zip(&now.work).map(|(then, work)| {
            let runs = work.runs.saturating_sub(then.runs);
            let sampling = work.timed_ns.saturating_sub(then.timed_ns);
            per_nanosecond(runs.saturating_mul(run_time).saturating_add(sampling), last, now)
        });
        let (busiest_cpu, all_cpus) =
            shares.fold((0.0, 0.0), |(most, sum), it| (it.max(most), sum + it));
        Cost { busiest_cpu, all_cpus, drain }
    }

    fn of_each_pass(&self, time: Nanos) -> f64 {
        Duration::from(time).div_duration_f64(self.interval)
    }
}

fn per_nanosecond(amount: u64, last: &Counters, now: &Counters) -> f64 {
    amount as f64 / now.at.saturating_sub(last.at).0.max(1) as f64
}

/// The least that a poller pays for a pass: two reads of each cgroup, from files that it holds open.
fn polling_time(hierarchies: &Hierarchies, seen: &[Observation]) -> Nanos {
    let sample = seen.iter().step_by(seen.len().div_ceil(POLLING_SAMPLE).max(1));
    let time = |seen: &Observation| {
        let mut meter = Meter::new(&hierarchies.accounted()[seen.key.slot()], &seen.path);
        let mut read = || {
            let began = host::monotonic();
            _ = (meter.cpu_time(), meter.memory_usage());
            host::monotonic().saturating_sub(began)
        };
        read().min(read())
    };
    let mut times = Vec::from_iter(sample.filter(|it| it.life == Life::Live).map(time));
    times.sort_unstable();
    Nanos(times.get(times.len() / 2).map_or(0, |it| it.0.saturating_mul(seen.len() as u64)))
}
