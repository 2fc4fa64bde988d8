//! The agent's mirror of the kernel's cgroup trees. It does no I/O.
//!
//! The programs count each cgroup's own tasks. Here that is rolled up the hierarchy, and a removed
//! cgroup's share stays with its parent, as it does in the kernel. Ids only grow, so in key order
//! every parent comes before its children.

mod entry;
mod subtree;
#[cfg(test)]
mod tests;

use bytemuck::Zeroable;
use cgwarden_common::maps::{Account, Key, MAX_HIERARCHIES, Reading, has};
use cgwarden_common::model::{CgroupPath, Nanos};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

pub use self::entry::TreeEntry;
use self::entry::{Place, Tally};
use crate::calculator::{Life, Observation, Removal};
use crate::kernel::bpf::Row;

/// An exiting task leaves its cgroup's list of members before it has run for the last time, so a
/// removed cgroup's account stays open for this long.
pub const REMOVAL_GRACE: Nanos = Nanos(100_000_000);

pub struct Tree {
    /// In key order, after each [`Self::settle`] or [`Self::roll_up`].
    entries: IndexMap<Key, TreeEntry, FxBuildHasher>,
    is_sorted: bool,
    /// Every entry was [at rest](TreeEntry::is_at_rest) at the last report, and none has stirred since.
    /// Most passes find it so, and are spared the searches for what is left to do.
    is_at_rest: bool,
    sweeps: u64,
    /// For each slot, the id of the cgroup at the mount point, from which paths start.
    mount_ids: Vec<Option<u64>>,
    never_fitted: u64,
    /// Where `run` makes its cgroups.
    run_parent: CgroupPath,
}

impl Tree {
    pub fn new(mount_ids: Vec<Option<u64>>) -> Self {
        let entries = IndexMap::default();
        Self {
            entries,
            is_sorted: true,
            is_at_rest: false,
            sweeps: 0,
            mount_ids,
            never_fitted: 0,
            run_parent: CgroupPath::root().child("cgwarden"),
        }
    }

    /// How many cgroups were first seen by a sweep that found no room for them.
    pub fn never_fitted(&self) -> u64 {
        self.never_fitted
    }

    fn entry(&mut self, Row { reading, name }: Row) -> &mut TreeEntry {
        let entry = self.entries.entry(reading.key).or_insert_with(|| {
            (self.is_sorted, self.is_at_rest) = (false, false);
            TreeEntry::new(reading, self.sweeps)
        });
        if name.is_some() && entry.name != name {
            entry.name = name;
        }
        entry
    }

    fn sort(&mut self) {
        if !std::mem::replace(&mut self.is_sorted, true) && !self.entries.keys().is_sorted() {
            self.entries.sort_unstable_keys();
        }
    }

    pub fn created(&mut self, row: Row, at: Nanos) {
        let reading = row.reading;
        let entry = self.entry(row);
        // A sweep may have been quicker, and then its reading is the later one.
        entry.note_birth(&reading);
        entry.born.get_or_insert(at);
    }

    pub fn removed(&mut self, row: Row, at: Nanos) {
        let reading = row.reading;
        let entry = self.entry(row);
        entry.update(reading);
        let removal = Removal { at, witnessed: true };
        entry.life = if matches!(entry.life, Life::Ended(_)) {
            Life::Ended(removal)
        } else {
            Life::Ending(removal)
        };
        self.is_at_rest = false;
    }

    /// Its last moments may be missing from its CPU time.
    pub fn doubt_end(&mut self, key: Key) {
        if let Some(TreeEntry { life: Life::Ended(removal), .. }) = self.entries.get_mut(&key) {
            removal.witnessed = false;
        }
    }

    pub fn renamed(&mut self, row: Row) {
        self.entry(row);
        self.is_at_rest = false;
        for entry in self.entries.values_mut() {
            entry.place = Place::Unknown;
        }
    }

    pub fn begin_sweep(&mut self) {
        self.sweeps += 1;
    }

    pub fn swept(&mut self, row: Row) {
        let reading = row.reading;
        if reading.flags & has::ACCOUNT == 0 && !self.entries.contains_key(&reading.key) {
            self.never_fitted += 1;
        }
        let sweep = self.sweeps;
        let entry = self.entry(row);
        if entry.life == Life::Live {
            entry.update(reading);
            entry.last_sweep = sweep;
        }
    }

    /// What the sweep did not find has been removed, though the event may have been lost.
    pub fn end_sweep(&mut self, now: Nanos) {
        let missed = self.entries.values_mut().filter(|entry| entry.last_sweep != self.sweeps);
        for entry in missed.filter(|entry| entry.life == Life::Live) {
            entry.life = Life::Ending(Removal { at: now, witnessed: false });
            self.is_at_rest = false;
        }
    }

