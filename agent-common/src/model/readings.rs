//! What can be measured of a cgroup, in groups that each come from one source.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Bytes, Limit, Millicores, Nanos};

/// Where a reading came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The kernel programs.
    Ebpf,
    /// The cgroup files.
    Cgroupfs,
    /// The files of each process.
    Procfs,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ebpf => "ebpf",
            Self::Cgroupfs => "cgroupfs",
            Self::Procfs => "procfs",
        })
    }
}

/// CPU time, descendants included, also those that have been removed.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    /// The time used since the cgroup was made.
    #[serde(rename = "cpu_usage_ns")]
    pub usage: Nanos,
    /// The part of `usage` that the source did not count itself, but took from the cgroup files.
    #[serde(rename = "cpu_seed_ns")]
    pub seed: Option<Nanos>,
    /// The rate of use over the last interval.
    #[serde(rename = "cpu_millicores")]
    pub rate: Option<Millicores>,
    /// The processes that have joined, if the source sees them all.
    #[serde(flatten)]
    pub arrivals: Option<Arrivals>,
    /// Who counted.
    #[serde(rename = "cpu_source")]
    pub source: Source,
}

impl Cpu {
    /// A bare total.
    pub const fn new(usage: Nanos, source: Source) -> Self {
        Self { usage, seed: None, rate: None, arrivals: None, source }
    }
}

/// How many processes have joined a cgroup or its descendants since the agent began to watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrivals {
    /// Those born in it.
    #[serde(rename = "process_forks")]
    pub forks: u64,
    /// Those moved into it.
    #[serde(rename = "process_moves")]
    pub moves: u64,
}

/// The CPU limit and what it has cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bandwidth {
    /// The cgroup's own quota. An ancestor's may be tighter.
    #[serde(rename = "cpu_limit_millicores")]
    pub limit: Limit<Millicores>,
    /// Periods in which the cgroup ran under a quota.
    #[serde(rename = "cpu_periods")]
    pub periods: u64,
    /// Periods in which it used the quota up.
    #[serde(rename = "cpu_throttled_periods")]
    pub throttled_periods: u64,
    /// Time spent throttled, summed over CPUs.
    #[serde(rename = "cpu_throttled_ns")]
    pub throttled: Nanos,
    /// Who counted.
    #[serde(rename = "throttling_source")]
    pub source: Source,
}

/// Memory, descendants included.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// All that is charged to the cgroup, page cache and kernel memory included.
    #[serde(rename = "memory_bytes")]
    pub usage: Bytes,
    /// `usage` less inactive file pages, as cAdvisor defines it.
    #[serde(rename = "working_set_bytes")]
    pub working_set: Option<Bytes>,
    /// The highest `usage` since the cgroup was made.
    #[serde(rename = "memory_peak_bytes")]
    pub peak: Option<Bytes>,
    /// The highest `usage` within the recent window.
    #[serde(rename = "memory_window_peak_bytes")]
    pub window_peak: Option<Bytes>,
    /// The cgroup's own limit. An ancestor's may be tighter.
    #[serde(rename = "memory_limit_bytes")]
    pub limit: Option<Limit<Bytes>>,
    /// Processes killed by the OOM killer.
    pub oom_kills: Option<u64>,
    /// Who counted.
    #[serde(rename = "memory_source")]
    pub source: Source,
}

/// Everything measured of one cgroup. In JSON the groups are flattened into one object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Readings {
    /// CPU time.
    #[serde(flatten)]
    pub cpu: Option<Cpu>,
    /// The CPU limit and throttling.
    #[serde(flatten)]
    pub bandwidth: Option<Bandwidth>,
    /// Memory.
    #[serde(flatten)]
    pub memory: Option<Memory>,
}

impl Readings {
    /// Takes from `other` the groups that are missing here.
    pub fn fill_from(&mut self, other: &Self) {
        self.cpu = self.cpu.or(other.cpu);
        self.bandwidth = self.bandwidth.or(other.bandwidth);
        self.memory = self.memory.or(other.memory);
    }
}
