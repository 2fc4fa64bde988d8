//! Walks over all that is known of the containers in a period: the minutes of those that have series,
//! and then the records of those that have ended.
//!
//! A container is the outermost cgroup that has a name, or else one without children. So none is within
//! another, and each moment of CPU time is in one at most.

use std::hash::{BuildHasher, RandomState};

use cgwarden_common::model::{CgroupPath, Identity, Record, Role, Sample};
use rustc_hash::{FxHashMap, FxHashSet};

use super::AnswerError;
use crate::identity;
use crate::policy::workload::Workload;
use crate::recording::{HOUR, MINUTE, Millis, Period, Point, Series, SeriesId};
use crate::store::{Detail, Recording};

/// The cgroups of so much time are in memory at once.
const SLICE: Millis = 6 * HOUR;

pub enum Seen<'a> {
    Minute(&'a Series, &'a Point),
    Ended(&'a Record),
}

/// What a cgroup counts as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Workload(Workload),
    /// A container with no lasting name, such as a pod's sandbox.
    Nameless,
    /// One that holds containers, or is within one.
    Other,
}

/// It holds hashes, as the paths of a long past would take megabytes and leave the heap full of holes.
#[derive(Default)]
struct Tree {
    hasher: RandomState,
    parents: FxHashSet<u64>,
    /// Whether each of those is a container, or within one.
    is_closed: FxHashMap<u64, bool>,
}

fn holds_others(identity: &Identity) -> bool {
    identity.role == Role::Pod || identity.unit.as_ref().is_some_and(|it| it.ends_with(".slice"))
}

impl Tree {
    fn add(&mut self, cgroup: &CgroupPath) {
        self.parents.extend(cgroup.parent().map(|it| self.hasher.hash_one(it)));
    }

    fn kind(&mut self, sample: &Sample) -> Kind {
        let Some(parent) = sample.cgroup.parent() else { return Kind::Other };
        let is_container = |it: CgroupPath| identity::of(&it).is_some_and(|it| !holds_others(&it));
        let is_closed = self.is_closed.entry(self.hasher.hash_one(&parent));
        if *is_closed.or_insert_with(|| parent.ancestors().any(is_container)) {
            return Kind::Other;
        }
        match sample.identity.as_deref() {
            Some(identity) if holds_others(identity) => Kind::Other,
            Some(_) => Workload::of_sample(sample).map_or(Kind::Nameless, Kind::Workload),
            None if self.parents.contains(&self.hasher.hash_one(&sample.cgroup)) => Kind::Other,
            None => Kind::Workload(Workload::of_path(&sample.cgroup)),
        }
    }
}

/// Each series has its minutes in order. A minute belongs to the period that has its middle.
/// The first error of `each` ends the walk.
pub fn walk(
    recording: &Recording,
    period: Period,
    mut each: impl FnMut(SeriesId, &Sample, &Kind, Seen<'_>) -> Result<(), AnswerError>,
) -> Result<(), AnswerError> {
    let range = recording.range().unwrap_or_default();
    let (from, to) = (period.from.max(range.from), period.to.min(range.to));
    let slices =
        (from..to).step_by(SLICE as usize).map(|from| Period { from, to: to.min(from + SLICE) });
    let mut tree = Tree::default();
    for slice in slices.clone() {
        recording.series(slice, None)?.iter().for_each(|it| tree.add(&it.sample.cgroup));
    }
    if let Some(store) = recording.store() {
        store.each_ended_path(period, |it| tree.add(&it))?;
    }
    for slice in slices {
        let all = recording.series(slice.widened(MINUTE), None)?.into_iter();
        let all = FxHashMap::from_iter(all.map(|it| (it.id, (tree.kind(&it.sample), it))));
        let is_within =
            |it: &Point| (slice.from..slice.to).contains(&it.period.from.midpoint(it.period.to));
        for part in recording.parts(slice, Detail::Minutes) {
            let part = part?;
            for entry in part.entries() {
                let Some((kind, series)) = all.get(&entry.id) else { continue };
                for point in part.points(entry).filter(is_within) {
                    each(entry.id, &series.sample, kind, Seen::Minute(series, &point))?;
                }
            }
        }
    }
    recording.store().map_or(Ok(()), |store| {
        store.each_record(period, |it| {
            each(
                SeriesId::of(&it.boot_id, &it.last),
                &it.last,
                &tree.kind(&it.last),
                Seen::Ended(it),
            )
        })
    })
}
