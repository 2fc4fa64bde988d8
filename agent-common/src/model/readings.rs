//! The table of readings: what can be measured of a cgroup, in groups that each come from one source.
//!
//! JSON, merging, the metrics and the commands' tables all follow from these rows. A row that is
//! added to a group must be an `Option`, or stored records would be read without that group.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::field::{Field, FieldKind, FieldType, group, readings};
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
    /// The daemon's recording, for a moment in the past.
    Recording,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ebpf => "ebpf",
            Self::Cgroupfs => "cgroupfs",
            Self::Procfs => "procfs",
            Self::Recording => "recording",
        })
    }
}

readings! {
    /// CPU time.
    cpu: Cpu,
    /// The CPU limit and throttling.
    bandwidth: Bandwidth,
    /// Memory.
    memory: Memory,
    /// User and system time.
    cpu_split: CpuSplit,
    /// Anonymous memory, cache and swap.
    memory_split: MemorySplit,
    /// The memory that it needs.
    need: Need,
    /// Pressure stalls.
    pressure: Pressure,
    /// How often it has met its bounds on memory.
    memory_events: MemoryEvents,
    /// Block I/O.
    io: Io,
    /// Sums over its processes.
    processes: ProcessTotals,
}

group! {
    /// CPU time, descendants included, also those that have been removed.
    Cpu in cpu from "cpu_source" {
        USAGE usage: Nanos = Counter("cpu_usage_ns", "CPU time since the cgroup was made.")
            .metric("cgwarden_cpu_usage_seconds_total")
            .stat(30, "CPU TIME").history(10, "CPU TIME");
        SEED seed: Option<Nanos> =
            Gauge("cpu_seed_ns", "The part of the CPU time that was taken from the cgroup files.");
        RATE rate: Option<Millicores> =
            Gauge("cpu_millicores", "The rate of use over the last interval.")
            .stat(10, "CPU");
    }
    with
    /// The processes that have joined, if the source sees them all.
    arrivals: Arrivals
}

group! {
    /// How many processes have joined a cgroup or its descendants since the agent began to watch.
    Arrivals in cpu.arrivals {
        FORKS forks: u64 = Counter("process_forks", "Processes born in it.");
        MOVES moves: u64 = Counter("process_moves", "Processes moved into it.");
    }
}

group! {
    /// The CPU limit and what it has cost.
    Bandwidth in bandwidth from "throttling_source" {
        /// An ancestor's may be tighter.
        LIMIT limit: Limit<Millicores> =
            Gauge("cpu_limit_millicores", "The cgroup's own CPU quota, if it has one.")
            .metric("cgwarden_cpu_limit_cores")
            .stat(20, "LIMIT").history(20, "LIMIT");
        PERIODS periods: u64 = Counter("cpu_periods", "Periods in which it ran under a quota.")
            .metric("cgwarden_cpu_periods_total").needs_quota();
        THROTTLED_PERIODS throttled_periods: u64 =
            Counter("cpu_throttled_periods", "Periods in which it used that up.")
            .metric("cgwarden_cpu_throttled_periods_total").needs_quota();
        THROTTLED throttled: Nanos = Counter("cpu_throttled_ns", "Time throttled, summed over CPUs.")
            .metric("cgwarden_cpu_throttled_seconds_total").needs_quota()
            .stat(40, "THROTTLED").history(30, "THROTTLED");
    }
}

group! {
    /// Memory, descendants included.
    Memory in memory from "memory_source" {
        /// From procfs it is the sum of the processes' resident sets.
        USAGE usage: Bytes = Gauge("memory_bytes", "Memory charged, with cache and the kernel's.")
            .metric("cgwarden_memory_usage_bytes")
            .stat(50, "MEMORY");
        /// That is how cAdvisor defines it.
        WORKING_SET working_set: Option<Bytes> =
            Gauge("working_set_bytes", "Usage less inactive file pages.")
            .metric("cgwarden_memory_working_set_bytes")
            .stat(70, "WORKING SET");
        PEAK peak: Option<Bytes> = Gauge("memory_peak_bytes", "The highest usage since it was made.")
            .metric("cgwarden_memory_peak_bytes")
            .stat(90, "PEAK").history(40, "PEAK");
        WINDOW_PEAK window_peak: Option<Bytes> =
            Gauge("memory_window_peak_bytes", "The highest usage in the peak window.")
            .metric("cgwarden_memory_window_peak_bytes")
            .stat(80, "RECENT PEAK");
        /// An ancestor's may be tighter.
        LIMIT limit: Option<Limit<Bytes>> =
            Gauge("memory_limit_bytes", "Its own memory limit, if it has one.")
            .metric("cgwarden_memory_limit_bytes")
            .stat(60, "LIMIT").history(50, "LIMIT");
        /// Its metric is counted apart, since that outlives the cgroup.
        OOM_KILLS oom_kills: Option<u64> = Counter("oom_kills", "Processes killed by the OOM killer.")
            .stat(100, "OOM").history(60, "OOM");
    }
}

