//! The bytes that cross between the kernel programs and the agent. The two are built and shipped
//! together, so only what [`PINNED_FORMAT`] covers is a stable interface.

/// Declares structs that both sides may read as plain bytes. Deriving `Pod` proves that they have
/// no padding, which the verifier would refuse to copy out of the kernel.
macro_rules! plain {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "user", derive(bytemuck::Pod, bytemuck::Zeroable))]
        $item
    )*};
}

/// The most hierarchies accounted at once: cgroup2, and v1's `cpuacct`, `memory` and `cpu`.
pub const MAX_HIERARCHIES: usize = 4;

/// The deepest that a cgroup may lie and be listed. The programs climb no further than this.
pub const MAX_DEPTH: u32 = 32;

/// The most cgroups that one run of the sweep visits. It runs with preemption off.
pub const SWEEP_CHUNK: u32 = 512;

/// The version of [`Account`], [`Ending`], [`Victim`] and [`loss`], which one daemon leaves pinned for
/// the next. A release that changes one of them must go on reading the older.
pub const PINNED_FORMAT: u32 = 2;

/// How many removed cgroups can wait for their records to be stored.
pub const MAX_ENDINGS: u32 = 4096;

/// How many OOM kills can.
pub const MAX_KILLS: u32 = 256;

/// The room for a cgroup's name, which is `NAME_MAX` and a terminator.
pub const NAME_BYTES: usize = 256;

/// How many statistics a [`Split`] has.
pub const SPLIT_ITEMS: usize = 4;

/// The change in a memcg's anonymous, file, shmem and swapped pages, as wrapping sums.
pub type Split = [u64; SPLIT_ITEMS];

/// Stands in [`Layout`] and [`Settings`] for what this kernel or host lacks. The programs test for
/// it, and the verifier removes the branch that is not taken.
pub const ABSENT: u32 = u32::MAX;

