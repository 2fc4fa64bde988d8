//! Facts about the machine, and its clocks.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use cgwarden_common::model::{Bytes, Limit, Millicores, Nanos};
use jiff::Timestamp;
use procfs::ProcResult;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::meminfo::Meminfo;

/// The kernel's release, such as `6.12.0-1-amd64`.
pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn boot_id() -> ProcResult<String> {
    procfs::sys::kernel::random::boot_id()
}

pub fn pages(count: u64) -> Bytes {
    Bytes(count.saturating_mul(rustix::param::page_size() as u64))
}

/// A transparent huge page spans what one page of page table entries maps.
pub fn huge_page(page_size: u64) -> u64 {
    page_size * (page_size / 8)
}

/// A page counter's limit. The kernel spells "none" as the most pages that fit in an `i64`.
pub fn memory_limit(amount: Bytes) -> Limit<Bytes> {
    if amount + pages(1) > Bytes(i64::MAX as u64) { Limit::Unlimited } else { Limit::At(amount) }
}

/// The length of `count` of the ticks in which procfs counts CPU time.
pub fn ticks(count: u64) -> Nanos {
    Nanos(count.saturating_mul(1_000_000_000 / rustix::param::clock_ticks_per_second().max(1)))
}

/// The time on the clock that the kernel programs use.
pub fn monotonic() -> Nanos {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().into()
}

/// For how long the machine has been suspended, which that clock leaves out.
pub fn suspended() -> Nanos {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    Nanos::from(uptime).saturating_sub(monotonic())
}

/// The CPU time of this process, to which that of the kernel programs is not charged.
pub fn own_cpu_time() -> Nanos {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default().into()
}

pub fn thread_cpu_time() -> Nanos {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default().into()
}

pub fn own_resident_set() -> Option<Bytes> {
    Some(pages(procfs::process::Process::myself().ok()?.statm().ok()?.resident))
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub wall: Timestamp,
    pub monotonic: Nanos,
}

impl Moment {
    pub fn now() -> Self {
        Self { wall: Timestamp::now(), monotonic: monotonic() }
    }

    /// What the wall clock, as it is set now, showed at an earlier moment.
    pub fn wall_at(self, earlier: Nanos) -> Timestamp {
        let ago = Duration::from(self.monotonic.saturating_sub(earlier));
        self.wall.checked_sub(ago).unwrap_or(self.wall)
    }
}

/// Whether `sched_stat_runtime` fires for real-time tasks. BTF cannot tell, so this goes by the
/// version. To be wrong about a backport costs only a flush at each pass.
pub fn traces_real_time() -> bool {
    procfs::KernelVersion::current().is_ok_and(|version| (version.major, version.minor) >= (5, 16))
}

/// Whether BPF maps count against `RLIMIT_MEMLOCK`. This serves only to explain a failure.
pub fn charges_maps_to_memlock() -> bool {
    procfs::KernelVersion::current().is_ok_and(|version| (version.major, version.minor) < (5, 11))
}

/// The CPUs that are online, whatever this process's own affinity or quota.
pub fn cpus() -> u64 {
    aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u64)
}

/// Whether one that is plugged in has been turned off, as with SMT.
pub fn has_offline_cpu() -> bool {
    let cpus = fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten();
    cpus.flat_map(|it| fs::read_to_string(it.path().join("online"))).any(|it| it.trim() == "0")
}

/// The CPUs that stop their tick while one task runs, as a list such as `2-7`.
pub fn tickless_cpus() -> Option<String> {
    let list = fs::read_to_string("/sys/devices/system/cpu/nohz_full").ok()?;
    list.starts_with(|c: char| c.is_ascii_digit()).then(|| list.trim().to_owned())
}

/// The name of the BPF scheduler, while one runs.
pub fn sched_ext() -> Option<String> {
    Some(fs::read_to_string("/sys/kernel/sched_ext/root/ops").ok()?.trim().to_owned())
}

pub fn cpu_capacity() -> Millicores {
    Millicores(1_000 * cpus())
}

pub fn memory_capacity() -> Bytes {
    let info = rustix::system::sysinfo();
    let all = Bytes(info.totalram.saturating_mul(info.mem_unit.into()));
    Meminfo::read().map_or(all, |it| it.total)
}

/// The most that the kernel charges to a cgroup at a time. `MEMCG_CHARGE_BATCH` is 64 pages since
/// Linux 6.1, and was 32 before.
pub fn charge_batch() -> Bytes {
    pages(64)
}

/// The most that it can have charged to one and not used: a batch for each CPU.
pub fn charged_ahead() -> Bytes {
    static AHEAD: LazyLock<Bytes> = LazyLock::new(|| Bytes(charge_batch().0 * cpus()));
    *AHEAD
}

/// Raises this process's limit on open files as far as it may.
pub fn allow_many_files() -> rustix::io::Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
}
