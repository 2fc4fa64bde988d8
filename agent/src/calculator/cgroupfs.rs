//! The calculator that polls the cgroup files. It needs no privilege, and misses whatever happens
//! between two passes.

use cgwarden_common::maps::Key;
use cgwarden_common::model::{Cpu, Readings, Source};
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::{Calculator, CalculatorError, Life, Observation, Pass};
use crate::kernel::cgroupfs::{Hierarchies, Meter, ROOT_ID};

pub struct Cgroupfs {
    hierarchies: Hierarchies,
    meters: FxHashMap<Key, Meter>,
}

impl Cgroupfs {
    pub fn new(hierarchies: &Hierarchies) -> Self {
        Self { hierarchies: hierarchies.clone(), meters: FxHashMap::default() }
    }
}

impl Calculator for Cgroupfs {
    fn pass(&mut self) -> Result<Pass, CalculatorError> {
        // Files stay open while that leaves half of the descriptors for everything else.
        let mut spare_files =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |n| n as usize / 2);
        let mut earlier = std::mem::take(&mut self.meters);
        let mut pass = Pass::default();
        for (slot, hierarchy) in (0..).zip(self.hierarchies.accounted()) {
            for (path, id) in hierarchy.walk(self.hierarchies.subtree()) {
                let key = Key::new(slot, id);
                let mut meter =
                    earlier.remove(&key).unwrap_or_else(|| Meter::new(hierarchy, &path));
                let mut readings = Readings::default();
                readings.cpu = meter.cpu_time().map(|usage| Cpu::new(usage, Source::Cgroupfs));
                if id != ROOT_ID {
                    readings.bandwidth = meter.bandwidth();
                    readings.memory = meter.memory();
                }
                match spare_files.checked_sub(meter.open_files()) {
                    Some(left) => spare_files = left,
                    None => meter.close(),
                }
                self.meters.insert(key, meter);
                pass.observations.push(Observation {
                    key,
                    path,
                    born: None,
                    life: Life::Live,
                    readings,
                });
            }
        }
        Ok(pass)
    }
}