plain! {
    /// Names a cgroup. Each hierarchy numbers its own, so the top byte says which one it is in.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct Key(u64);

    /// Where the running kernel keeps what the programs read, in bytes from the start of the
    /// struct that each name begins with. The agent fills it in from BTF.
    #[expect(missing_docs, reason = "each field is named after the member that it locates")]
    pub struct Layout {
        pub task_cgroups: u32,
        pub task_tgid: u32,
        pub task_pid: u32,
        pub task_comm: u32,
        /// [`ABSENT`] where the kernel lacks any of what the probe needs.
        pub task_run_delay: u32,
        pub task_run_count: u32,
        pub task_last_queued: u32,
        pub task_cfs_rq: u32,
        pub cfs_rq_rq: u32,
        pub rq_clock: u32,
        pub css_set_dfl_cgrp: u32,
        pub css_set_cpuacct: u32,
        pub css_set_memory: u32,
        pub css_set_cpu: u32,
        pub css_cgroup: u32,
        pub css_parent: u32,
        pub css_flags: u32,
        pub css_sibling: u32,
        pub css_children: u32,
        pub cgroup_kn: u32,
        pub cgroup_root: u32,
        pub cgroup_memory: u32,
        pub cgroup_cpu: u32,
        pub cgroup_cpuacct: u32,
        /// The CPU time that has been flushed into it, or [`ABSENT`] with all that the totals need.
        pub cgroup_time: u32,
        /// The part of that which its parent has.
        pub cgroup_time_passed_on: u32,
        /// Its per-CPU statistics.
        pub cgroup_rstat: u32,
        pub rstat_time: u32,
        pub rstat_time_flushed: u32,
        pub cpuacct_usage: u32,
        /// Where a CPU's system time lies, on kernels that keep it apart.
        pub cpuacct_system_time: u32,
        pub array_pptrs: u32,
        pub root_hierarchy_id: u32,
        pub root_cgrp: u32,
        pub kernfs_id: u32,
        pub kernfs_name: u32,
        pub memcg_usage: u32,
        pub memcg_watermark: u32,
        pub memcg_max: u32,
        pub memcg_oom_kills: u32,
        pub memcg_local_ooms: u32,
        pub memcg_local_oom_kills: u32,
        /// [`ABSENT`] where the statistics are embedded in the memcg, not pointed to.
        pub memcg_vmstats: u32,
        pub vmstats_inactive_file: u32,
        /// Its own statistics on each CPU. [`ABSENT`] where the kernel has no flush for them.
        pub memcg_cpu_vmstats: u32,
        pub cpu_vmstats_pages: u32,
        pub cpu_vmstats_pages_flushed: u32,
        pub task_group_quota: u32,
        pub task_group_period: u32,
        pub task_group_nr_periods: u32,
        pub task_group_nr_throttled: u32,
        pub task_group_throttled_time: u32,
        /// The value of the `CSS_ONLINE` flag.
        pub css_online: u32,
        /// The value of the `CSS_RELEASED` flag.
        pub css_released: u32,
        /// Which argument of `mm_vmscan_memcg_reclaim_begin` is the memcg.
        pub reclaim_memcg_argument: u32,
        /// Which argument of `mark_victim` is the task. Older kernels pass only its pid.
        pub victim_task_argument: u32,
        /// The kernel's number for each statistic in a [`Split`].
        pub split_items: [u32; SPLIT_ITEMS],
    }

    /// Which hierarchies to account. A *slot* is an index into `hierarchy_ids`.
    pub struct Settings {
        /// The kernel's id of the hierarchy in each slot.
        pub hierarchy_ids: [u32; MAX_HIERARCHIES],
        /// The slot of cgroup2.
        pub unified_slot: u32,
        /// The slot of v1's `cpuacct`.
        pub cpuacct_slot: u32,
        /// The slot of the hierarchy that has the memory controller.
        pub memory_slot: u32,
        /// The slot of the hierarchy that has the `cpu` controller.
        pub cpu_slot: u32,
        /// How many CPUs are possible.
        pub cpus: u32,
    }

    /// How many processes have joined a cgroup, by way of joining.
    #[derive(Default)]
    pub struct Arrivals {
        /// Those born in it.
        pub forks: u64,
        /// Those moved into it.
        pub moves: u64,
    }

    /// What the programs remember about a cgroup.
    pub struct Account {
        /// Tells the agent whose time this is when the events that would have were lost.
        pub parent: Key,
        /// When the cgroup was made, or zero if the account is younger than it.
        pub born_ns: u64,
        /// The processes that have joined it.
        pub arrivals: Arrivals,
        /// The most memory seen since the last sweep.
        pub peak_pages: u64,
        /// When reclaim was last reported.
        pub reclaim_reported_ns: u64,
        /// The OOM kills in this very cgroup that have been reported or predate the account.
        pub oom_kills_reported: u64,
        /// Where the cgroup is, for a sweep that starts at it.
        pub address: u64,
    }

    /// What the CPU hook or the probe has done on one CPU.
    #[derive(Default)]
    pub struct HookWork {
        /// How often it has run.
        pub runs: u64,
        /// The time that the hook has spent on samples of memory, or the probe on all its work.
        pub timed_ns: u64,
    }

    /// One look at a cgroup.
    pub struct Reading {
        /// The cgroup.
        pub key: Key,
        /// Its parent, or itself at the root.
        pub parent: Key,
        /// Which parts are filled in: see [`has`].
        pub flags: u64,
        /// As in the [`Account`].
        pub born_ns: u64,
        /// As in the [`Account`].
        pub arrivals: Arrivals,
        /// The kernel's own total of CPU time, which may be behind, or zero if it was not read.
        pub total_ns: u64,
        /// The memcg's page counter.
        pub usage_pages: u64,
        /// The counter's highest value ever.
        pub watermark_pages: u64,
        /// The highest value that was sampled since the last sweep.
        pub peak_pages: u64,
        /// The memory limit.
        pub max_pages: u64,
        /// As of the kernel's last flush of its statistics, so possibly negative.
        pub inactive_file_pages: i64,
        /// Processes killed by the OOM killer.
        pub oom_kills: u64,
        /// CPU time allowed in each period; `u64::MAX` for no limit.
        pub quota_ns: u64,
        /// The length of a period.
        pub period_ns: u64,
        /// Time spent throttled.
        pub throttled_ns: u64,
        /// Periods in which the cgroup ran.
        pub periods: u32,
        /// Periods in which it was throttled.
        pub throttled_periods: u32,
    }

    /// A [`Reading`] that also introduces its cgroup.
    pub struct Introduction {
        /// The reading.
        pub reading: Reading,
        /// The last segment of the cgroup's path, terminated by NUL.
        pub name: [u8; NAME_BYTES],
    }

    /// A removed cgroup, which is kept until its record has been stored.
    pub struct Ending {
        /// When it was removed.
        pub at_ns: u64,
        /// Where its CPU time is counted, unless that has been freed.
        pub css: u64,
        /// Its last reading. The total goes on rising while its last tasks end.
        pub last: Introduction,
    }

    /// Opens every record in the event ring.
    pub struct Header {
        /// One of [`event`], which says what follows.
        pub kind: u64,
        /// The time on `CLOCK_MONOTONIC`.
        pub at_ns: u64,
    }

    /// The start of reclaim in a memcg.
    pub struct Reclaim {
        /// The cgroup that memory is reclaimed from.
        pub key: Key,
        /// Its usage at that moment.
        pub usage_pages: u64,
    }

    /// When to wake the agent about a memcg.
    pub struct Watch {
        /// The usage from which on.
        pub threshold_pages: u64,
        /// The time before which not.
        pub quiet_until_ns: u64,
    }

    /// A memcg has passed its threshold.
    pub struct Alarm {
        /// The cgroup.
        pub key: Key,
        /// When that was seen, on `CLOCK_MONOTONIC`.
        pub at_ns: u64,
    }

    /// The OOM killer's choice.
    pub struct Victim {
        /// The memory cgroup that the victim was in.
        pub key: Key,
        /// The cgroup whose limit was hit, or [`Key::NONE`] when the whole node ran out.
        pub limiting: Key,
        /// That limit.
        pub limit_pages: u64,
        /// The victim's process id.
        pub pid: u64,
        /// Its name, terminated by NUL.
        pub comm: [u8; 16],
        /// The memory cgroup of the process that asked for the page.
        pub trigger: Key,
        /// That process's id.
        pub trigger_pid: u64,
        /// Its name, terminated by NUL.
        pub trigger_comm: [u8; 16],
        /// The usage of the cgroup whose limit was hit, or else of the victim's.
        pub usage_pages: u64,
        /// Of that, the inactive and active anonymous pages, the same of files, and the unevictable.
        pub list_pages: [i64; 5],
    }

    /// Who waited for a CPU, and who held it.
    pub struct WaitKey {
        /// The cgroup of the task that waited.
        pub waiter: Key,
        /// That of the task that ran, or [`Key::NONE`] for the whole of the wait.
        pub holder: Key,
    }
}

