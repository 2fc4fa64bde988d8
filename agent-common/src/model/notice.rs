//! What happened between two snapshots.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Bytes, CgroupPath, Sample};

/// Something that the accounting saw happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A cgroup has been removed.
    Ended(Box<Record>),
    /// The OOM killer killed a process.
    OomKill(OomKill),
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
}