group! {
    /// How CPU time divides between user and kernel mode. The kernel samples this at its ticks.
    CpuSplit in cpu_split from "cpu_split_source" {
        USER user: Nanos = Counter("cpu_user_ns", "Time in user mode.");
        SYSTEM system: Nanos = Counter("cpu_system_ns", "Time in the kernel.");
    }
}

group! {
    /// What memory is used for.
    MemorySplit in memory_split from "memory_split_source" {
        ANON anon: Bytes = Gauge("memory_anon_bytes", "Heaps and stacks.")
            .metric("cgwarden_memory_anon_bytes");
        FILE file: Bytes = Gauge("memory_file_bytes", "Page cache, shared memory included.");
        SHMEM shmem: Bytes =
            Gauge("memory_shmem_bytes", "tmpfs and shared memory, which cannot be dropped.");
        SWAP swap: Option<Bytes> =
            Gauge("memory_swap_bytes", "What is swapped out, if the kernel accounts for that.")
            .metric("cgwarden_memory_swap_bytes");
        KERNEL kernel: Option<Bytes> =
            Gauge("memory_kernel_bytes", "The kernel's objects, stacks and page tables.")
            .metric("cgwarden_memory_kernel_bytes");
        /// cgroup v1 does not charge these.
        SOCKET socket: Option<Bytes> = Gauge("memory_socket_bytes", "Socket buffers.")
            .metric("cgwarden_memory_socket_bytes");
        MAPPED mapped: Option<Bytes> =
            Gauge("memory_mapped_bytes", "Page cache that is mapped, at the least.");
        RECLAIMABLE reclaimable: Option<Bytes> =
            Gauge("memory_reclaimable_bytes", "What the kernel can probably drop without swap.");
        UNRECLAIMABLE unreclaimable: Option<Bytes> =
            Gauge("memory_unreclaimable_bytes", "The rest of the usage at that time.");
        REFAULTED refaulted: Option<Bytes> =
            Counter("memory_refaulted_bytes", "Page cache that was dropped and read again.")
            .metric("cgwarden_memory_refaulted_bytes_total");
    }
}

group! {
    /// The memory that it must keep to run without stalling, as of the last split.
    Need in need from "memory_need_source" {
        NOW now: Bytes = Gauge("memory_need_bytes", "Unreclaimable memory, swap and hot cache.")
            .metric("cgwarden_memory_need_bytes")
            .stat(65, "NEED");
        HOT hot: Bytes = Gauge("memory_hot_cache_bytes", "Cache that it has had to read back.")
            .metric("cgwarden_memory_hot_cache_bytes");
        PEAK peak: Bytes = Gauge("memory_need_peak_bytes", "The highest need that was seen.")
            .metric("cgwarden_memory_need_peak_bytes")
            .history(45, "PEAK NEED");
        PEAK_ERROR peak_error: Bytes =
            Gauge("memory_need_peak_error_bytes", "How much higher that may have been.");
        AGE age: Nanos = Gauge("memory_split_age_ns", "The time since the split last changed.");
    }
}

group! {
    /// For how long tasks have waited for a resource: `some` of them, or all at once (`full`).
    Pressure in pressure from "pressure_source" {
        CPU_SOME cpu_some: Nanos =
            Counter("cpu_pressure_some_ns", "Time when some task waited for a CPU.")
            .metric("cgwarden_cpu_waiting_seconds_total");
        /// Linux 5.10 does not count this.
        CPU_FULL cpu_full: Option<Nanos> =
            Counter("cpu_pressure_full_ns", "Time when all tasks waited for a CPU.");
        MEMORY_SOME memory_some: Nanos =
            Counter("memory_pressure_some_ns", "Time when some task lacked memory.")
            .metric("cgwarden_memory_waiting_seconds_total");
        MEMORY_FULL memory_full: Nanos =
            Counter("memory_pressure_full_ns", "Time when all tasks lacked memory.")
            .metric("cgwarden_memory_stalled_seconds_total");
        IO_SOME io_some: Option<Nanos> =
            Counter("io_pressure_some_ns", "Time when some task waited for a disk.")
            .metric("cgwarden_io_waiting_seconds_total");
        IO_FULL io_full: Option<Nanos> =
            Counter("io_pressure_full_ns", "Time when all tasks waited for a disk.");
    }
}

group! {
    /// How often the cgroup itself, and no descendant, has met a bound and had to reclaim.
    MemoryEvents in memory_events from "memory_events_source" {
        MAX max: u64 = Counter("memory_max_events", "Times that it has reached its limit.");
        /// cgroup v1 has no such bound.
        HIGH high: Option<u64> = Counter("memory_high_events", "Times that it has passed memory.high.");
    }
}

