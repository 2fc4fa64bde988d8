//! The state of every cgroup at one moment.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Bytes, CgroupPath, Identity, Nanos, Readings};

/// One cgroup in a [`Snapshot`].
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// Its path, which may be reused once it is removed.
    pub cgroup: CgroupPath,
    /// The inode number of its directory, which is not. Where the path exists in several
    /// hierarchies, this is its id in the first of `cpuacct`, `memory`, `cpu` and cgroup2.
    pub cgroup_id: u64,
    /// What it is, if its path has a known shape.
    #[serde(flatten)]
    pub identity: Option<Arc<Identity>>,
    /// When it was made, if the agent saw that.
    pub started_at: Option<Timestamp>,
    /// What was measured.
    #[serde(flatten)]
    pub readings: Readings,
    /// What only the agent's own recording has a use for.
    #[serde(skip)]
    pub pass_peaks: PassPeaks,
}

/// The highest levels that the last pass over a cgroup has learnt of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PassPeaks {
    /// Of its usage.
    pub memory: Bytes,
    /// Of its need.
    pub need: Bytes,
}

impl Sample {
    /// Whether it is a container of Docker or Podman that its engine has yet to name.
    pub fn awaits_name(&self) -> bool {
        self.identity.as_ref().is_some_and(|it| it.awaits_engine())
    }

    /// A cgroup of which nothing more is known.
    pub fn new(cgroup: CgroupPath, cgroup_id: u64) -> Self {
        let (identity, started_at, readings, pass_peaks) = Default::default();
        Self { cgroup, cgroup_id, identity, started_at, readings, pass_peaks }
    }
}

/// How well the accounting itself is doing. The counts run from the agent's start.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Health {
    /// Events that the kernel dropped because the ring buffer was full.
    pub lost_events: u64,
    /// Cgroups that found the maps full when they were made.
    pub map_full: u64,
    /// Cgroups in the maps.
    pub map_entries: Option<u64>,
    /// How many the maps can hold.
    pub map_capacity: Option<u64>,
    /// How long this snapshot took to make.
    #[serde(rename = "drain_ns")]
    pub drain_time: Nanos,
    /// Why `hybrid` does without eBPF altogether, if it does.
    pub fallback: Option<String>,
    /// Cgroups for which `hybrid` takes CPU time or memory from the files in place of eBPF.
    pub cgroups_on_files: u64,
    /// Cgroups that are too deep or too many to be listed, and count only towards their ancestors.
    pub cgroups_unlisted: u64,
    /// What `hybrid` has found by checking eBPF.
    pub self_check: Option<SelfCheck>,
    /// The state of the program that runs at each context switch.
    pub hook: Option<Hook>,
    /// Whether the program that finds who holds a CPU is running. Absent unless it is loaded.
    pub probe_attached: Option<bool>,
    /// Why a daemon can leave no programs for the next, if it cannot.
    pub unpinned: Option<String>,
}

/// The program that counts CPU time at each context switch.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hook {
    /// Without it, the sweep reads the kernel's own totals.
    pub attached: bool,
    /// It is attached whatever it costs, as a container without a brake depends on its alarms.
    #[serde(default)]
    pub needed: bool,
    /// How often `attached` has changed.
    pub changes: u64,
    /// What one run takes on this node, once that has been measured.
    #[serde(rename = "run_ns")]
    pub run_time: Option<Nanos>,
    /// What it takes of each second of the busiest CPU, or would take if it were attached.
    #[serde(rename = "cost_ns")]
    pub cost: Option<Nanos>,
}

/// The results of checking eBPF against the cgroup files and procfs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SelfCheck {
    /// How often a cgroup has been checked against its files.
    pub cgroupfs_checks: u64,
    /// The furthest that eBPF has been from them, beyond what timing explains.
    #[serde(rename = "cgroupfs_drift_ns")]
    pub cgroupfs_drift: Nanos,
    /// How often a cgroup has been checked against its processes.
    pub procfs_checks: u64,
    /// The furthest that eBPF has been below them, beyond what ticks explain.
    #[serde(rename = "procfs_drift_ns")]
    pub procfs_drift: Nanos,
}

/// The state of every cgroup at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The moment, by the wall clock.
    pub taken_at: Timestamp,
    /// The moment, by `CLOCK_MONOTONIC`. Intervals are measured on this one.
    #[serde(rename = "monotonic_ns")]
    pub monotonic: Nanos,
    /// The cgroups in tree order: each before its descendants.
    pub cgroups: Vec<Sample>,
    /// The state of the accounting.
    pub health: Health,
}

impl Snapshot {
    /// The cgroup at `path`.
    pub fn get(&self, path: &CgroupPath) -> Option<&Sample> {
        self.subtree(path).first().filter(|sample| sample.cgroup == *path)
    }

    /// The cgroup at `path` and its descendants.
    pub fn subtree(&self, path: &CgroupPath) -> &[Sample] {
        let rest = &self.cgroups[self.cgroups.partition_point(|sample| sample.cgroup < *path)..];
        &rest[..rest.partition_point(|sample| sample.cgroup.is_within(path))]
    }

    /// A copy with only these cgroups and their descendants, or with all when none is named.
    #[must_use]
    pub fn select(&self, roots: &[CgroupPath]) -> Self {
        let wanted = |sample: &&Sample| {
            roots.is_empty() || roots.iter().any(|root| sample.cgroup.is_within(root))
        };
        let cgroups = self.cgroups.iter().filter(wanted).cloned().collect();
        Self { cgroups, health: self.health.clone(), ..*self }
    }

    /// Sets each cgroup's CPU rate to its average since `earlier`.
    pub fn rate_since(&mut self, earlier: &Self) {
        let interval = self.monotonic.saturating_sub(earlier.monotonic);
        for sample in &mut self.cgroups {
            let Some(cpu) = &mut sample.readings.cpu else { continue };
            let before = earlier.get(&sample.cgroup).filter(|e| e.cgroup_id == sample.cgroup_id);
            let used_before = match before {
                Some(before) => before.readings.cpu.map(|cpu| cpu.usage),
                None => sample.started_at.map(|_| Nanos(0)),
            };
            cpu.rate = used_before.and_then(|used| cpu.usage.saturating_sub(used).per(interval));
        }
    }
}