    /// The entries among which any with work left to do must be.
    fn unsettled(&self) -> impl Iterator<Item = (&Key, &TreeEntry)> {
        self.entries.iter().take(if self.is_at_rest { 0 } else { usize::MAX })
    }

    pub fn lacks_names(&self) -> bool {
        self.unsettled().any(|(_, entry)| entry.life == Life::Live && entry.name.is_none())
    }

    /// Whether `run` made it, and so needs no early pass for it: `run` sizes it, and asks for its record.
    pub fn is_of_run(&self, reading: &Reading) -> bool {
        self.entries.get(&reading.parent).and_then(TreeEntry::path_in_scope)
            == Some(&self.run_parent)
    }

    pub fn is_settling(&self) -> bool {
        self.unsettled()
            .any(|(_, entry)| entry.life != Life::Live && !self.is_of_run(&entry.reading))
    }

    /// Ends the cgroups whose grace is over, children first, and returns the accounts to close.
    pub fn settle(&mut self, now: Nanos) -> Vec<Key> {
        if self.is_at_rest {
            return Vec::new();
        }
        self.sort();
        self.settle_among(0..self.entries.len(), now)
    }

    fn settle_among(
        &mut self,
        indices: impl DoubleEndedIterator<Item = usize>,
        now: Nanos,
    ) -> Vec<Key> {
        let mut waiting_for_children = FxHashSet::default();
        let mut ended = Vec::new();
        for index in indices.rev() {
            let entry = &mut self.entries[index];
            let Life::Ending(removal) = entry.life else { continue };
            let Reading { key, parent, .. } = entry.reading;
            if removal.at + REMOVAL_GRACE <= now && !waiting_for_children.contains(&key) {
                entry.life = Life::Ended(removal);
                ended.push(key);
            } else {
                waiting_for_children.insert(parent);
            }
        }
        ended
    }

    /// Says whether the cgroup is known.
    pub fn set_own_time(&mut self, key: Key, time: Nanos) -> bool {
        self.entries.get_mut(&key).map(|entry| entry.own_time = time).is_some()
    }

    /// Takes in a cgroup that is known only by its account.
    pub fn adopt(&mut self, key: Key, account: &Account, time: Nanos) {
        let Account { parent, born_ns, arrivals, .. } = *account;
        let reading =
            Reading { key, parent, born_ns, arrivals, flags: has::ACCOUNT, ..Reading::zeroed() };
        self.entry(Row { reading, name: None }).own_time = time;
    }

    pub fn roll_up(&mut self) {
        self.sort();
        self.entries.values_mut().for_each(|entry| entry.total = entry.own() + entry.departed);
        for index in (0..self.entries.len()).rev() {
            let TreeEntry { total, reading: Reading { key, parent, .. }, .. } = self.entries[index];
            if let Some(parent) = self.entries.get_mut(&parent).filter(|_| parent != key) {
                parent.total = parent.total + total;
            }
        }
    }

    /// Adds to the `chosen` what the hook had not counted when it was read, from `count_began` on.
    /// Returns how many accounts are open.
    pub fn catch_up(&mut self, count_began: Nanos, chosen: impl Fn(&TreeEntry) -> bool) -> u64 {
        let mut accounts = 0;
        for entry in self.entries.values_mut() {
            accounts += u64::from(entry.has_account() && !entry.has_ended());
            // A later removal brings a total with time that the next count will have too.
            let is_ahead = entry.life.removal().is_some_and(|it| it.at >= count_began);
            if chosen(entry) && !is_ahead {
                entry.catch_up();
            }
        }
        accounts
    }

    /// Gives a path to each cgroup whose parent has one, but to at most `most` in `subtree` of each
    /// hierarchy. Returns how many are too deep or too many.
    pub fn locate(&mut self, subtree: &CgroupPath, most: u32) -> u64 {
        let (mut listed, mut unplaced, mut unlisted) = ([0; MAX_HIERARCHIES], Vec::new(), 0);
        for (&key, entry) in self.unsettled() {
            match entry.place {
                Place::InScope(_) => listed[key.slot()] += 1,
                Place::TooDeep => unlisted += 1,
                Place::Unknown | Place::Waiting => unplaced.push(key),
                Place::Unmounted | Place::OutOfScope(_) => {}
            }
        }
        for key in unplaced {
            let place = match self.place_of(key, subtree) {
                Place::InScope(_) if listed[key.slot()] >= most => Place::Waiting,
                place => place,
            };
            listed[key.slot()] += u32::from(matches!(place, Place::InScope(_)));
            unlisted += u64::from(matches!(place, Place::TooDeep | Place::Waiting));
            self.entries[&key].place = place;
        }
        unlisted
    }