/// The bits of [`Reading::flags`].
pub mod has {
    /// The cgroup has an [`Account`](super::Account), so its CPU time is counted as its own.
    pub const ACCOUNT: u64 = 1 << 0;
    /// It has the memory controller.
    pub const MEMORY: u64 = 1 << 1;
    /// It has the `cpu` controller, and the kernel has bandwidth control.
    pub const BANDWIDTH: u64 = 1 << 2;
    /// It has had a quota, so its period and its throttling were read too.
    pub const THROTTLING: u64 = 1 << 3;
}

/// The values of [`Header::kind`].
pub mod event {
    /// A cgroup was made. An [`Introduction`](super::Introduction) follows.
    pub const CREATED: u64 = 1;
    /// A cgroup was removed. An [`Introduction`](super::Introduction) has its last reading.
    pub const REMOVED: u64 = 2;
    /// A v1 cgroup was renamed. An [`Introduction`](super::Introduction) follows.
    pub const RENAMED: u64 = 3;
    /// A [`Reclaim`](super::Reclaim) follows.
    pub const RECLAIM: u64 = 4;
    /// A [`Victim`](super::Victim) follows.
    pub const VICTIM: u64 = 5;
}

/// Indices into the `LOSSES` map.
pub mod loss {
    /// Events that found the ring full.
    pub const EVENTS: u32 = 0;
    /// New cgroups that found the maps full.
    pub const ACCOUNTS: u32 = 1;
    /// New cgroups whose parent had no account. Before the first sweep, none has.
    pub const ORPHANS: u32 = 2;
    /// Removals and OOM kills for which there was no room to keep them.
    pub const UNKEPT: u32 = 3;
    /// How many counters there are.
    pub const KINDS: u32 = 4;
}

/// The results of a run of the sweep, and its flags. Its arguments are the slot, the flags, the key of the
/// top or [`Key::NONE`] for the root, and the most steps to take.
pub mod sweep {
    /// Start at the top, not where the last run stopped.
    pub const RESTART: u64 = 1 << 0;
    /// Write [`Introduction`](super::Introduction)s, not bare readings.
    pub const NAMES: u64 = 1 << 1;
    /// Read v1's totals of CPU time too, which takes a read for each CPU.
    pub const V1_TOTALS: u64 = 1 << 2;

    /// All has been visited.
    pub const DONE: u32 = 0;
    /// There is more to visit.
    pub const MORE: u32 = 1;
    /// The cgroup at which the last run stopped has gone.
    pub const LOST: u32 = 2;
}

impl Key {
    /// No cgroup: the kernel's ids start at 1.
    pub const NONE: Self = Self(0);

    const ID_BITS: u32 = 56;

    /// The cgroup with this id in the hierarchy of this slot.
    pub const fn new(slot: u32, id: u64) -> Self {
        Self(((slot as u64) << Self::ID_BITS) | id)
    }

    /// The key with these bits.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// Its bits.
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// The slot of its hierarchy.
    pub const fn slot(self) -> usize {
        (self.0 >> Self::ID_BITS) as usize
    }

    /// Its id, which is also the inode number of its directory.
    pub const fn id(self) -> u64 {
        self.0 & ((1 << Self::ID_BITS) - 1)
    }
}
