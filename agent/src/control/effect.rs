//! All that the controller ever asks for. Each says which input answers it, if any does.

use std::time::Duration;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Size};

use super::{
    Borrower, CallerId, CgroupKey, ContainerState, ControlError, Decision, EnforcedContainer,
    JournalEntry, Learnt, Pending, Plan, Terms, Writes,
};
use crate::event::Event;
use crate::policy::workload::Workload;

#[derive(Debug)]
pub enum Effect {
    /// Ask the owner how a cgroup would get `size`, and write nothing. `Planned`.
    Plan {
        operation: OperationId,
        /// Absent for one that is to be made.
        cgroup_id: Option<u64>,
        size: Size,
        managed_below: Vec<CgroupPath>,
        manner: Manner,
        is_rescue: bool,
    },
    /// `Applied`.
    Apply(Apply),
    /// Raise a memory limit at once, if `size` has one, and then its protection. `Applied`.
    Raise {
        operation: OperationId,
        cgroup_id: u64,
        size: Size,
        managed_below: Vec<CgroupPath>,
    },
    /// Take back whichever of these writes were made. `Undone`.
    Undo(CgroupKey, Writes),
    /// Set `memory.high`, or lift it. Only a brake that is lowered makes the kernel reclaim. `BrakeSet`.
    SetBrake {
        cgroup: CgroupPath,
        high: Option<Bytes>,
        is_lowered: bool,
        terms: Terms,
    },

    /// Raise an alarm while a cgroup's memory is past a threshold, or no longer. `Memory`.
    Watch(CgroupKey, Option<Threshold>),
    /// `Memory`, unless it has gone.
    ReadMemory(CgroupKey),
    /// Read what the node and the capped cgroups above these have free, and what each holds. `Room`.
    MeasureRoom(Vec<CgroupKey>),
    /// Make a cgroup's processes the kernel's first choice if the node runs out, or no longer.
    SetFirstVictim(CgroupKey, bool),
    /// `NodeLeft`, at once.
    ReadNode,
    /// Kill one process of those that are still above their own limits, if the node still has less
    /// than `floor` left. `BorrowerKilled`.
    KillBorrower {
        borrowers: Vec<Borrower>,
        floor: Bytes,
    },
    /// `Inspected` or `Gone`.
    Inspect(CgroupKey),

    /// Find which enforcement is possible for each. `Surveyed`.
    Survey(Vec<EnforcedContainer>),
    /// Add up the processes of each. `Scanned`.
    Scan(Vec<EnforcedContainer>),
    /// Read a capped parent's memory, and that of these members. `ParentMeasured`.
    MeasureParent(CgroupPath, Vec<CgroupKey>),
    /// `Signalled`.
    Kill(CgroupKey, Signal),

    /// Write all of it or none. There is one batch at a time. `Stored`.
    Store(Batch),
    Log(Event),
    Reply(CallerId, Result<Decision, ControlError>),
    ReplyToPause(CallerId, Result<(), ControlError>),
    /// Replaces the last such time. `Tick`.
    WakeAt(Nanos),
}

/// How a size is to be given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Manner {
    /// A person has asked for it.
    pub is_by_hand: bool,
    /// The autoscaler has.
    pub is_autoscaled: bool,
    /// It is to last through a reboot.
    pub persists: bool,
    /// It is what the container had before the agent sized it.
    pub restores: bool,
    /// The memory limit is a ceiling, below which a brake holds the container.
    pub opens: bool,
    /// A limit goes to its ceiling only to save time. Steps would do.
    pub is_jump: bool,
    /// The memory limit comes down to what has been granted, whatever is in use beyond that.
    pub is_stop: bool,
}

/// One attempt to change one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperationId {
    pub cgroup: CgroupPath,
    pub number: u64,
}

/// Give a cgroup `size` through its owner, and read it back. After a failure, undo it.
#[derive(Debug)]
pub struct Apply {
    pub operation: OperationId,
    /// Without one, the cgroup is made first.
    pub cgroup_id: Option<u64>,
    pub size: Size,
    /// The containers inside it, whose limits must not rise along.
    pub managed_below: Vec<CgroupPath>,
    /// Without one, it is planned first.
    pub plan: Option<Plan>,
    pub timeout: Duration,
    pub is_rescue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    pub usage: Bytes,
    /// No alarm is raised before then.
    pub quiet_until: Nanos,
    /// Nothing holds the container back, so a late alarm kills it. Ticks can miss one that grows in
    /// short bouts between sleeps, and the hook cannot.
    pub needs_hook: bool,
}

/// What to send to every process of a cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Nothing: only see whether there are any.
    Probe,
    /// Nothing: only list them.
    List,
    /// List them, then send SIGTERM.
    Terminate,
    Kill,
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub rows: Vec<(CgroupPath, Row)>,
    /// One of which nothing is learnt is forgotten.
    pub workloads: Vec<(Workload, Option<Learnt>)>,
    pub paused: Option<bool>,
    /// In order, each with the time at which it happened.
    pub events: Vec<(Nanos, Event)>,
}

/// All that the store is to say of one cgroup. The default says nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub container: Option<(ContainerState, Option<Pending>)>,
    pub journal: Option<JournalEntry>,
}
