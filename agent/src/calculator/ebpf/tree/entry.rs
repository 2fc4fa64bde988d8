//! One cgroup of one hierarchy, as the kernel programs have described it.

use std::ffi::OsString;
use std::ops::Add;

use cgwarden_common::maps::{Reading, has};
use cgwarden_common::model::{CgroupPath, Nanos, Readings};

use crate::calculator::{Life, Observation};

/// The counters that are rolled up the hierarchy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub time: Nanos,
    pub forks: u64,
    pub moves: u64,
    /// False while a cgroup without an account is part of the sum.
    pub sees_all_arrivals: bool,
}

impl Default for Tally {
    fn default() -> Self {
        Self { time: Nanos(0), forks: 0, moves: 0, sees_all_arrivals: true }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            time: self.time + other.time,
            forks: self.forks.wrapping_add(other.forks),
            moves: self.moves.wrapping_add(other.moves),
            sees_all_arrivals: self.sees_all_arrivals && other.sees_all_arrivals,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Its name or its parent's path is not known yet.
    Unknown,
    /// Above or beside the mount point, which a cgroup namespace can cause, or far out of scope.
    Unmounted,
    TooDeep,
    /// As many are listed as may be.
    Waiting,
    OutOfScope(CgroupPath),
    InScope(CgroupPath),
}

#[derive(Debug)]
pub struct TreeEntry {
    /// The latest reading, but with the highest peak since the last report.
    pub reading: Reading,
    /// The CPU time from before its account, once that is known.
    pub seed: Option<Nanos>,
    /// What the kernel's own total has had beyond that and the hook's count.
    pub caught_up: Nanos,
    /// It and its descendants, past and present, as of the last roll-up.
    pub total: Tally,
    pub(super) own_time: Nanos,
    /// The descendants that have ended.
    pub(super) departed: Tally,
    pub(super) name: Option<OsString>,
    pub(super) place: Place,
    pub(super) born: Option<Nanos>,
    pub(super) life: Life,
    /// The number of the last sweep since whose start it is known to have existed.
    pub(super) last_sweep: u64,
}

impl TreeEntry {
    pub(super) fn new(reading: Reading, last_sweep: u64) -> Self {
        let mut entry = Self {
            reading,
            seed: None,
            caught_up: Nanos(0),
            total: Tally::default(),
            own_time: Nanos(0),
            departed: Tally::default(),
            name: None,
            place: Place::Unknown,
            born: None,
            life: Life::Live,
            last_sweep,
        };
        entry.note_birth(&reading);
        entry
    }

    /// An account as old as its cgroup has missed nothing, and needs no seed.
    pub(super) fn note_birth(&mut self, reading: &Reading) {
        if reading.born_ns != 0 {
            self.born = Some(Nanos(reading.born_ns));
            self.seed = Some(Nanos(0));
        }
    }

    pub(super) fn update(&mut self, reading: Reading) {
        self.note_birth(&reading);
        self.reading = Reading {
            peak_pages: reading.peak_pages.max(self.reading.peak_pages),
            total_ns: reading.total_ns.max(self.reading.total_ns),
            ..reading
        };
    }

    /// The total was read before the hook's count, so the sum never passes the truth, and never falls.
    pub(super) fn catch_up(&mut self) {
        let total = Nanos(self.reading.total_ns);
        if total > Nanos(0) && self.has_ended() {
            self.seed.get_or_insert_default();
        }
        if let Some(seed) = self.seed {
            self.caught_up = self.caught_up.max(total.saturating_sub(seed + self.total.time));
        }
    }

    /// Whether it lives, and has its name, its place and any seed that it needs.
    pub(super) fn is_at_rest(&self) -> bool {
        let lacks_nothing = match self.place {
            Place::InScope(_) => self.seed.is_some(),
            Place::OutOfScope(_) | Place::Unmounted => true,
            Place::Unknown | Place::TooDeep | Place::Waiting => false,
        };
        lacks_nothing && self.life == Life::Live && self.name.is_some()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.life, Life::Ended(_))
    }

    /// One without readings, if it is in scope.
    #[inline]
    pub(super) fn observation(&self) -> Option<Observation> {
        let (key, path) = (self.reading.key, self.path_in_scope()?.clone());
        Some(Observation {
            key,
            path,
            born: self.born,
            life: self.life,
            readings: Readings::default(),
        })
    }

    pub(super) fn has_account(&self) -> bool {
        self.reading.flags & has::ACCOUNT != 0
    }

    pub(super) fn path_in_scope(&self) -> Option<&CgroupPath> {
        if let Place::InScope(path) = &self.place { Some(path) } else { None }
    }

    pub(super) fn own(&self) -> Tally {
        let arrivals = self.reading.arrivals;
        Tally {
            time: self.own_time,
            forks: arrivals.forks,
            moves: arrivals.moves,
            sees_all_arrivals: self.has_account(),
        }
    }

    /// What it leaves to its parent. If its arrivals are not all known, one stands for them.
    pub(super) fn handover(&self) -> Tally {
        let witnessed = self.life.removal().is_some_and(|removal| removal.witnessed);
        let unseen = !(witnessed && self.total.sees_all_arrivals && self.seed.is_some());
        Tally { moves: self.total.moves + u64::from(unseen), sees_all_arrivals: true, ..self.total }
    }
}
