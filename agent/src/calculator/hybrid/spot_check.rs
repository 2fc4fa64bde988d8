//! Checks one cgroup after another against procfs: over a turn of the slow lane, eBPF may not count
//! less than the processes that were members throughout.

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Cpu, Nanos, Notice, SelfCheck, Source};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::calculator::{Life, Observation};
use crate::kernel::cgroupfs::{Hierarchies, ROOT_ID};
use crate::kernel::host;
use crate::kernel::processes::{Members, Process};

#[derive(Default)]
pub struct SpotCheck {
    current: Option<Checked>,
    /// The cgroups whose drift has been reported.
    reported: FxHashSet<Key>,
}

/// A cgroup, its reading by eBPF, and its own processes just after that.
struct Checked {
    key: Key,
    path: CgroupPath,
    cpu: Cpu,
    processes: Vec<Process>,
}

/// The least that the checked processes have used since.
pub struct LowerBound {
    key: Key,
    cpu_before: Cpu,
    at_least: Nanos,
}

impl SpotCheck {
    pub fn pick_next(&mut self, hierarchies: &Hierarchies, observations: &[Observation]) {
        let last = self.current.take().map_or(Key::NONE, |checked| checked.key);
        let candidates =
            observations.iter().filter(|seen| seen.life == Life::Live && seen.key.id() != ROOT_ID);
        let candidates = candidates.filter_map(|seen| Some((seen, counted_by_ebpf(seen)?)));
        self.current =
            candidates.min_by_key(|(seen, _)| (seen.key <= last, seen.key)).map(|(seen, cpu)| {
                let processes =
                    Members::read(&hierarchies.accounted()[seen.key.slot()], &seen.path).processes;
                Checked { key: seen.key, path: seen.path.clone(), cpu, processes }
            });
    }

    /// To be called just before eBPF is read.
    pub fn scan_again(&self, hierarchies: &Hierarchies) -> Option<LowerBound> {
        let checked = self.current.as_ref().filter(|checked| !checked.processes.is_empty())?;
        let now =
            Members::read(&hierarchies.accounted()[checked.key.slot()], &checked.path).processes;
        let before: FxHashMap<_, _> =
            checked.processes.iter().map(|p| (p.id, p.cpu_time())).collect();
        // User and system time are each rounded to a tick.
        let growth = |now: &Process| {
            Some(now.cpu_time().saturating_sub(*before.get(&now.id)? + host::ticks(2)))
        };
        Some(LowerBound {
            key: checked.key,
            cpu_before: checked.cpu,
            at_least: now.iter().filter_map(growth).sum(),
        })
    }

    pub fn judge(
        &mut self,
        LowerBound { key, cpu_before, at_least }: LowerBound,
        observations: &[Observation],
        findings: &mut SelfCheck,
    ) -> Option<Notice> {
        let seen = observations.iter().find(|seen| seen.key == key)?;
        let cpu = counted_by_ebpf(seen)?;
        // A member that was moved in may have been away.
        if cpu.arrivals?.moves != cpu_before.arrivals?.moves {
            return None;
        }
        findings.procfs_checks += 1;
        let drift = at_least.saturating_sub(cpu.usage.saturating_sub(cpu_before.usage));
        findings.procfs_drift = findings.procfs_drift.max(drift);
        (drift > Nanos(0) && self.reported.insert(key)).then(|| {
            let reason =
                format!("eBPF counted at least {drift} less CPU time than its processes in procfs");
            Notice::Degraded { cgroup: Some(seen.path.clone()), reason }
        })
    }

    pub fn forget(&mut self, key: Key) {
        self.reported.remove(&key);
    }
}

fn counted_by_ebpf(seen: &Observation) -> Option<Cpu> {
    seen.readings.cpu.filter(|cpu| cpu.source == Source::Ebpf)
}
