//! Which cgroups are listed, in what order and under what names.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;

use cgwarden_common::model::{CgroupPath, Printable, Sample};

use super::timeline::{Cgroup, Timeline};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Key {
    #[default]
    Cpu,
    Throttled,
    Memory,
    Peak,
    Pressure,
    Kills,
    Name,
}

impl Key {
    /// In the order of their columns.
    pub const ALL: &[Self] = &[
        Self::Cpu,
        Self::Throttled,
        Self::Memory,
        Self::Peak,
        Self::Pressure,
        Self::Kills,
        Self::Name,
    ];

    fn value(self, cgroup: &Cgroup) -> Option<u64> {
        let memory = cgroup.sample.readings.memory;
        let millionths = |share: f64| (share * 1e6) as u64;
        match self {
            Self::Cpu => Some(cgroup.trends.cpu_now()?.0),
            Self::Throttled => cgroup.throttled.map(millionths),
            Self::Memory => Some(memory?.usage.0),
            Self::Peak => Some(memory?.window_peak?.0),
            Self::Pressure => Some(millionths(cgroup.stalled?.worse())),
            Self::Kills => memory?.oom_kills,
            Self::Name => None,
        }
    }
}

/// The greatest come first, and names from A to Z.
#[derive(Clone, Copy, Debug, Default)]
pub struct Order<K> {
    pub key: K,
    pub reversed: bool,
}

impl<K: Copy + PartialEq> Order<K> {
    pub fn by(key: K) -> Self {
        Self { key, reversed: false }
    }

    /// Moves on by `steps` among `keys`, round the end.
    pub fn step(&mut self, keys: &[K], steps: isize) {
        let now = keys.iter().position(|key| *key == self.key).unwrap_or_default().cast_signed();
        *self = Self::by(keys[(now + steps).rem_euclid(keys.len().cast_signed()).cast_unsigned()]);
    }

    /// Sorts by `value`. What has none comes last in either direction.
    pub fn sort<T, V: Ord>(self, items: &mut [T], value: impl Fn(&T) -> Option<V>) {
        match self.reversed {
            false => items.sort_by_cached_key(|item| std::cmp::Reverse(value(item))),
            true => items.sort_by_cached_key(|item| value(item).ok_or(())),
        }
    }
}

/// Text that a path or a name must contain, in any case.
#[derive(Default)]
pub struct Filter(pub String);

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.0.trim().is_empty()
    }

    pub fn admits_text(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.0.trim().to_lowercase())
    }

    pub fn admits(&self, sample: &Sample) -> bool {
        self.is_empty()
            || self.admits_text(&sample.cgroup.as_path().to_string_lossy())
            || sample.identity.as_ref().is_some_and(|it| self.admits_text(&it.name))
    }
}

#[derive(Default)]
pub struct Outline {
    pub order: Order<Key>,
    /// Whether the innermost cgroups are listed side by side, in place of the tree.
    pub flat: bool,
    pub folded: HashSet<CgroupPath>,
}

pub struct Row {
    /// Its place in the [`Timeline`].
    pub index: usize,
    /// For each level down to its own, whether a sibling follows there.
    pub branches: Vec<bool>,
    pub is_folded: bool,
}

impl Outline {
    pub fn rows(&self, timeline: &Timeline, filter: &Filter) -> Vec<Row> {
        let admitted =
            (0..timeline.cgroups.len()).filter(|&it| filter.admits(&timeline.cgroups[it].sample));
        if self.flat {
            let mut leaves: Vec<_> =
                admitted.filter(|&it| timeline.cgroups[it].descendants == 0).collect();
            self.sort(timeline, &mut leaves);
            let row = |index| Row { index, branches: Vec::new(), is_folded: false };
            return leaves.into_iter().map(row).collect();
        }

        let mut is_listed = vec![false; timeline.cgroups.len()];
        admitted.flat_map(|it| timeline.lineage(Some(it))).for_each(|it| is_listed[it] = true);
        let mut listed: Vec<_> = (0..is_listed.len()).filter(|&it| is_listed[it]).collect();
        self.sort(timeline, &mut listed);
        let (mut pending, mut children) = (Vec::new(), vec![Vec::new(); is_listed.len()]);
        for index in listed.into_iter().rev() {
            match timeline.cgroups[index].parent {
                Some(parent) => children[parent].push(index),
                None => pending.push((index, Vec::new())),
            }
        }

        let mut rows = Vec::new();
        while let Some((index, branches)) = pending.pop() {
            // A fold must not hide what the filter has found.
            let is_folded = !children[index].is_empty()
                && filter.is_empty()
                && self.folded.contains(&timeline.cgroups[index].sample.cgroup);
            for (from_last, &child) in children[index].iter().enumerate().filter(|_| !is_folded) {
                pending.push((child, [&branches[..], &[from_last > 0]].concat()));
            }
            rows.push(Row { index, branches, is_folded });
        }
        rows
    }

    fn sort(&self, timeline: &Timeline, indices: &mut [usize]) {
        let Order { key, reversed } = self.order;
        if key == Key::Name {
            let order = Order { key, reversed: !reversed };
            order.sort(indices, |&it| Some(self.label(timeline, it).to_lowercase()));
        } else {
            self.order.sort(indices, |&it| key.value(&timeline.cgroups[it]));
        }
    }

    /// What a cgroup is called. In the tree that leaves out what its parent's row says.
    pub fn label(&self, timeline: &Timeline, index: usize) -> String {
        let Cgroup { sample, parent, .. } = &timeline.cgroups[index];
        let Some(parent) = parent.filter(|_| !self.flat) else { return full_name(sample) };
        let Some(identity) = &sample.identity else {
            return Printable(sample.cgroup.name().unwrap_or_default().as_bytes()).to_string();
        };
        let outer = timeline.cgroups[parent].sample.identity.as_ref();
        let inner = outer.and_then(|it| identity.name.strip_prefix(&it.name)?.strip_prefix('/'));
        Printable::from(inner.unwrap_or(&identity.name)).to_string()
    }
}

/// What a cgroup is called where its parent is not shown.
pub fn full_name(sample: &Sample) -> String {
    match &sample.identity {
        Some(identity) => Printable::from(&*identity.name).to_string(),
        None => sample.cgroup.to_string(),
    }
}
