//! Turns successive scans into the CPU time that each process has gained, counting no time twice.
//!
//! When a parent reaps a child, all of the child's time appears in the parent's entry, though part
//! of it was counted while the child lived. That part is a debt, which the parent's gains pay off.

use cgwarden_common::model::Nanos;
use rustc_hash::FxHashMap;

use crate::kernel::processes::{Process, ProcessId};

#[derive(Clone, Copy)]
struct Seen {
    id: ProcessId,
    parent: i32,
    own: Nanos,
    reaped: Nanos,
    debt: Nanos,
}

#[derive(Default)]
pub struct Gains {
    by_pid: FxHashMap<i32, Seen>,
}

impl Gains {
    /// Returns each pid's gain since the last scan. A newcomer gains all that it has.
    ///
    /// A scan can miss a process that is being moved. If that `still_exists`, its gain waits.
    pub fn update<'a>(
        &mut self,
        scan: impl IntoIterator<Item = &'a Process>,
        still_exists: impl Fn(ProcessId) -> bool,
    ) -> FxHashMap<i32, Nanos> {
        let seen = |p: &Process| Seen {
            id: p.id,
            parent: p.parent,
            own: p.cpu_time(),
            reaped: p.reaped_time,
            debt: Nanos(0),
        };
        let mut now: FxHashMap<_, _> =
            scan.into_iter().map(|process| (process.id.pid, seen(process))).collect();
        let earlier = &self.by_pid;
        for (&pid, old) in earlier {
            if !now.contains_key(&pid) && still_exists(old.id) {
                now.insert(pid, *old);
            }
        }

        let survives = |old: &Seen| now.get(&old.id.pid).is_some_and(|new| new.id == old.id);
        let mut debts: FxHashMap<i32, Nanos> = FxHashMap::default();
        for gone in earlier.values().filter(|old| !survives(old)) {
            // Scans are not atomic, so the links between parents could form a ring.
            let ancestors =
                std::iter::successors(earlier.get(&gone.parent), |old| earlier.get(&old.parent));
            if let Some(heir) = ancestors.take(earlier.len()).find(|old| survives(old)) {
                *debts.entry(heir.id.pid).or_default() += gone.own + gone.reaped + gone.debt;
            }
        }

        let gains = now.iter_mut().map(|(&pid, new)| {
            let Some(old) = earlier.get(&pid).filter(|old| old.id == new.id) else {
                return (pid, new.own + new.reaped);
            };
            let debt = old.debt + debts.remove(&pid).unwrap_or_default();
            let reaped = new.reaped.saturating_sub(old.reaped);
            new.debt = debt.saturating_sub(reaped);
            (pid, new.own.saturating_sub(old.own) + reaped.saturating_sub(debt))
        });
        let gains = gains.collect();
        self.by_pid = now;
        gains
    }
}

/// Reads again each process that `scan` read before its parent. It may have been reaped in
/// between, and its time would then show in both.
pub fn parents_first(
    scan: impl IntoIterator<Item = Process>,
    read: impl Fn(i32) -> Option<Process>,
) -> Vec<Process> {
    let mut scan: Vec<_> = scan.into_iter().collect();
    let mut turns: FxHashMap<_, _> = scan.iter().map(|process| process.id.pid).zip(0..).collect();
    let mut last_turn = scan.len();
    // A parent is older than its children.
    scan.sort_unstable_by_key(|process| (process.id.start_ticks, process.id.pid));
    let settle = |process: Process| {
        if turns.get(&process.parent) <= turns.get(&process.id.pid) {
            return Some(process);
        }
        last_turn += 1;
        turns.insert(process.id.pid, last_turn);
        read(process.id.pid).filter(|again| again.id == process.id)
    };
    scan.into_iter().filter_map(settle).collect()
}

#[cfg(test)]
mod tests {
    use super::super::process;
    use super::*;

    /// The running total after each scan.
    fn totals<const N: usize>(scans: [&[Process]; N]) -> [u64; N] {
        let (mut gains, mut total) = (Gains::default(), 0);
        scans.map(|scan| {
            total += gains.update(scan, |_| false).into_values().sum::<Nanos>().0;
            total
        })
    }

    #[test]
    fn a_reaped_child_counts_once_and_in_full() {
        let both = [process(1, 0, 10, 0), process(2, 1, 30, 0)];
        assert_eq!(totals([&both, &[process(1, 0, 10, 50)]]), [40, 60]);
    }

    #[test]
    fn a_child_that_is_reaped_late_counts_once() {
        let both = [process(1, 0, 10, 0), process(2, 1, 30, 0)];
        assert_eq!(
            totals([&both, &[process(1, 0, 10, 0)], &[process(1, 0, 10, 50)]]),
            [40, 40, 60]
        );
    }

    #[test]
    fn a_whole_line_of_descendants_may_go_between_two_scans() {
        let line = [process(1, 0, 10, 0), process(2, 1, 30, 5), process(3, 2, 20, 0)];
        assert_eq!(totals([&line, &[process(1, 0, 10, 70)]]), [65, 80]);
    }

    #[test]
    fn the_total_does_not_fall_when_a_busy_process_leaves() {
        assert_eq!(
            totals([&[process(2, 1, 900, 0), process(3, 1, 0, 0)], &[process(3, 1, 100, 0)]]),
            [900, 1000]
        );
    }

    #[test]
    fn a_reused_pid_is_a_newcomer() {
        let mut successor = process(2, 1, 7, 0);
        successor.id.start_ticks += 1;
        assert_eq!(totals([&[process(2, 1, 900, 0)], &[successor]]), [900, 907]);
    }

    #[test]
    fn a_process_that_one_scan_misses_is_no_newcomer() {
        let mut gains = Gains::default();
        let scans: [&[_]; 3] = [&[process(2, 1, 900, 0)], &[], &[process(2, 1, 907, 0)]];
        assert_eq!(scans.map(|scan| gains.update(scan, |_| true)[&2].0), [900, 0, 7]);
    }

    #[test]
    fn a_child_that_was_read_just_before_its_parent_reaped_it_is_dropped() {
        let (parent, child) = (process(1, 0, 10, 30), process(2, 1, 30, 0));
        assert_eq!(parents_first([parent.clone(), child.clone()], |_| None).len(), 2);
        assert_eq!(parents_first([child, parent.clone()], |_| None), [parent]);
    }
}
