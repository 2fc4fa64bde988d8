//! Taking in what no event has told: what happened between two daemons, or while the ring was full.

use cgwarden_common::maps::Key;
use cgwarden_common::model::{Nanos, Notice};

use super::Ebpf;
use crate::kernel::bpf::{Event, Journal};

impl Ebpf {
    /// Comes after the first sweep, from which on these programs miss nothing. Returns the births that
    /// only the earlier ones have seen.
    pub(super) fn take_over(&mut self) -> Vec<(Key, Nanos)> {
        let (mut earlier, lost) = self.programs.take_over();
        self.lost_between_daemons =
            lost + earlier.iter_mut().map(Journal::take_unkept).sum::<u64>();
        self.take_events();
        for (at, victim) in earlier.iter().flat_map(Journal::kills) {
            // For a moment both sets of programs were attached.
            let is_the_same = |(_, it): &(Nanos, Event)| matches!(it, Event::Victim(it) if (it.key, it.pid) == (victim.key, victim.pid));
            if !self.reports.iter().any(is_the_same) {
                self.reports.push((at, Event::Victim(victim)));
            }
        }
        earlier.iter().flat_map(Journal::births).collect()
    }

    pub(super) fn recover_removals(&mut self) {
        let journal = &self.programs.journal;
        for key in journal.removed().filter(|key| !self.unstored.has(*key)) {
            if let Some((row, at)) = journal.removal(key) {
                self.tree.removed(row, at);
            }
        }
    }

    pub(super) fn report_handover(&mut self) -> Option<Notice> {
        // While a daemon runs, its ring has told of those.
        self.programs.journal.take_unkept();
        let lost = self.lost_between_daemons;
        if lost == 0 || self.has_reported_handover {
            return None;
        }
        self.has_reported_handover = true;
        Some(Notice::Degraded {
            cgroup: None,
            reason: format!(
                "while no daemon ran, {lost} removals and OOM kills found no room in the kernel"
            ),
        })
    }
}
