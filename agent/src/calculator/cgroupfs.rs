//! The calculator that polls the cgroup files. It needs no privilege, and misses whatever happens
//! between two passes.
//!
//! Files stay open, and a cgroup whose CPU time and memory have not moved costs only those two reads.

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Cpu, Readings, Source};
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::listing::Listing;
use super::timer::Timer;
use super::{
    Accounting, Calculator, CalculatorError, Observation, Pass, is_turn, is_within_any, only_part,
};
use crate::kernel::cgroupfs::{Hierarchies, Hierarchy, Meter, ROOT_ID};
use crate::recording::Turn;

pub struct Cgroupfs {
    hierarchies: Hierarchies,
    max_cgroups: u32,
    known: FxHashMap<Key, Polled>,
    slow_lane: Timer,
}

struct Polled {
    path: CgroupPath,
    meter: Meter,
    readings: Readings,
    /// Whether the last refresh found fewer readings than these, and was set aside.
    fell_short: bool,
}

impl Cgroupfs {
    pub fn new(hierarchies: &Hierarchies, accounting: &Accounting) -> Self {
        let slow_lane = Timer::new(accounting.detail_interval);
        Self {
            hierarchies: hierarchies.clone(),
            max_cgroups: accounting.max_cgroups,
            known: FxHashMap::default(),
            slow_lane,
        }
    }
}

impl Polled {
    fn new(hierarchy: &Hierarchy, path: CgroupPath) -> Self {
        let meter = Meter::new(hierarchy, &path);
        Self { path, meter, readings: Readings::default(), fell_short: false }
    }

    /// Files vanish when a cgroup is removed after the walk, and its record needs the readings
    /// from before. They also vanish with a controller, so the second time they are believed.
    fn refresh(&mut self, is_root: bool, everything: bool) {
        let earlier = self.readings;
        self.read(is_root, everything || self.fell_short);
        self.fell_short = !self.fell_short && self.readings.count() < earlier.count();
        if self.fell_short {
            self.readings = earlier;
        }
    }

    fn read(&mut self, is_root: bool, everything: bool) {
        let Self { meter, readings, .. } = self;
        let cpu = meter.cpu_time().map(|usage| Cpu::new(usage, Source::Cgroupfs));
        if is_root {
            readings.cpu = cpu;
            return;
        }
        let is_new = *readings == Readings::default();
        let has_run = cpu != readings.cpu;
        let has_changed =
            has_run || meter.memory_usage() != readings.memory.map(|memory| memory.usage);
        let earlier = std::mem::take(readings);
        if everything || is_new {
            *readings = meter.details();
        }
        readings.cpu = cpu;
        if everything || is_new || has_changed {
            readings.bandwidth = meter.bandwidth();
            readings.memory = meter.memory();
        }
        if !everything {
            readings.fill_from(&earlier);
        }
    }
}

impl Cgroupfs {
    /// Reads all the files of `root` and its descendants, unless the list may be full: then only a
    /// whole pass can tell which are on it.
    fn poll_subtree(&mut self, root: &CgroupPath) -> Option<Pass> {
        if root == self.hierarchies.subtree() || !root.is_within(self.hierarchies.subtree()) {
            return None;
        }
        let mut pass = Pass { only: Some(root.clone()), ..Pass::default() };
        for (slot, hierarchy) in (0..).zip(self.hierarchies.accounted()) {
            let found = hierarchy.walk(root);
            if self.known.len() + found.len() > self.max_cgroups as usize {
                return None;
            }
            for (path, id) in found.into_iter().filter(|(path, _)| !path.is_too_deep()) {
                let key = Key::new(slot, id);
                let known = self.known.remove(&key).filter(|polled| polled.path == path);
                let mut polled = known.unwrap_or_else(|| Polled::new(hierarchy, path.clone()));
                polled.refresh(false, true);
                // Only a whole pass knows how many descriptors are spare.
                polled.meter.close();
                pass.observations.push(Observation::polled(key, path, polled.readings));
                self.known.insert(key, polled);
            }
        }
        Some(pass)
    }

    fn poll_all(&mut self, asked: &[CgroupPath]) -> Pass {
        let is_slow = self.slow_lane.take();
        // Files stay open while that leaves half of the descriptors for everything else.
        let mut spare_files =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |n| n as usize / 2);
        let mut earlier = std::mem::take(&mut self.known);
        let turn = is_turn(&self.hierarchies, is_slow, asked).then(Turn::default);
        let mut pass = Pass { turn, ..Pass::default() };
        for (slot, hierarchy) in (0..).zip(self.hierarchies.accounted()) {
            let found = hierarchy.walk(self.hierarchies.subtree());
            let listing = Listing::of(&found, self.max_cgroups);
            for (path, id) in found {
                if !listing.has(&path, id) {
                    pass.health.cgroups_unlisted += 1;
                    continue;
                }
                let key = Key::new(slot, id);
                let mut polled = earlier
                    .remove(&key)
                    .filter(|polled| polled.path == path)
                    .unwrap_or_else(|| Polled::new(hierarchy, path));
                polled.refresh(id == ROOT_ID, is_slow || is_within_any(&polled.path, asked));
                match spare_files.checked_sub(polled.meter.open_files()) {
                    Some(left) => spare_files = left,
                    None => polled.meter.close(),
                }
                pass.observations.push(Observation::polled(
                    key,
                    polled.path.clone(),
                    polled.readings,
                ));
                self.known.insert(key, polled);
            }
        }
        pass
    }
}

impl Calculator for Cgroupfs {
    fn pass(&mut self) -> Result<Pass, CalculatorError> {
        Ok(self.poll_all(&[]))
    }

    fn pass_for(&mut self, roots: &[CgroupPath]) -> Result<Pass, CalculatorError> {
        match only_part(&self.hierarchies, roots) {
            Some(root) => self.final_pass(root),
            None => Ok(self.poll_all(roots)),
        }
    }

    fn final_pass(&mut self, cgroup: &CgroupPath) -> Result<Pass, CalculatorError> {
        Ok(self.poll_subtree(cgroup).unwrap_or_else(|| self.poll_all(std::slice::from_ref(cgroup))))
    }
}
