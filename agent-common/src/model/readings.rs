//! What can be measured of a cgroup, in groups that each come from one source.

use std::fmt;
use std::ops::Add;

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
    /// All that is charged to the cgroup, page cache and kernel memory included. From procfs it is
    /// the sum of the processes' resident sets.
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

impl Memory {
    /// A bare figure.
    pub const fn new(usage: Bytes, source: Source) -> Self {
        let (working_set, peak, window_peak, limit, oom_kills) = (None, None, None, None, None);
        Self { usage, working_set, peak, window_peak, limit, oom_kills, source }
    }
}

/// How CPU time divides between user and kernel mode. The kernel samples this at its ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuSplit {
    /// Time in user mode.
    #[serde(rename = "cpu_user_ns")]
    pub user: Nanos,
    /// Time in the kernel.
    #[serde(rename = "cpu_system_ns")]
    pub system: Nanos,
    /// Who counted.
    #[serde(rename = "cpu_split_source")]
    pub source: Source,
}

/// What memory is used for.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemorySplit {
    /// Heaps and stacks.
    #[serde(rename = "memory_anon_bytes")]
    pub anon: Bytes,
    /// Page cache, `shmem` included.
    #[serde(rename = "memory_file_bytes")]
    pub file: Bytes,
    /// tmpfs and shared memory, which unlike other cache cannot be dropped.
    #[serde(rename = "memory_shmem_bytes")]
    pub shmem: Bytes,
    /// What has been swapped out, if the kernel accounts for that.
    #[serde(rename = "memory_swap_bytes")]
    pub swap: Option<Bytes>,
    /// Who counted.
    #[serde(rename = "memory_split_source")]
    pub source: Source,
}

/// For how long tasks have waited for a resource: `some` of them, or all at once (`full`).
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pressure {
    /// Some waited for a CPU.
    #[serde(rename = "cpu_pressure_some_ns")]
    pub cpu_some: Nanos,
    /// All waited for a CPU. Linux 5.10 does not count this.
    #[serde(rename = "cpu_pressure_full_ns")]
    pub cpu_full: Option<Nanos>,
    /// Some waited for memory.
    #[serde(rename = "memory_pressure_some_ns")]
    pub memory_some: Nanos,
    /// All waited for memory.
    #[serde(rename = "memory_pressure_full_ns")]
    pub memory_full: Nanos,
    /// Who counted.
    #[serde(rename = "pressure_source")]
    pub source: Source,
}

/// Sums over processes.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessTotals {
    /// How many there are.
    #[serde(rename = "processes")]
    pub count: u64,
    /// Their resident sets, in which a shared page counts once for each of them.
    #[serde(rename = "rss_bytes")]
    pub rss: Bytes,
    /// Their address spaces.
    #[serde(rename = "virtual_bytes")]
    pub virtual_size: Bytes,
    /// Their proportional sets, in which they split a shared page between them.
    #[serde(rename = "pss_bytes")]
    pub pss: Option<Bytes>,
    /// Who counted.
    #[serde(rename = "processes_source")]
    pub source: Source,
}

impl Add for ProcessTotals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            rss: self.rss + other.rss,
            virtual_size: self.virtual_size + other.virtual_size,
            pss: self.pss.zip(other.pss).map(|(one, other)| one + other),
            source: self.source,
        }
    }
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
    /// User and system time.
    #[serde(flatten)]
    pub cpu_split: Option<CpuSplit>,
    /// Anonymous memory, cache and swap.
    #[serde(flatten)]
    pub memory_split: Option<MemorySplit>,
    /// Pressure stalls.
    #[serde(flatten)]
    pub pressure: Option<Pressure>,
    /// Sums over its processes.
    #[serde(flatten)]
    pub processes: Option<ProcessTotals>,
}

impl Readings {
    /// Takes from `other` the groups that are missing here.
    pub fn fill_from(&mut self, other: &Self) {
        // `Option::or` would copy each group, present or not, for every cgroup at every pass.
        fn fill<T: Copy>(group: &mut Option<T>, other: &Option<T>) {
            if group.is_none() && other.is_some() {
                *group = *other;
            }
        }
        fill(&mut self.cpu, &other.cpu);
        fill(&mut self.bandwidth, &other.bandwidth);
        fill(&mut self.memory, &other.memory);
        fill(&mut self.cpu_split, &other.cpu_split);
        fill(&mut self.memory_split, &other.memory_split);
        fill(&mut self.pressure, &other.pressure);
        fill(&mut self.processes, &other.processes);
    }
}
