//! When a capped parent is short of memory, and which of its containers goes first.

use cgwarden_common::model::Bytes;

use crate::policy::autoscale::{Brake, RescueMode};
use crate::policy::queue::Class;

/// The levels below a parent's limit, lowest first. Cache counts towards none but `high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    /// From here on a victim is taken. It is below `high`, so nothing rests under the throttle.
    pub short: Bytes,
    /// The parent's `memory.high`.
    pub high: Bytes,
    /// From here on the OOM killer is so near that a victim's grace is over.
    pub critical: Bytes,
}

impl Marks {
    pub fn below(limit: Bytes, brake: Brake) -> Self {
        let levels = RescueMode::Brake(brake).below(limit);
        let high = brake.high(limit);
        Self { short: levels.threshold, high, critical: Bytes(limit.0 - (limit.0 - high.0) / 4) }
    }
}

/// A container that has processes to kill.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub class: Class,
    /// Without its cache.
    pub usage: Bytes,
    pub request: Bytes,
    /// These rise as cgroups are made.
    pub cgroup_id: u64,
}

impl Candidate {
    /// The highest goes first.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.class == Class::Opportunistic, self.usage > self.request, self.cgroup_id)
    }

    /// Why it ranks as it does.
    pub fn grounds(&self) -> &'static str {
        match (self.class, self.usage > self.request) {
            (Class::Opportunistic, true) => "the newest opportunistic container above its request",
            (Class::Opportunistic, false) => "the newest opportunistic container",
            (Class::Guaranteed, true) => "the newest container above its request",
            (Class::Guaranteed, false) => "the newest container, and none is above its request",
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    #[test]
    fn the_opportunistic_go_first_then_those_above_their_request_then_the_newest() {
        let mut all = [
            ('a', Class::Guaranteed, 11, 1),
            ('b', Class::Guaranteed, 10, 5),
            ('c', Class::Opportunistic, 9, 4),
            ('d', Class::Opportunistic, 11, 2),
            ('e', Class::Opportunistic, 10, 3),
        ];
        all.sort_by_key(|&(_, class, usage, cgroup_id)| {
            Reverse(Candidate { class, usage: Bytes(usage), request: Bytes(10), cgroup_id }.rank())
        });
        assert_eq!(all.map(|it| it.0), ['d', 'c', 'e', 'a', 'b']);
    }

    #[test]
    fn the_marks_rise_towards_the_limit() {
        for limit in [1 << 20, 256 << 20, 1 << 40].map(Bytes) {
            let Marks { short, high, critical } = Marks::below(limit, Brake::new(2, 4096));
            assert!(short < high && high < critical && critical < limit);
        }
    }
}
