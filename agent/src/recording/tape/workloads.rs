//! What each workload has needed in the last minutes, for the metrics. No spike or short job is lost
//! between two scrapes, since all are still there at the next.

use std::collections::{BTreeMap, VecDeque};

use cgwarden_common::model::{Record, Sample, Size};
use rustc_hash::FxHashMap;

use super::Tape;
use crate::policy::advice::Day;
use crate::policy::workload::Workload;
use crate::recording::{Block, demand};

const MINUTES: usize = 3;

/// Throwaway names must not become series without end.
const MAX_WORKLOADS: usize = 4_096;

/// Short jobs are added first, and must leave room for those that last.
const MAX_SHORT_JOBS: usize = MAX_WORKLOADS / 2;

#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub day: Day,
    pub size: Size,
}

#[derive(Default)]
pub struct Minutes {
    closed: VecDeque<BTreeMap<Workload, Demand>>,
    open: BTreeMap<Workload, Demand>,
}

impl Minutes {
    fn add(&mut self, sample: &Sample, most: usize, demand: impl FnOnce() -> Option<Demand>) {
        if let Some(workload) = Workload::of_sample(sample)
            && (self.open.len() < most || self.open.contains_key(&workload))
            && let Some(new) = demand()
        {
            let known = self.open.entry(workload).or_default();
            known.day.absorb(&new.day);
            known.size = new.size;
        }
    }

    /// For one that is too short-lived to have points.
    pub fn add_record(&mut self, record: &Record) {
        self.add(&record.last, MAX_SHORT_JOBS, || {
            Some(Demand { day: demand::of_record(record), size: demand::size_of_record(record) })
        });
    }
}

impl Tape {
    pub(super) fn close_minute(&mut self, minute: &Block) {
        let entries = FxHashMap::from_iter(minute.entries.iter().map(|it| (it.id, it)));
        for track in self.leaving.values().chain(&self.tracks) {
            self.minutes.add(&track.series.sample, MAX_WORKLOADS, || {
                let point = minute.points(entries.get(&track.series.id)?).pop()?;
                Some(Demand { day: demand::of_point(&point), size: demand::size_of(&point) })
            });
        }
        self.minutes.closed.truncate(MINUTES - 1);
        self.minutes.closed.push_front(std::mem::take(&mut self.minutes.open));
    }

    /// The peaks of the last minutes, with the rate and the size of the latest.
    pub fn demands(&self) -> BTreeMap<Workload, Demand> {
        let mut all = BTreeMap::<_, Demand>::new();
        for (workload, earlier) in self.minutes.closed.iter().flatten() {
            let add = |it: &mut Demand| it.day.absorb(&Day { cpu: None, ..earlier.day });
            all.entry(workload.clone()).and_modify(add).or_insert_with(|| earlier.clone());
        }
        all
    }
}
