//! What happened between two snapshots.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Bytes, CgroupPath, Nanos, Resources, Sample};

/// Something that the accounting saw happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A cgroup has been removed.
    Ended(Box<Record>),
    /// The OOM killer killed a process.
    OomKill(Box<OomKill>),
    /// A cgroup has been held up for some time.
    Pressure {
        /// Which.
        cgroup: CgroupPath,
        /// By what, as `why` calls it.
        cause: String,
        /// For how long,
        stalled: Nanos,
        /// out of how long.
        over: Nanos,
        /// The same for people.
        reason: String,
    },
    /// The accounting lost something, or changed how it works.
    Degraded {
        /// The cgroup concerned, unless it is the whole node.
        cgroup: Option<CgroupPath>,
        /// What and why, for people.
        reason: String,
    },
}

/// A kill by the kernel's OOM killer.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OomKill {
    /// When it happened.
    pub at: Timestamp,
    /// The memory cgroup that the victim was in.
    pub cgroup: CgroupPath,
    /// The victim's process id on the host.
    pub pid: u32,
    /// Its name.
    pub command: String,
    /// The cgroup whose limit was hit, if its path is known.
    pub limiting_cgroup: Option<CgroupPath>,
    /// That limit; absent when the whole node ran out.
    #[serde(rename = "limit_bytes")]
    pub limit: Option<Bytes>,
    /// The process that asked for the page.
    pub trigger: Option<Trigger>,
    /// What filled the cgroup whose limit was hit, or else the victim's.
    pub memory: Option<MemoryAtKill>,
    /// Who had grown most under that limit, if a daemon was recording.
    pub growth: Option<Growth>,
}

/// The process whose allocation set the OOM killer off.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    /// Its memory cgroup, if that is listed.
    pub cgroup: Option<CgroupPath>,
    /// Its process id on the host.
    pub pid: u32,
    /// Its name.
    pub command: String,
}

/// The split of a cgroup's memory at the moment of a kill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryAtKill {
    /// All of it.
    #[serde(rename = "usage_bytes")]
    pub usage: Bytes,
    /// Heaps, stacks and tmpfs.
    #[serde(rename = "anon_bytes")]
    pub anon: Bytes,
    /// Page cache that had not been dropped.
    #[serde(rename = "cache_bytes")]
    pub cache: Bytes,
    /// Locked pages.
    #[serde(rename = "locked_bytes")]
    pub locked: Bytes,
    /// The rest: the kernel's objects and socket buffers.
    #[serde(rename = "kernel_bytes")]
    pub kernel: Bytes,
}

/// The cgroups that had grown most before a kill.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Growth {
    /// Since about when. Absent if none had grown much, and the amounts are then all that each held.
    pub since: Option<Timestamp>,
    /// By how much all had grown together.
    #[serde(rename = "total_bytes")]
    pub total: Bytes,
    /// The most first.
    pub cgroups: Vec<Grower>,
}

/// One of those.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grower {
    /// Its path.
    pub cgroup: CgroupPath,
    /// What people call it, or else its path.
    pub name: String,
    /// By how much, without its cache.
    #[serde(rename = "grown_bytes")]
    pub grown: Bytes,
}

/// The last word on a cgroup that has been removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Who it was, and its last readings.
    #[serde(flatten)]
    pub last: Sample,
    /// The boot within which its id is unique.
    pub boot_id: String,
    /// When it was removed, or was found to be gone.
    pub ended_at: Timestamp,
    /// Whether its end went unseen, so that the readings are older than it.
    pub incomplete: bool,
    /// The first OOM kills in it and its descendants.
    pub oom_victims: Vec<OomKill>,
    /// Present if `run` has made it.
    #[serde(flatten)]
    pub job: Option<Job>,
}

/// Who has launched a job, and for what.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// Whom it ran as.
    pub user: String,
    /// Who launched it, and so may resize and kill it.
    pub uid: u32,
    /// The queue that it began in.
    pub queue: String,
    /// What it requested then.
    pub requested: Resources,
    /// Its command line. Only that user and root get to see it.
    pub command: Option<Vec<String>>,
    /// For how long it waited for room.
    #[serde(rename = "wait_ns")]
    pub wait: Nanos,
    /// As a shell gives it. Absent if its `run` has died.
    pub exit_status: Option<u8>,
}
