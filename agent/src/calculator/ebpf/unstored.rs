//! Clears the kernel's journal of what has been stored.

use cgwarden_common::maps::{Key, MAX_ENDINGS};
use cgwarden_common::model::Nanos;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

/// A store that is stuck must leave room, for the journal also completes each removal's CPU time.
const MOST_WAITING: usize = MAX_ENDINGS as usize / 2;

/// What an earlier daemon has left gets this long to be stored.
const LEAST_WAIT: Nanos = Nanos(5_000_000_000);

#[derive(Default)]
pub struct Unstored {
    /// Removals that are in no record yet. A record waits for its cgroup's end in every hierarchy, and
    /// the next daemon must find all of those ends or none.
    unrecorded: FxHashSet<Key>,
    /// With a time at which the record had been made, the earliest first.
    recorded: IndexMap<Key, Nanos, FxBuildHasher>,
    /// When a kill was last reported, and until when that took the events.
    kills: Option<(Nanos, Nanos)>,
    started_at: Option<Nanos>,
}

impl Unstored {
    pub fn has(&self, key: Key) -> bool {
        self.unrecorded.contains(&key) || self.recorded.contains_key(&key)
    }

    pub fn add_removal(&mut self, key: Key) {
        self.unrecorded.insert(key);
    }

    pub fn add_kill(&mut self, at: Nanos, now: Nanos) {
        self.kills = self.kills.max(Some((now, at)));
    }

    /// Takes out the removals that the journal can do without.
    pub fn take_removals(
        &mut self,
        now: Nanos,
        stored_until: Nanos,
        awaits_record: &dyn Fn(Key) -> bool,
    ) -> impl Iterator<Item = Key> {
        self.recorded
            .extend(self.unrecorded.extract_if(|it| !awaits_record(*it)).map(|it| (it, now)));
        let mut count = self.recorded.partition_point(|_, at| *at <= stored_until);
        if *self.started_at.get_or_insert(now) + LEAST_WAIT <= now
            && let Some(excess) = self.recorded.len().checked_sub(MOST_WAITING + 1)
        {
            let until = self.recorded[excess];
            count = count.max(self.recorded.partition_point(|_, at| *at <= until));
        }
        self.recorded.drain(..count).map(|(key, _)| key)
    }

    /// Until when the kills have been stored, if that is news.
    pub fn take_kills(&mut self, stored_until: Nanos) -> Option<Nanos> {
        self.kills.take_if(|(reported, _)| *reported <= stored_until).map(|(_, until)| until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_one_cgroup_go_together_once_its_record_is_stored() {
        let (mut unstored, [cpu, memory]) = (Unstored::default(), [0, 1].map(|it| Key::new(it, 7)));
        unstored.add_removal(cpu);
        assert_eq!(unstored.take_removals(Nanos(10), Nanos(99), &|_| true).count(), 0);

        unstored.add_removal(memory);
        let mut taken =
            |now, stored| unstored.take_removals(Nanos(now), Nanos(stored), &|_| false).count();

        assert_eq!([taken(20, 19), taken(30, 19), taken(40, 20)], [0, 0, 2]);
    }

    #[test]
    fn a_full_journal_waits_for_the_first_store_but_not_for_ever() {
        let mut unstored = Unstored::default();
        (0..MAX_ENDINGS).for_each(|id| unstored.add_removal(Key::new(0, id.into())));

        let taken = [Nanos(1), LEAST_WAIT, LEAST_WAIT + Nanos(1)]
            .map(|now| unstored.take_removals(now, Nanos(0), &|_| false).count());

        assert_eq!(taken, [0, 0, MAX_ENDINGS as usize]);
    }
}