    /// These get no record, for the removal of an ancestor has gone unkept, and with it its name.
    pub fn removed_with_no_place(&self) -> u64 {
        let is_lost = |it: &&TreeEntry| it.life != Life::Live && it.place == Place::Unknown;
        self.entries.values().filter(is_lost).count() as u64
    }

    fn place_of(&self, key: Key, subtree: &CgroupPath) -> Place {
        let entry = &self.entries[&key];
        let parent = self.entries.get(&entry.reading.parent).map(|parent| &parent.place);
        let path = match (parent, &entry.name) {
            _ if self.mount_ids.get(key.slot()) == Some(&Some(key.id())) => CgroupPath::root(),
            _ if entry.reading.parent == key => return Place::Unmounted,
            (Some(Place::InScope(path) | Place::OutOfScope(path)), Some(name)) => path.child(name),
            (Some(place @ (Place::Unmounted | Place::TooDeep | Place::Waiting)), _) => {
                return place.clone();
            }
            _ => return Place::Unknown,
        };
        match (path.is_within(subtree), path.is_too_deep()) {
            (true, false) => Place::InScope(path),
            (true, true) => Place::TooDeep,
            (false, false) => Place::OutOfScope(path),
            (false, true) => Place::Unmounted,
        }
    }

    pub fn path(&self, key: Key) -> Option<CgroupPath> {
        match &self.entries.get(&key)?.place {
            Place::InScope(path) | Place::OutOfScope(path) => Some(path.clone()),
            _ => None,
        }
    }

    /// Its path if it is in scope. One that is not listed goes by its nearest ancestor that is.
    pub fn listed_under(&self, key: Key) -> Option<CgroupPath> {
        let mut entry = self.entries.get(&key)?;
        while matches!(entry.place, Place::TooDeep | Place::Waiting)
            && entry.reading.parent != entry.reading.key
        {
            entry = self.entries.get(&entry.reading.parent)?;
        }
        entry.path_in_scope().cloned()
    }

    /// The cgroups whose accounts are younger than they are, and have no seed yet.
    pub fn unseeded(&self) -> Vec<(Key, CgroupPath)> {
        let wanting = self
            .unsettled()
            .filter(|(_, n)| n.seed.is_none() && n.has_account() && n.life == Life::Live);
        wanting.filter_map(|(&key, entry)| Some((key, entry.path_in_scope()?.clone()))).collect()
    }

    /// The time that the programs have counted in a cgroup and its descendants.
    pub fn counted(&self, key: Key) -> Option<Nanos> {
        self.entries.get(&key).map(|entry| entry.total.time)
    }

    /// Takes note that the kernel's own total, read before the last roll-up, was `total`.
    pub fn seed(&mut self, key: Key, total: Nanos) {
        // A removed cgroup's path may have led to its successor's file.
        if let Some(entry) = self.entries.get_mut(&key).filter(|entry| entry.life == Life::Live) {
            entry.seed = entry.seed.max(Some(total.saturating_sub(entry.total.time)));
        }
    }

    /// Reports the cgroups in scope, starts new peaks, and leaves the time of those that have ended
    /// to their parents.
    pub fn report(&mut self, fill: impl Fn(&TreeEntry, &mut Observation)) -> Vec<Observation> {
        self.is_at_rest = true;
        self.report_among(0..self.entries.len(), fill)
    }

    fn report_among(
        &mut self,
        indices: impl ExactSizeIterator<Item = usize>,
        fill: impl Fn(&TreeEntry, &mut Observation),
    ) -> Vec<Observation> {
        let mut observations = Vec::with_capacity(indices.len());
        let mut handovers = Vec::new();
        for index in indices {
            let entry = &mut self.entries[index];
            if let Some(seen) = entry.observation() {
                fill(entry, observations.push_mut(seen));
            }
            self.is_at_rest &= entry.is_at_rest();
            entry.reading.peak_pages = 0;
            if entry.has_ended() {
                handovers.push((entry.reading.parent, entry.handover()));
            }
        }
        self.remove_ended(handovers);
        observations
    }

    fn remove_ended(&mut self, handovers: Vec<(Key, Tally)>) {
        if !handovers.is_empty() {
            self.entries.retain(|_, entry| !entry.has_ended());
        }
        // A parent that ended too has passed its children's share on within its own.
        for (parent, handover) in handovers {
            self.entries
                .entry(parent)
                .and_modify(|parent| parent.departed = parent.departed + handover);
        }
    }
}
