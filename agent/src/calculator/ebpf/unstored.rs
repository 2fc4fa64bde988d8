//! Clears the kernel's journal of what has been stored.

use cgwarden_common::maps::{Key, MAX_ENDINGS};
use cgwarden_common::model::Nanos;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::kernel::bpf::Journal;

/// A record waits for its cgroup's end in every hierarchy, which a later pass may bring.
const RECORD_DELAY: Nanos = Nanos(1_000_000_000);

/// A store that is stuck must leave room, for the journal also completes each removal's CPU time.
const MOST_WAITING: usize = MAX_ENDINGS as usize / 2;

#[derive(Default)]
pub struct Unstored {
    /// With when each was reported, the earliest first.
    removals: IndexMap<Key, Nanos, FxBuildHasher>,
    /// When a kill was last reported, and until when that took the events.
    kills: Option<(Nanos, Nanos)>,
}

impl Unstored {
    pub fn has(&self, key: Key) -> bool {
        self.removals.contains_key(&key)
    }

    pub fn add_removal(&mut self, key: Key, now: Nanos) {
        self.removals.insert(key, now);
    }

    pub fn add_kill(&mut self, at: Nanos, now: Nanos) {
        self.kills = self.kills.max(Some((now, at)));
    }

    pub fn forget(&mut self, stored_until: Nanos, journal: &mut Journal) {
        let stored = self.removals.partition_point(|_, at| *at + RECORD_DELAY <= stored_until);
        let count = stored.max(self.removals.len().saturating_sub(MOST_WAITING));
        self.removals.drain(..count).for_each(|(key, _)| journal.forget_removal(key));
        if let Some((_, until)) = self.kills.take_if(|(reported, _)| *reported <= stored_until) {
            journal.forget_kills_until(until);
        }
    }
}
