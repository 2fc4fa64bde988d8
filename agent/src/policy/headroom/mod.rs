//! How much more a node can take: by what it has promised, and by what is really in use.

mod ask;
mod recent;

use std::sync::Arc;

use cgwarden_common::model::{Bytes, Nanos, Resource, Resources};
use serde::{Deserialize, Serialize};

pub use self::ask::{AskError, ask_of};
pub use self::recent::{Reading, Recent};
use super::vector::Vector;

/// The types whose use is measured. The others are only counted.
pub const MEASURED: [Resource; 2] = [Resource::Cpu, Resource::Memory];

/// Counts stop here, so that sums over any number of nodes cannot overflow.
const PLENTY: u64 = u32::MAX as u64;

/// A node's report. It may come from another machine, so nothing relies on its being consistent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Headroom {
    /// How long ago use was last measured. It is no timestamp, so clocks need not agree.
    #[serde(rename = "age_ns")]
    pub age: Nanos,
    pub capacity: Resources,
    /// What no container has requested.
    pub unallocated: Resources,
    /// What recent peaks have left. A type that is not measured is absent.
    pub unused: Resources,
    /// How far the working set is from filling memory.
    #[serde(rename = "eviction_margin_bytes", skip_serializing_if = "Option::is_none")]
    pub eviction_margin: Option<Bytes>,
    /// The part of the last ten seconds in which some task waited for a CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "cpu_pressure_ratio")]
    pub cpu_pressure: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "memory_pressure_ratio")]
    pub memory_pressure: Option<f64>,
    /// How many requests wait for room.
    pub pending: u32,
    /// What they need together, but for those that their own queue holds back.
    pub wanted: Resources,
    /// `pending` as it was 0, 1, 2 and more seconds ago, without the zeros at the end.
    pub pending_history: Arc<[u32]>,
    /// The cores that take new work: all, or none while control is paused.
    pub active_cores: f64,
    /// How many more pods a node of Kubernetes may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_pods: Option<u64>,
}

impl Headroom {
    /// How many containers that each request `ask` would start now, behind those that wait, and find
    /// what they request unused.
    pub fn fits(&self, ask: &Resources) -> u64 {
        if !self.is_active() {
            return 0;
        }
        let by_size = self.count(ask, |of, capacity| {
            let free = self.unallocated.amount(of).min(self.unused.get(of).unwrap_or(capacity));
            free.min(capacity).saturating_sub(self.wanted.amount(of))
        });
        by_size.min(self.free_pods.unwrap_or(PLENTY))
    }

    /// How many would fit if the node were empty.
    pub fn holds(&self, ask: &Resources) -> u64 {
        self.count(ask, |_, capacity| capacity)
    }

    /// Whether [`Self::fits`] knows the use of all that `ask` names, or goes by requests alone.
    pub fn measures(&self, ask: &Resources) -> bool {
        MEASURED.iter().all(|of| ask.amount(of) == 0 || self.unused.get(of).is_some())
    }

    pub fn is_active(&self) -> bool {
        self.active_cores > 0.0
    }

    /// From 1 when nothing stalls to 0 when something always does. One container at its own limit
    /// raises the whole node's pressure, so that counts only as far as the resource is in use.
    pub fn calm(&self) -> f64 {
        let stalled = |(of, pressure): (&Resource, Option<f64>)| {
            let unused = self.unused.amount(of) as f64 / self.capacity.amount(of).max(1) as f64;
            Some(pressure?.clamp(0.0, 1.0) * (1.0 - unused.min(1.0)))
        };
        let pressures = MEASURED.iter().zip([self.cpu_pressure, self.memory_pressure]);
        1.0 - pressures.filter_map(stalled).fold(0.0, f64::max)
    }

    fn count(&self, ask: &Resources, room: impl Fn(&Resource, u64) -> u64) -> u64 {
        let by_type = |(of, each): (Resource, u64)| match self.capacity.get(&of) {
            // Every node can limit processes and swap, but few ration them.
            None if matches!(of, Resource::Pids | Resource::Swap) => None,
            capacity => room(&of, capacity.unwrap_or(0)).checked_div(each),
        };
        ask.iter().filter_map(by_type).fold(PLENTY, u64::min)
    }
}

#[cfg(test)]
impl Headroom {
    /// A node on which nothing is requested or used.
    pub fn idle(capacity: &str) -> Self {
        let capacity: Resources = capacity.parse().unwrap();
        Self {
            unallocated: capacity.clone(),
            unused: capacity.iter().filter(|(of, _)| MEASURED.contains(of)).collect(),
            active_cores: capacity.amount(&Resource::Cpu) as f64 / 1e3,
            capacity,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(text: &str) -> Resources {
        text.parse().unwrap()
    }

    fn node() -> Headroom {
        Headroom::idle("cpu=8,memory=16Gi,gpu=2")
    }

    #[test]
    fn the_scarcest_type_decides() {
        let fits = ["cpu=1,memory=1Gi", "cpu=1,memory=5Gi", "cpu=1,gpu=1", "cpu=1,gpu=0", "fpga=1"]
            .map(|ask| node().fits(&vector(ask)));
        assert_eq!(fits, [8, 3, 2, 8, 0]);
    }

    #[test]
    fn processes_count_only_where_they_are_rationed() {
        let ask = vector("cpu=1,pids=100");
        assert_eq!([node(), Headroom::idle("cpu=8,pids=250")].map(|it| it.fits(&ask)), [8, 2]);
    }

    #[test]
    fn requests_use_the_line_a_pause_and_the_limit_on_pods_each_take_room() {
        let ask = vector("cpu=1");
        let nodes = [
            Headroom { unallocated: vector("cpu=5"), ..node() },
            Headroom { unused: vector("cpu=2500m"), ..node() },
            Headroom { wanted: vector("cpu=7"), ..node() },
            Headroom { active_cores: 0.0, ..node() },
            Headroom { free_pods: Some(3), ..node() },
        ];
        assert_eq!(nodes.each_ref().map(|it| it.fits(&ask)), [5, 2, 1, 0, 3]);
        assert_eq!(nodes.map(|it| it.holds(&ask)), [8; 5]);
    }

    #[test]
    fn a_type_that_is_not_measured_goes_by_requests_and_says_so() {
        let node = Headroom { unused: vector("cpu=8"), ..node() };
        assert_eq!(node.fits(&vector("memory=4Gi")), 4);
        assert!(!node.measures(&vector("memory=4Gi")) && node.measures(&vector("cpu=1,gpu=1")));
    }

    #[test]
    fn an_impossible_report_is_held_to_its_capacity() {
        let lots = vector("cpu=9000");
        let node = Headroom {
            unallocated: lots.clone(),
            unused: lots,
            cpu_pressure: Some(7.0),
            memory_pressure: Some(-1.0),
            ..node()
        };
        assert_eq!((node.fits(&vector("cpu=1")), node.calm()), (8, 1.0));
    }

    #[test]
    fn a_throttled_container_does_not_make_an_idle_node_look_full() {
        let calm = |unused| Headroom { unused: vector(unused), cpu_pressure: Some(1.0), ..node() };
        assert_eq!(["cpu=7", "cpu=0"].map(|unused| calm(unused).calm()), [0.875, 0.0]);
    }
}
