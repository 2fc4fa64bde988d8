//! The agent's mirror of the kernel's cgroup trees. It does no I/O.
//!
//! The programs count each cgroup's own tasks. Here that is rolled up the hierarchy, and a removed
//! cgroup's share stays with its parent, as it does in the kernel. Ids only grow, so in key order
//! every parent comes before its children.

mod node;
#[cfg(test)]
mod tests;

use bytemuck::Zeroable;
use cgwarden_common::maps::{Account, Key, MAX_HIERARCHIES, Reading, has};
use cgwarden_common::model::{CgroupPath, Nanos, Readings};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

pub use self::node::Node;
use self::node::Place;
use crate::calculator::{Life, Observation, Removal};
use crate::kernel::bpf::Row;

/// An exiting task leaves its cgroup's list of members before it has run for the last time, so a
/// removed cgroup's account stays open for this long.
const GRACE: Nanos = Nanos(100_000_000);

pub struct Tree {
    /// In key order, after each [`Self::settle`] or [`Self::roll_up`].
    nodes: IndexMap<Key, Node, FxBuildHasher>,
    is_sorted: bool,
    /// Every node was [at rest](Node::is_at_rest) at the last report, and none has stirred since.
    /// Most passes find it so, and are spared the searches for what is left to do.
    is_at_rest: bool,
    sweeps: u64,
    /// For each slot, the id of the cgroup at the mount point, from which paths start.
    mount_ids: Vec<Option<u64>>,
    never_fitted: u64,
}

impl Tree {
    pub fn new(mount_ids: Vec<Option<u64>>) -> Self {
        let nodes = IndexMap::default();
        Self { nodes, is_sorted: true, is_at_rest: false, sweeps: 0, mount_ids, never_fitted: 0 }
    }

    /// How many cgroups were first seen by a sweep that found no room for them.
    pub fn never_fitted(&self) -> u64 {
        self.never_fitted
    }

    fn node(&mut self, Row { reading, name }: Row) -> &mut Node {
        let node = self.nodes.entry(reading.key).or_insert_with(|| {
            (self.is_sorted, self.is_at_rest) = (false, false);
            Node::new(reading, self.sweeps)
        });
        if name.is_some() && node.name != name {
            node.name = name;
        }
        node
    }

    fn sort(&mut self) {
        if !std::mem::replace(&mut self.is_sorted, true) && !self.nodes.keys().is_sorted() {
            self.nodes.sort_unstable_keys();
        }
    }

    pub fn created(&mut self, row: Row, at: Nanos) {
        let reading = row.reading;
        let node = self.node(row);
        // A sweep may have been quicker, and then its reading is the later one.
        node.note_birth(&reading);
        node.born.get_or_insert(at);
    }

    pub fn removed(&mut self, row: Row, at: Nanos) {
        let reading = row.reading;
        let node = self.node(row);
        node.update(reading);
        let removal = Removal { at, witnessed: true };
        node.life = if matches!(node.life, Life::Ended(_)) {
            Life::Ended(removal)
        } else {
            Life::Ending(removal)
        };
        self.is_at_rest = false;
    }

    pub fn renamed(&mut self, row: Row) {
        self.node(row);
        self.is_at_rest = false;
        for node in self.nodes.values_mut() {
            node.place = Place::Unknown;
        }
    }

    pub fn begin_sweep(&mut self) {
        self.sweeps += 1;
    }

    pub fn swept(&mut self, row: Row) {
        let reading = row.reading;
        if reading.flags & has::ACCOUNT == 0 && !self.nodes.contains_key(&reading.key) {
            self.never_fitted += 1;
        }
        let sweep = self.sweeps;
        let node = self.node(row);
        if node.life == Life::Live {
            node.update(reading);
            node.last_sweep = sweep;
        }
    }

    /// What the sweep did not find has been removed, though the event may have been lost.
    pub fn end_sweep(&mut self, now: Nanos) {
        let missed = self.nodes.values_mut().filter(|node| node.last_sweep != self.sweeps);
        for node in missed.filter(|node| node.life == Life::Live) {
            node.life = Life::Ending(Removal { at: now, witnessed: false });
            self.is_at_rest = false;
        }
    }

    /// The nodes among which any with work left to do must be.
    fn restless(&self) -> impl Iterator<Item = (&Key, &Node)> {
        self.nodes.iter().take(if self.is_at_rest { 0 } else { usize::MAX })
    }

    pub fn lacks_names(&self) -> bool {
        self.restless().any(|(_, node)| node.life == Life::Live && node.name.is_none())
    }

    pub fn is_settling(&self) -> bool {
        self.restless().any(|(_, node)| node.life != Life::Live)
    }

    /// Ends the cgroups whose grace is over, children first, and returns the accounts to close.
    pub fn settle(&mut self, now: Nanos) -> Vec<Key> {
        if self.is_at_rest {
            return Vec::new();
        }
        self.sort();
        let mut waiting_for_children = FxHashSet::default();
        let mut ended = Vec::new();
        for (&key, node) in self.nodes.iter_mut().rev() {
            let Life::Ending(removal) = node.life else { continue };
            if removal.at + GRACE <= now && !waiting_for_children.contains(&key) {
                node.life = Life::Ended(removal);
                ended.push(key);
            } else {
                waiting_for_children.insert(node.reading.parent);
            }
        }
        ended
    }

