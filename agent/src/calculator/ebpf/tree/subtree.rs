//! The steps of a pass for one cgroup and its descendants, which leave all others as they are.

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Nanos};
use rustc_hash::FxHashSet;

use super::{Tree, TreeEntry};
use crate::calculator::Observation;

/// Indices into the tree, parents first. They hold until a cgroup is added or reported.
pub struct Subtree(Vec<usize>);

impl Tree {
    /// Those at `root` and below it, unless there is none, or one needs a sweep or a seed.
    pub fn subtree(&mut self, root: &CgroupPath) -> Option<Subtree> {
        self.sort();
        let (mut keys, mut indices) = (FxHashSet::default(), Vec::new());
        for (index, (&key, entry)) in self.entries.iter().enumerate() {
            if entry.path_in_scope() == Some(root) || keys.contains(&entry.reading.parent) {
                if !entry.has_account() || entry.seed.is_none() {
                    return None;
                }
                keys.insert(key);
                indices.push(index);
            }
        }
        (!indices.is_empty()).then_some(Subtree(indices))
    }

    /// Like [`Self::settle`].
    pub fn settle_subtree(&mut self, subtree: &Subtree, now: Nanos) -> Vec<Key> {
        self.settle_among(subtree.0.iter().copied(), now)
    }

    /// Takes each open account's own time from `read`, rolls that up, and lets the `chosen` catch up.
    pub fn count_subtree(
        &mut self,
        subtree: &Subtree,
        read: impl Fn(Key) -> Option<Nanos>,
        chosen: impl Fn(&TreeEntry) -> bool,
    ) {
        let mut keys = FxHashSet::default();
        for &index in &subtree.0 {
            let entry = &mut self.entries[index];
            entry.own_time = read(entry.reading.key).unwrap_or(entry.own_time);
            entry.total = entry.own() + entry.departed;
            keys.insert(entry.reading.key);
        }
        for &index in subtree.0.iter().rev() {
            if chosen(&self.entries[index]) {
                self.entries[index].catch_up();
            }
            let TreeEntry { total, reading, .. } = self.entries[index];
            if reading.parent != reading.key && keys.contains(&reading.parent) {
                let parent = &mut self.entries[&reading.parent];
                parent.total = parent.total + total;
            }
        }
    }

    /// Like [`Self::report`].
    pub fn report_subtree(
        &mut self,
        subtree: Subtree,
        fill: impl Fn(&TreeEntry, &mut Observation),
    ) -> Vec<Observation> {
        self.report_among(subtree.0.into_iter(), fill)
    }
}
