//! Follows the stalls as they happen: which have lasted, and whether the probe is needed.

use cgwarden_common::model::{CgroupPath, Nanos};
use rustc_hash::FxHashMap;

use super::{Cause, MINUTE, Millis, Period, SECOND, Stall};

/// A stall outlasts a lull of this length.
pub const LULL: Millis = 30 * SECOND;

/// One that comes back within this time is not reported again.
const REPEAT_AFTER: Millis = 10 * MINUTE;

#[derive(Default)]
pub struct Lasting {
    stalls: FxHashMap<(CgroupPath, Cause), Ongoing>,
    now: Millis,
}

#[derive(Clone, Copy)]
pub struct Ongoing {
    pub period: Period,
    pub stalled: Nanos,
    has_lasted: bool,
    is_reported: bool,
}

impl Lasting {
    /// Takes the stalls of a `turn`. Returns those that have now gone on for `long`, and are news.
    pub fn absorb<'a>(
        &mut self,
        turn: Period,
        stalls: &[Stall<'a>],
        long: Millis,
    ) -> Vec<(Stall<'a>, Ongoing)> {
        self.now = turn.to;
        self.stalls.retain(|_, it| {
            turn.from - it.period.to <= if it.is_reported { REPEAT_AFTER } else { LULL }
        });
        let mut news = Vec::new();
        for stall in stalls {
            let new =
                Ongoing { period: turn, stalled: Nanos(0), has_lasted: false, is_reported: false };
            let ongoing = self.stalls.entry((stall.cgroup.clone(), stall.cause)).or_insert(new);
            if turn.from - ongoing.period.to > LULL {
                *ongoing = Ongoing { is_reported: ongoing.is_reported, ..new };
            }
            ongoing.period.to = turn.to;
            ongoing.stalled += stall.time;
            ongoing.has_lasted = ongoing.period.length() >= long;
            if ongoing.has_lasted && !std::mem::replace(&mut ongoing.is_reported, true) {
                news.push((*stall, *ongoing));
            }
        }
        news
    }

    fn present(&self) -> impl Iterator<Item = (&(CgroupPath, Cause), &Ongoing)> {
        self.stalls.iter().filter(|(_, it)| self.now - it.period.to <= LULL)
    }

    /// Those that have lasted, and are not over.
    pub fn lasting(&self) -> impl Iterator<Item = &(CgroupPath, Cause)> {
        self.present().filter(|(_, it)| it.has_lasted).map(|(key, _)| key)
    }

    /// The cgroups that are waiting for a CPU.
    pub fn contended(&self) -> impl Iterator<Item = &CgroupPath> {
        self.present()
            .filter_map(|((path, cause), _)| (*cause == Cause::CpuContention).then_some(path))
    }
}
