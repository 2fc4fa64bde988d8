//! What is recorded of a cgroup.
//!
//! A column's place and its precision are part of the stored format. New ones go at the end.

use cgwarden_common::model::{
    Bandwidth, Cpu, Field, Io, Memory, MemoryEvents, MemorySplit, Pressure, Unit,
};

/// How the values of neighbouring spans become that of both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// It is what a counter has gained.
    Sum,
    Max,
    Mean,
    Last,
}

/// When a column is brought up to date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Pass,
    Turn,
}

pub struct Spec {
    pub name: &'static str,
    pub unit: Unit,
    /// The least difference that is kept.
    pub precision: u64,
    pub merge: Merge,
    pub pace: Pace,
    /// The reading that it follows. The track works the others out.
    pub field: Option<Field>,
}

const COUNT: (Unit, u64) = (Unit::Count, 1);
const RATE: (Unit, u64) = (Unit::Millicores, 1);
const KIB: (Unit, u64) = (Unit::Bytes, 1 << 10);
const MICROS: (Unit, u64) = (Unit::Nanos, 1_000);
const MILLIS: (Unit, u64) = (Unit::Nanos, 1_000_000);

macro_rules! columns {
    ($($column:ident: $name:literal, $scale:ident, $merge:ident, $pace:ident, $field:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Column {
            $($column,)*
        }

        impl Column {
            pub const ALL: &[Self] = &[$(Self::$column),*];
        }

        static SPECS: &[Spec] = &[$(Spec {
            name: $name,
            unit: $scale.0,
            precision: $scale.1,
            merge: Merge::$merge,
            pace: Pace::$pace,
            field: $field,
        }),*];
    };
}

columns! {
    CpuTime: "cpu_usage_ns", MICROS, Sum, Pass, Some(Cpu::USAGE);
    CpuTotal: "cpu_total_ns", MICROS, Last, Pass, Some(Cpu::USAGE);
    CpuPeak: "cpu_peak_millicores", RATE, Max, Pass, Some(Cpu::RATE);
    Memory: "memory_bytes", KIB, Max, Pass, None;
    MemoryMean: "memory_mean_bytes", KIB, Mean, Pass, Some(Memory::USAGE);
    WorkingSet: "working_set_bytes", KIB, Max, Pass, Some(Memory::WORKING_SET);
    Periods: "cpu_periods", COUNT, Sum, Pass, Some(Bandwidth::PERIODS);
    ThrottledPeriods: "cpu_throttled_periods", COUNT, Sum, Pass, Some(Bandwidth::THROTTLED_PERIODS);
    Throttled: "cpu_throttled_ns", MILLIS, Sum, Pass, Some(Bandwidth::THROTTLED);
    Need: "memory_need_bytes", KIB, Max, Pass, None;
    CpuLimit: "cpu_limit_millicores", RATE, Last, Pass, Some(Bandwidth::LIMIT);
    CpuRequest: "cpu_request_millicores", RATE, Last, Pass, None;
    MemoryLimit: "memory_limit_bytes", KIB, Last, Pass, Some(Memory::LIMIT);
    MemoryRequest: "memory_request_bytes", KIB, Last, Pass, None;
    Brake: "memory_brake_bytes", KIB, Max, Pass, None;
    OomKills: "oom_kills", COUNT, Sum, Pass, Some(Memory::OOM_KILLS);
    Anon: "memory_anon_bytes", KIB, Last, Pass, Some(MemorySplit::ANON);
    Cache: "memory_reclaimable_bytes", KIB, Last, Pass, Some(MemorySplit::RECLAIMABLE);
    Shmem: "memory_shmem_bytes", KIB, Last, Pass, Some(MemorySplit::SHMEM);
    Kernel: "memory_kernel_bytes", KIB, Last, Pass, Some(MemorySplit::KERNEL);
    Swap: "memory_swap_bytes", KIB, Max, Pass, Some(MemorySplit::SWAP);
    Refaulted: "memory_refaulted_bytes", KIB, Sum, Turn, Some(MemorySplit::REFAULTED);
    MaxEvents: "memory_max_events", COUNT, Sum, Turn, Some(MemoryEvents::MAX);
    HighEvents: "memory_high_events", COUNT, Sum, Turn, Some(MemoryEvents::HIGH);
    CpuWait: "cpu_pressure_some_ns", MILLIS, Sum, Turn, Some(Pressure::CPU_SOME);
    MemoryWait: "memory_pressure_some_ns", MILLIS, Sum, Turn, Some(Pressure::MEMORY_SOME);
    MemoryStall: "memory_pressure_full_ns", MILLIS, Sum, Turn, Some(Pressure::MEMORY_FULL);
    IoWait: "io_pressure_some_ns", MILLIS, Sum, Turn, Some(Pressure::IO_SOME);
    IoStall: "io_pressure_full_ns", MILLIS, Sum, Turn, Some(Pressure::IO_FULL);
    IoRead: "io_read_bytes", KIB, Sum, Turn, Some(Io::READ);
    IoWritten: "io_written_bytes", KIB, Sum, Turn, Some(Io::WRITTEN);
    RunQueue: "cpu_run_queue_ns", MICROS, Sum, Turn, None;
    CpuWaitPeak: "cpu_pressure_peak_percent", COUNT, Max, Turn, None;
    MemoryWaitPeak: "memory_pressure_peak_percent", COUNT, Max, Turn, None;
    IoWaitPeak: "io_pressure_peak_percent", COUNT, Max, Turn, None;
    Mapped: "memory_mapped_bytes", KIB, Max, Pass, Some(MemorySplit::MAPPED);
}

impl Column {
    pub const COUNT: usize = Self::ALL.len();

    /// Each kind of pressure, with the column that has its worst turn.
    pub const PRESSURES: [(Self, Self); 3] = [
        (Self::CpuWait, Self::CpuWaitPeak),
        (Self::MemoryWait, Self::MemoryWaitPeak),
        (Self::IoWait, Self::IoWaitPeak),
    ];

    pub fn spec(self) -> &'static Spec {
        &SPECS[self as usize]
    }

    pub fn specs() -> impl Iterator<Item = (Self, &'static Spec)> {
        Self::ALL.iter().copied().zip(SPECS)
    }

    pub(super) fn bit(self) -> u64 {
        1 << self as u32
    }
}
