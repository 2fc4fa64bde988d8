//! Measuring how much memory is really free, on the node and within each cgroup that has a limit.

use std::collections::BTreeSet;

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Resource};

use crate::control::{CgroupKey, RoomReading};
use crate::kernel::cgroupfs::{Control, Hierarchies, MemoryState};
use crate::kernel::meminfo::Meminfo;
use crate::policy::shrink::Footprint;

pub fn measure(all: &Hierarchies, containers: Vec<CgroupKey>) -> RoomReading {
    let before = available();
    let above = BTreeSet::from_iter(containers.iter().flat_map(|it| it.path.ancestors().skip(1)));
    let state = |it: CgroupKey| {
        let state = memory_state(all, &it.path).filter(|_| all.holds(&it.path, it.id))?;
        Some((it.path, state))
    };
    let containers = containers.into_iter().filter_map(state).collect();
    let cap = |it: CgroupPath| {
        // Past a `memory.high`, all that is below would be throttled with no end.
        let high = Control::prospective(all, &it, &Resource::Memory)?.own_high().map(Bytes);
        let limit = memory_limit(all, &it).into_iter().chain(high).min()?;
        Some((it.clone(), (limit, footprint(all, &it)?.unreclaimable())))
    };
    let caps = above.into_iter().filter_map(cap).collect();
    // What a container takes or frees meanwhile is at worst counted twice, and never as free.
    RoomReading { available: before.min(available()), containers, caps }
}

/// What the node has. Without `/proc`, only the ledger bounds growth.
pub fn available() -> Bytes {
    Meminfo::read().map_or(Bytes(u64::MAX), |it| it.available)
}

fn memory_state(all: &Hierarchies, cgroup: &CgroupPath) -> Option<MemoryState> {
    let memory = Control::prospective(all, cgroup, &Resource::Memory)?;
    let state = memory.memory_state()?;
    // Cache that goes between two reads must not be taken for anything else.
    Some(MemoryState { usage: state.usage.min(memory.memory_usage().ok()?), ..state })
}

pub fn footprint(all: &Hierarchies, cgroup: &CgroupPath) -> Option<Footprint> {
    memory_state(all, cgroup).map(Footprint::from)
}

pub fn memory_limit(all: &Hierarchies, cgroup: &CgroupPath) -> Option<Bytes> {
    let limit = Control::prospective(all, cgroup, &Resource::Memory)?.limit();
    limit.ok().and_then(Limit::amount).map(Bytes)
}
