//! Adding up each container's processes, for `poll`.

use std::collections::BTreeMap;
use std::time::Instant;

use cgwarden_common::model::Bytes;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::calculator::procfs::totals;
use crate::control::{CgroupKey, EnforcedContainer, ProcessScan};
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::processes::{Process, ProcessId};
use crate::policy::enforcement::poll::{Scan, Tally};

/// Reading PSS stalls a process, so the next reading waits this many times as long as the last took.
const PSS_BACKOFF: u32 = 10;

#[derive(Default)]
pub struct Scanner(Mutex<BTreeMap<CgroupKey, LastScan>>);

#[derive(Default)]
struct LastScan {
    seen: FxHashSet<ProcessId>,
    next_pss_at: Option<Instant>,
}

impl Scanner {
    pub fn scan(&self, all: &Hierarchies, containers: Vec<EnforcedContainer>) -> Vec<ProcessScan> {
        let mut last_scans = self.0.lock();
        let mut earlier = std::mem::take(&mut *last_scans);
        let scan = |container: EnforcedContainer| {
            let last = earlier.remove(&container.key).unwrap_or_default();
            last_scans.entry(container.key.clone()).or_insert(last).scan(all, container)
        };
        containers.into_iter().map(scan).collect()
    }
}

impl LastScan {
    fn scan(&mut self, all: &Hierarchies, container: EnforcedContainer) -> ProcessScan {
        let processes = super::processes(all, &container.key);
        let seen = std::mem::replace(&mut self.seen, processes.iter().map(|it| it.id).collect());
        let (aged, young): (Vec<_>, Vec<_>) =
            processes.into_iter().partition(|it| seen.contains(&it.id));
        let [of_aged, of_young] = [&aged, &young].map(|them| totals(them, false));
        let scan = Scan {
            mapped: tally(of_aged.virtual_size, of_young.virtual_size),
            resident: tally(of_aged.rss, of_young.rss),
        };
        let is_suspect = container.limit().is_some_and(|limit| scan.resident.exceeds(limit));
        let proportional = if is_suspect { self.proportional(&aged, &young) } else { None };
        ProcessScan { key: container.key, scan, proportional }
    }

    /// The lesser of two readings, since processes that end during one hand their share of pages
    /// to those that are read after them.
    fn proportional(&mut self, aged: &[Process], young: &[Process]) -> Option<Tally> {
        let start = Instant::now();
        if self.next_pss_at.is_some_and(|at| start < at) {
            return None;
        }
        let read = || Some(tally(totals(aged, true).pss?, totals(young, true).pss?));
        let readings = read().zip(read());
        self.next_pss_at = Some(Instant::now() + start.elapsed() * PSS_BACKOFF);
        readings.map(|(a, b)| Tally { total: a.total.min(b.total), aged: a.aged.min(b.aged) })
    }
}

fn tally(aged: Bytes, young: Bytes) -> Tally {
    Tally { total: aged + young, aged }
}