    /// Says whether the cgroup is known.
    pub fn set_own_time(&mut self, key: Key, time: Nanos) -> bool {
        self.nodes.get_mut(&key).map(|node| node.own_time = time).is_some()
    }

    /// Takes in a cgroup that is known only by its account.
    pub fn adopt(&mut self, key: Key, account: &Account, time: Nanos) {
        let Account { parent, born_ns, arrivals, .. } = *account;
        let reading =
            Reading { key, parent, born_ns, arrivals, flags: has::ACCOUNT, ..Reading::zeroed() };
        self.node(Row { reading, name: None }).own_time = time;
    }

    pub fn roll_up(&mut self) {
        self.sort();
        self.nodes.values_mut().for_each(|node| node.total = node.own() + node.departed);
        for index in (0..self.nodes.len()).rev() {
            let Node { total, reading: Reading { key, parent, .. }, .. } = self.nodes[index];
            if let Some(parent) = self.nodes.get_mut(&parent).filter(|_| parent != key) {
                parent.total = parent.total + total;
            }
        }
    }

    /// Gives a path to each cgroup whose parent has one, but to at most `most` in `subtree` of each
    /// hierarchy. Returns how many are too deep or too many.
    pub fn locate(&mut self, subtree: &CgroupPath, most: u32) -> u64 {
        let (mut listed, mut unplaced, mut unlisted) = ([0; MAX_HIERARCHIES], Vec::new(), 0);
        for (&key, node) in self.restless() {
            match node.place {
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
            self.nodes[&key].place = place;
        }
        unlisted
    }

    fn place_of(&self, key: Key, subtree: &CgroupPath) -> Place {
        let node = &self.nodes[&key];
        let parent = self.nodes.get(&node.reading.parent).map(|parent| &parent.place);
        let path = match (parent, &node.name) {
            _ if self.mount_ids.get(key.slot()) == Some(&Some(key.id())) => CgroupPath::root(),
            _ if node.reading.parent == key => return Place::Unmounted,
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
        match &self.nodes.get(&key)?.place {
            Place::InScope(path) | Place::OutOfScope(path) => Some(path.clone()),
            _ => None,
        }
    }

    /// Its path if it is in scope. One that is not listed goes by its nearest ancestor that is.
    pub fn listed_under(&self, key: Key) -> Option<CgroupPath> {
        let mut node = self.nodes.get(&key)?;
        while matches!(node.place, Place::TooDeep | Place::Waiting)
            && node.reading.parent != node.reading.key
        {
            node = self.nodes.get(&node.reading.parent)?;
        }
        node.path_in_scope().cloned()
    }

    /// The cgroups whose accounts are younger than they are, and have no seed yet.
    pub fn unseeded(&self) -> Vec<(Key, CgroupPath)> {
        let wanting = self
            .restless()
            .filter(|(_, n)| n.seed.is_none() && n.has_account() && n.life == Life::Live);
        wanting.filter_map(|(&key, node)| Some((key, node.path_in_scope()?.clone()))).collect()
    }

    /// The time that the programs have counted in a cgroup and its descendants.
    pub fn counted(&self, key: Key) -> Option<Nanos> {
        self.nodes.get(&key).map(|node| node.total.time)
    }

    /// Takes note that the kernel's own total, read before the last roll-up, was `total`.
    pub fn seed(&mut self, key: Key, total: Nanos) {
        // A removed cgroup's path may have led to its successor's file.
        if let Some(node) = self.nodes.get_mut(&key).filter(|node| node.life == Life::Live) {
            node.seed = node.seed.max(Some(total.saturating_sub(node.total.time)));
        }
    }

    /// Reports the cgroups in scope, starts new peaks, and leaves the time of those that have ended
    /// to their parents.
    pub fn report(&mut self, fill: impl Fn(&Node, &mut Observation)) -> Vec<Observation> {
        let mut observations = Vec::with_capacity(self.nodes.len());
        let mut bequests = Vec::new();
        self.is_at_rest = true;
        let has_ended = |node: &Node| matches!(node.life, Life::Ended(_));
        for (&key, node) in &mut self.nodes {
            if let Some(path) = node.path_in_scope().cloned() {
                let (born, life, readings) = (node.born, node.life, Readings::default());
                fill(node, observations.push_mut(Observation { key, path, born, life, readings }));
            }
            self.is_at_rest &= node.is_at_rest();
            node.reading.peak_pages = 0;
            if has_ended(node) {
                bequests.push((node.reading.parent, node.bequest()));
            }
        }
        if !bequests.is_empty() {
            self.nodes.retain(|_, node| !has_ended(node));
        }
        // A parent that ended too has passed its children's share on within its own.
        for (parent, bequest) in bequests {
            self.nodes
                .entry(parent)
                .and_modify(|parent| parent.departed = parent.departed + bequest);
        }
        observations
    }
}
