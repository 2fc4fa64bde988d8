//! The hot path: `sched_stat_runtime` fires with the very nanoseconds that the kernel adds to a
//! cgroup's own total, so the two agree exactly.
//!
//! It often fires on another CPU than the task's, so everything is found from the argument, never
//! from the current task. Interrupts are off, so a per-CPU counter needs no atomics.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::BtfTracePointContext;
use cgwarden_common::maps::{ABSENT, HookWork, Key, MAX_DEPTH};

use crate::account::CPU_TIME;
use crate::address::Address;
use crate::kernel::{Cgroup, Task};
use crate::settings::{layout, setting};
use crate::{events, watch};

/// Memory is sampled whenever a counter passes a multiple of 2^18 ns, about a quarter of a
/// millisecond. Little can be allocated in less, and a storm of context switches costs nothing more.
const SAMPLE_SHIFT: u32 = 18;

/// From this the agent tells what the hook costs.
#[map]
static HOOK_WORK: PerCpuArray<HookWork> = PerCpuArray::with_max_entries(1, 0);

#[btf_tracepoint(function = "sched_stat_runtime")]
pub fn sched_stat_runtime(ctx: BtfTracePointContext) -> i32 {
    let task = Task(Address(ctx.arg(0)));
    let delta_ns: u64 = ctx.arg(1);
    let memberships = task.0.follow_typed(layout!(task_cgroups));

    let mut sample_due = false;
    let slot = setting!(unified_slot);
    if slot != ABSENT {
        sample_due |= charge(memberships.follow_typed(layout!(css_set_dfl_cgrp)), slot, delta_ns);
    }
    let slot = setting!(cpuacct_slot);
    if slot != ABSENT {
        let cpuacct = memberships.follow_typed(layout!(css_set_cpuacct));
        sample_due |= charge(cpuacct.follow_typed(layout!(css_cgroup)), slot, delta_ns);
    }
    let Some(work) = HOOK_WORK.get_ptr_mut(0) else { return 0 };
    // SAFETY: the value is this CPU's own, and this program cannot interrupt itself.
    let work = unsafe { &mut *work };
    work.runs += 1;
    if sample_due && setting!(memory_slot) != ABSENT {
        let began_ns = events::now_ns();
        watch::sample(task.memcg());
        work.timed_ns += events::now_ns().wrapping_sub(began_ns);
    }
    0
}

/// Adds to the cgroup's counter, and says whether a sample of memory is due.
#[inline(always)]
fn charge(cgroup: Address, slot: u32, delta_ns: u64) -> bool {
    let cgroup = Cgroup(cgroup);
    add(cgroup.typed_key(slot), delta_ns).unwrap_or_else(|| charge_ancestor(cgroup, slot, delta_ns))
}

#[inline(always)]
fn add(key: Key, delta_ns: u64) -> Option<bool> {
    // SAFETY: the value is this CPU's own, and this program cannot interrupt itself.
    let total = unsafe { &mut *CPU_TIME.get_ptr_mut(key)? };
    let before = *total;
    *total = before.wrapping_add(delta_ns);
    Some((before ^ *total) >> SAMPLE_SHIFT != 0)
}

/// Time without an account goes to the nearest ancestor that has one, so that the totals above a
/// cgroup stay right when the maps are full.
#[inline(never)]
fn charge_ancestor(mut cgroup: Cgroup, slot: u32, delta_ns: u64) -> bool {
    for _ in 0..MAX_DEPTH {
        let Some(parent) = cgroup.parent() else { break };
        if let Some(sample_due) = add(parent.key(slot), delta_ns) {
            return sample_due;
        }
        cgroup = parent;
    }
    false
}
