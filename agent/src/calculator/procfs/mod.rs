//! The calculator that adds up processes. It needs no controller and no privilege, counts a shared
//! page once for each process, and misses those that live between two passes unless a member reaps
//! them.

mod dump;
mod gains;
mod tree;

use std::collections::BTreeSet;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Cpu, Memory, Nanos, ProcessTotals, Readings, Source};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::dump::{DumpRow, dump};
use self::gains::Gains;
pub use self::gains::parents_first;
pub use self::tree::ProcessTree;
use super::listing::Listing;
use super::{Accounting, Calculator, CalculatorError, Observation, Pass};
use crate::kernel::cgroupfs::{Controller, Hierarchies};
use crate::kernel::processes::{Process, ProcessId, listed};

pub struct Procfs {
    hierarchies: Hierarchies,
    max_cgroups: u32,
    gains: Gains,
    cpu_time: FxHashMap<Key, Nanos>,
}

impl Procfs {
    pub fn new(hierarchies: &Hierarchies, accounting: &Accounting) -> Self {
        Self {
            hierarchies: hierarchies.clone(),
            max_cgroups: accounting.max_cgroups,
            gains: Gains::default(),
            cpu_time: FxHashMap::default(),
        }
    }
}

impl Calculator for Procfs {
    fn pass(&mut self) -> Result<Pass, CalculatorError> {
        let mut cgroups = Vec::new();
        let mut all_pids = BTreeSet::new();
        for (slot, hierarchy) in (0..).zip(self.hierarchies.accounted()) {
            if hierarchy.has(Controller::CpuAcct) || hierarchy.has(Controller::Memory) {
                let mut placed = FxHashSet::default();
                let found = hierarchy.walk(self.hierarchies.subtree());
                let listing = Listing::of(&found, self.max_cgroups);
                for (path, id) in found {
                    let mut pids =
                        listed(&hierarchy.dir(&path), "cgroup.procs").unwrap_or_default();
                    // One that is moved during the walk may be listed twice.
                    pids.retain(|&pid| placed.insert(pid));
                    all_pids.extend(pids.iter().copied());
                    cgroups.push((Key::new(slot, id), listing.has(&path, id), path, pids));
                }
            }
        }
        let scan = parents_first(all_pids.into_iter().filter_map(Process::read), Process::read);
        let still_exists = |id: ProcessId| Process::read(id.pid).is_some_and(|now| now.id == id);
        let gains = self.gains.update(&scan, still_exists);
        let scan: FxHashMap<_, _> = scan.iter().map(|process| (process.id.pid, process)).collect();

        let mut earlier = std::mem::take(&mut self.cpu_time);
        let mut from_children: FxHashMap<(usize, CgroupPath), Sum> = FxHashMap::default();
        let mut pass = Pass::default();
        for (key, is_listed, path, pids) in cgroups.into_iter().rev() {
            let mut sum = from_children.remove(&(key.slot(), path.clone())).unwrap_or_default();
            for process in pids.iter().filter_map(|pid| scan.get(pid)) {
                sum.add(Sum::of(process, gains.get(&process.id.pid).copied().unwrap_or_default()));
            }
            if let Some(parent) = path.parent() {
                from_children.entry((key.slot(), parent)).or_default().add(sum);
            }
            if !is_listed {
                pass.health.cgroups_unlisted += 1;
                continue;
            }
            let cpu_time = earlier.remove(&key).unwrap_or_default() + sum.gain;
            self.cpu_time.insert(key, cpu_time);
            pass.observations.push(Observation::polled(key, path, sum.readings(cpu_time)));
        }
        pass.observations.reverse();
        Ok(pass)
    }
}

/// Some processes added up, with the CPU time that they have gained in this pass.
#[derive(Clone, Copy)]
struct Sum {
    totals: ProcessTotals,
    gain: Nanos,
}

impl Default for Sum {
    fn default() -> Self {
        Self { totals: totals([], false), gain: Nanos(0) }
    }
}

impl Sum {
    fn of(process: &Process, gain: Nanos) -> Self {
        Self { totals: totals([process], false), gain }
    }

    fn add(&mut self, other: Self) {
        self.totals = self.totals + other.totals;
        self.gain += other.gain;
    }

    fn readings(self, cpu_time: Nanos) -> Readings {
        let mut readings = Readings::default();
        readings.cpu = Some(Cpu::new(cpu_time, Source::Procfs));
        readings.memory = Some(Memory::new(self.totals.rss, Source::Procfs));
        readings.processes = Some(self.totals);
        readings
    }
}

/// Adds up `processes`. Their PSS is absent if that of one with resident pages cannot be read.
pub fn totals<'a>(
    processes: impl IntoIterator<Item = &'a Process, IntoIter: Clone>,
    with_pss: bool,
) -> ProcessTotals {
    let processes = processes.into_iter();
    let pss = |process: &Process| {
        process.pss().or_else(|| {
            let holds_nothing = Process::read(process.id.pid).is_none_or(|now| now.rss.0 == 0);
            holds_nothing.then(Default::default)
        })
    };
    ProcessTotals {
        count: processes.clone().count() as u64,
        rss: processes.clone().map(|process| process.rss).sum(),
        virtual_size: processes.clone().map(|process| process.virtual_size).sum(),
        pss: with_pss.then(|| processes.map(pss).sum()).flatten(),
        source: Source::Procfs,
    }
}

#[cfg(test)]
fn process(pid: i32, parent: i32, own: u64, reaped: u64) -> Process {
    let id = ProcessId { pid, start_ticks: pid.unsigned_abs().into() };
    Process { id, parent, user_time: Nanos(own), reaped_time: Nanos(reaped), ..Process::default() }
}
