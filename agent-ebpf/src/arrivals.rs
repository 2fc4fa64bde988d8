//! Counts the processes that join each cgroup. One that comes and goes between two scans of `/proc`
//! leaves no trace there, so only this can tell whether procfs saw all of a cgroup's CPU time.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cgwarden_common::maps::ABSENT;

use crate::account;
use crate::address::Address;
use crate::kernel::{Cgroup, Task};
use crate::settings::{layout, setting};

#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn sched_process_fork(ctx: RawTracePointContext) -> i32 {
    let child = Task(Address(ctx.arg(1)));
    let is_thread =
        child.0.read::<u32>(layout!(task_pid)) != child.0.read::<u32>(layout!(task_tgid));
    if !is_thread {
        count_fork(child, setting!(unified_slot));
        count_fork(child, setting!(cpuacct_slot));
    }
    0
}

#[inline(always)]
fn count_fork(child: Task, slot: u32) {
    if slot != ABSENT
        && let Some(account) = account::find(child.cgroup(slot).key(slot))
    {
        increment(&mut account.arrivals.forks);
    }
}

#[raw_tracepoint(tracepoint = "cgroup_attach_task")]
pub fn cgroup_attach_task(ctx: RawTracePointContext) -> i32 {
    let destination = Cgroup(Address(ctx.arg(0)));
    if let Some(account) = destination.slot().and_then(|slot| account::find(destination.key(slot)))
    {
        increment(&mut account.arrivals.moves);
    }
    0
}

#[inline(always)]
fn increment(counter: &mut u64) {
    // SAFETY: it is a reference. The result must go unused: older kernels cannot fetch it.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
}
