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
use super::{Accounting, Calculator, CalculatorError, Observation, Pass};
use crate::kernel::cgroupfs::{Hierarchies, Meter, ROOT_ID};

pub struct Cgroupfs {
    hierarchies: Hierarchies,
    max_cgroups: u32,
    known: FxHashMap<Key, Polled>,
    slow_lane: Timer,
    thorough: bool,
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
            thorough: false,
        }
    }
}

impl Polled {
    /// Files vanish when a cgroup is removed after the walk, and its record needs the readings
    /// from before. They also vanish with a controller, so the second time they are believed.
    fn refresh(&mut self, is_root: bool, everything: bool) {
        let earlier = self.readings;
        self.read(is_root, everything || self.fell_short);
        self.fell_short = !self.fell_short && known(&self.readings) < known(&earlier);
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

/// How many of the readings that have a file of their own are there.
fn known(readings: &Readings) -> usize {
    let Readings { cpu, bandwidth, memory, cpu_split, memory_split, pressure, .. } = readings;
    let groups = [
        cpu.is_some(),
        bandwidth.is_some(),
        cpu_split.is_some(),
        memory_split.is_some(),
        pressure.is_some(),
    ];
    let memory = memory.map(|it| {
        [
            true,
            it.working_set.is_some(),
            it.peak.is_some(),
            it.limit.is_some(),
            it.oom_kills.is_some(),
        ]
    });
    groups.into_iter().chain(memory.into_iter().flatten()).filter(|&is_known| is_known).count()
}

impl Calculator for Cgroupfs {
    fn pass(&mut self) -> Result<Pass, CalculatorError> {
        let everything = self.slow_lane.take() | std::mem::take(&mut self.thorough);
        // Files stay open while that leaves half of the descriptors for everything else.
        let mut spare_files =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |n| n as usize / 2);
        let mut earlier = std::mem::take(&mut self.known);
        let mut pass = Pass::default();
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
                    .unwrap_or_else(|| Polled {
                        meter: Meter::new(hierarchy, &path),
                        path,
                        readings: Readings::default(),
                        fell_short: false,
                    });
                polled.refresh(id == ROOT_ID, everything);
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
        Ok(pass)
    }

    fn be_thorough(&mut self) {
        self.thorough = true;
    }
}
