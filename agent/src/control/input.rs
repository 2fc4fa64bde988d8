//! All that the controller ever learns.

use std::collections::BTreeMap;
use std::sync::Arc;

use cgwarden_common::model::{
    Bytes, CgroupPath, Limit, Limits, Nanos, OomKill, Resources, Snapshot,
};

use super::{
    ApplyError, CgroupKey, ContainerState, EarlyKill, Failure, JournalEntry, Launch, Learnt,
    OperationId, ParentUsage, Pending, ProcessScan, Resize, Signalled, Surveyed, Terms, Writes,
};
use crate::config::Config;
use crate::kernel::cgroupfs::MemoryState;
use crate::policy::pod::Pods;
use crate::policy::shrink::Footprint;
use crate::policy::workload::Workload;

/// Someone who waits for a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallerId(pub u64);

#[derive(Debug)]
pub enum Input {
    /// The stored state. A command gets it again each time that it takes control of the node.
    Loaded(Saved),
    /// A command can no longer take control, as when a daemon has started.
    Unloaded,
    /// A new configuration, with the CPUs and memory that the machine has now.
    Config(Arc<Config>, Resources),
    Pods(Arc<Pods>),
    Snapshot(Arc<Snapshot>),
    /// A pod's container has just been made and given this memory limit, and is about to run.
    Started(CgroupPath, Bytes),
    OomKill(OomKill),

    Launch(CallerId, Launch),
    /// With the cgroup that it names, and the limits in its files.
    Resize(CallerId, CgroupKey, Limits, Resize),
    Pause(CallerId, bool),
    Forget(Workload),
    /// The caller no longer waits.
    HungUp(CallerId),

    Planned(OperationId, Result<Plan, Failure>),
    /// With the cgroup's id.
    Applied(OperationId, Result<u64, ApplyError>),
    Undone(CgroupPath, Result<(), String>),
    Stored(Result<(), String>),
    /// After an alarm, or on request.
    Memory(MemoryReading),
    Room(RoomReading),
    /// The memory that the node has available. Absent if it has swap too.
    NodeLeft(Option<Bytes>),
    BorrowerKilled(Option<EarlyKill>),
    /// The limits in a cgroup's files.
    Inspected(CgroupKey, Limits),
    Gone(CgroupKey),
    BrakeSet(CgroupPath, Result<(), String>),
    /// Something else has changed a brake.
    BrakeLost(CgroupPath),
    Surveyed(Vec<Surveyed>),
    Scanned(Vec<ProcessScan>),
    /// Absent if it has gone or lost its limit.
    ParentMeasured(CgroupPath, Option<ParentUsage>),
    Signalled(CgroupKey, Result<Signalled, String>),
    Tick,
}

/// A resize that has passed every check that needs no write.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub writes: Writes,
    /// The limits that the files hold now, of the types that it changes.
    pub before: Limits,
    /// The requests, likewise.
    pub requests_before: Resources,
    pub terms: Terms,
    /// The memory in use, where that matters.
    pub footprint: Option<Footprint>,
    /// The same, if the owner is to be opened: the size itself is then no limit for it to check.
    pub footprint_if_open: Option<Footprint>,
    /// Why the workload may not feel it.
    pub warning: Option<String>,
    /// Swap is turned off for a while, which a crash must not leave so.
    pub suspends_swap: bool,
}

/// A cgroup's memory, fresh from its files.
#[derive(Clone, Debug)]
pub struct MemoryReading {
    pub cgroup: CgroupKey,
    pub limit: Limit<u64>,
    pub memory: MemoryState,
    /// What the node has free.
    pub available: Bytes,
    /// When the alarm that led to it was raised, if one did.
    pub alarm_at: Option<Nanos>,
}

/// The memory that is free, and who holds what, all at one moment.
#[derive(Clone, Debug)]
pub struct RoomReading {
    pub available: Bytes,
    pub containers: BTreeMap<CgroupPath, MemoryState>,
    /// The cgroups above them that have a limit: each with that, and what it cannot reclaim.
    pub caps: BTreeMap<CgroupPath, (Bytes, Bytes)>,
}

/// The stored state, with what the kernel says of each container now.
#[derive(Debug, Default)]
pub struct Saved {
    pub paused: bool,
    pub containers: Vec<SavedContainer>,
    pub workloads: BTreeMap<Workload, Learnt>,
    /// What is wrong with each row that could not be read.
    pub set_aside: Vec<String>,
}

#[derive(Debug)]
pub struct SavedContainer {
    pub cgroup: CgroupPath,
    /// Absent if its first resize was cut short.
    pub state: Option<ContainerState>,
    pub pending: Option<Pending>,
    /// With whether its owner says that all of it was applied.
    pub journal: Option<(JournalEntry, bool)>,
    pub found: Found,
}

/// What has become of a stored container's cgroup.
#[derive(Debug)]
pub enum Found {
    Running {
        id: u64,
        limits: Limits,
        /// Where the files show one.
        memory_request: Option<u64>,
    },
    /// Its `run` still waits for it to be made.
    Awaited,
    Gone,
}