group! {
    /// Block I/O on all disks, descendants included.
    Io in io from "io_source" {
        READ read: Bytes = Counter("io_read_bytes", "What was read from disks.")
            .metric("cgwarden_io_read_bytes_total");
        WRITTEN written: Bytes = Counter("io_written_bytes", "What was written to disks.")
            .metric("cgwarden_io_written_bytes_total");
    }
}

group! {
    /// Sums over processes.
    ProcessTotals in processes from "processes_source" {
        COUNT count: u64 = Gauge("processes", "How many processes there are.")
            .stat(110, "PROCS");
        RSS rss: Bytes = Gauge("rss_bytes", "Their resident sets, each with all that it shares.")
            .stat(120, "RSS");
        VIRTUAL virtual_size: Bytes = Gauge("virtual_bytes", "Their address spaces.")
            .stat(140, "VIRTUAL");
        PSS pss: Option<Bytes> = Gauge("pss_bytes", "Their proportional sets, which split what is shared.")
            .stat(130, "PSS");
    }
}

impl Cpu {
    /// A bare total.
    pub const fn new(usage: Nanos, source: Source) -> Self {
        Self { usage, seed: None, rate: None, arrivals: None, source }
    }
}

impl Memory {
    /// A bare figure.
    pub const fn new(usage: Bytes, source: Source) -> Self {
        let (working_set, peak, window_peak, limit, oom_kills) = (None, None, None, None, None);
        Self { usage, working_set, peak, window_peak, limit, oom_kills, source }
    }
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

#[cfg(test)]
mod tests {
    use super::super::Unit;
    use super::*;

    /// Every reading, as the first release wrote it.
    const RELEASED: &str = concat!(
        r#"{"cpu_usage_ns":1,"cpu_seed_ns":2,"cpu_millicores":3,"process_forks":4,"#,
        r#""process_moves":5,"cpu_source":"ebpf","cpu_limit_millicores":"max","cpu_periods":7,"#,
        r#""cpu_throttled_periods":8,"cpu_throttled_ns":9,"throttling_source":"ebpf","#,
        r#""memory_bytes":10,"working_set_bytes":11,"memory_peak_bytes":12,"#,
        r#""memory_window_peak_bytes":13,"memory_limit_bytes":14,"oom_kills":15,"#,
        r#""memory_source":"ebpf","cpu_user_ns":16,"cpu_system_ns":17,"#,
        r#""cpu_split_source":"cgroupfs","memory_anon_bytes":18,"memory_file_bytes":19,"#,
        r#""memory_shmem_bytes":20,"memory_swap_bytes":21,"memory_split_source":"cgroupfs","#,
        r#""cpu_pressure_some_ns":22,"cpu_pressure_full_ns":23,"memory_pressure_some_ns":24,"#,
        r#""memory_pressure_full_ns":25,"pressure_source":"cgroupfs","processes":26,"#,
        r#""rss_bytes":27,"virtual_bytes":28,"pss_bytes":29,"processes_source":"procfs"}"#,
    );

    #[test]
    fn released_json_is_read_and_written_as_it_was() {
        for json in [RELEASED, r#"{"memory_bytes":1,"memory_source":"procfs"}"#] {
            let readings: Readings = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&readings).unwrap(), json);
        }
        assert_eq!(serde_json::from_str::<Readings>(RELEASED).unwrap().count(), 29);
    }

    #[test]
    fn names_say_their_unit_and_kind() {
        for Field { name, unit, kind, metric, .. } in Field::all() {
            let (in_json, in_metric) = match unit {
                Unit::Count => ("", ""),
                Unit::Bytes => ("_bytes", "_bytes"),
                Unit::Nanos => ("_ns", "_seconds"),
                Unit::Millicores => ("_millicores", "_cores"),
            };
            assert!(name.ends_with(in_json), "{name}");
            let Some(metric) = metric else { continue };
            let stem = metric.strip_suffix("_total");
            assert_eq!(stem.is_some(), *kind == FieldKind::Counter, "{metric}");
            assert!(stem.unwrap_or(metric).ends_with(in_metric), "{metric}");
        }
    }

    #[test]
    fn the_columns_stand_as_released() {
        let assert_order = |of: fn(&Field) -> _, released: &str| {
            let mut columns = Field::columns(of).into_iter();
            for heading in released.split(',') {
                assert!(columns.any(|(text, _)| text == heading), "{heading} in {released}");
            }
        };
        assert_order(
            |it| it.stat,
            "CPU,LIMIT,CPU TIME,THROTTLED,MEMORY,LIMIT,WORKING SET,RECENT PEAK,PEAK,OOM,PROCS,RSS,\
             PSS,VIRTUAL",
        );
        assert_order(|it| it.history, "CPU TIME,LIMIT,THROTTLED,PEAK,LIMIT,OOM");
    }
}
