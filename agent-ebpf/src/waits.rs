//! The probe: for how long each cgroup's tasks wait for a CPU, and who holds it meanwhile.
//!
//! The kernel adds a wait to its task's `run_delay` just after this tracepoint, and the part before a
//! migration earlier. So the total is taken here as it is about to be, less what it was the last time.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray};
use aya_ebpf::programs::BtfTracePointContext;
use cgwarden_common::maps::{ABSENT, HookWork, Key, WaitKey};

use crate::address::Address;
use crate::events;
use crate::kernel::Cgroup;
use crate::settings::{layout, setting};

/// How many of a CPU's latest holders share the blame for a wait.
const HOLDERS: u64 = 16;

/// A shorter wait is put down to the task that ran last, which spares the search.
const SHORT_WAIT_NS: u64 = 100_000;

#[repr(C)]
struct Holder {
    key: Key,
    since_ns: u64,
}

#[repr(C)]
struct Cpu {
    session: u64,
    /// The latest holder is at this index, modulo their number.
    latest: u64,
    holders: [Holder; HOLDERS as usize],
}

#[repr(C)]
struct Seen {
    session: u64,
    run_delay_ns: u64,
}

/// The agent counts its attachments here. What is left of an earlier one is stale.
#[map]
static SESSION: Array<u64> = Array::with_max_entries(1, 0);

#[map]
static CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

/// By thread id. The agent sets the size of this and the next two.
#[map]
static TASKS: LruHashMap<u32, Seen> = LruHashMap::with_max_entries(1, 0);

/// Each cgroup's whole wait, with no holder. It is apart so that a crowd of pairs cannot fill it.
#[map]
static WAITS: HashMap<WaitKey, u64> = HashMap::with_max_entries(1, 0);

#[map]
static BLAME: HashMap<WaitKey, u64> = HashMap::with_max_entries(1, 0);

#[map]
static PROBE_WORK: PerCpuArray<HookWork> = PerCpuArray::with_max_entries(1, 0);

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(ctx: BtfTracePointContext) -> i32 {
    let began_ns = events::now_ns();
    switch_to(Address(ctx.arg(2)));
    if let Some(work) = PROBE_WORK.get_ptr_mut(0) {
        // SAFETY: the value is this CPU's own, and interrupts are off.
        let work = unsafe { &mut *work };
        work.runs += 1;
        work.timed_ns += events::now_ns().wrapping_sub(began_ns);
    }
    0
}

#[inline(always)]
fn this_cpu() -> Option<&'static mut Cpu> {
    // SAFETY: the value is this CPU's own, and interrupts are off.
    CPUS.get_ptr_mut(0).map(|cpu| unsafe { &mut *cpu })
}

#[inline(always)]
fn switch_to(task: Address) -> Option<()> {
    let (cpu, session) = (this_cpu()?, *SESSION.get(0)?);
    let queue = task.follow_typed(layout!(task_cfs_rq)).follow_typed(layout!(cfs_rq_rq));
    let now_ns: u64 = queue.read_typed(layout!(rq_clock));
    let thread: u32 = task.read_typed(layout!(task_pid));
    // The idle task holds nothing: a wait beside it is for a quota.
    let key = if thread == 0 { Key::NONE } else { cgroup_of(task) };
    if cpu.session != session {
        cpu.session = session;
        cpu.holders[(cpu.latest % HOLDERS) as usize] = Holder { key: Key::NONE, since_ns: 0 };
    }
    if thread != 0 {
        let queued_ns: u64 = task.read_typed(layout!(task_last_queued));
        let here_ns = if queued_ns == 0 { 0 } else { now_ns.saturating_sub(queued_ns) };
        let waited_ns = waited(task, thread, here_ns, session);
        add(&WAITS, WaitKey { waiter: key, holder: Key::NONE }, waited_ns);
        blame_holders(key.bits(), now_ns, here_ns);
    }
    if cpu.holders[(cpu.latest % HOLDERS) as usize].key != key {
        cpu.latest = cpu.latest.wrapping_add(1);
        cpu.holders[(cpu.latest % HOLDERS) as usize] = Holder { key, since_ns: now_ns };
    }
    Some(())
}

/// On cgroup2, where the pressure is counted too, if there is that.
#[inline(always)]
fn cgroup_of(task: Address) -> Key {
    let memberships = task.follow_typed(layout!(task_cgroups));
    if setting!(unified_slot) != ABSENT {
        let cgroup = Cgroup(memberships.follow_typed(layout!(css_set_dfl_cgrp)));
        return cgroup.typed_key(setting!(unified_slot));
    }
    let cpuacct = memberships.follow_typed(layout!(css_set_cpuacct));
    Cgroup(cpuacct.follow_typed(layout!(css_cgroup))).typed_key(setting!(cpuacct_slot))
}

/// The whole of the wait that ends now, of which `here_ns` was on this CPU.
#[inline(always)]
fn waited(task: Address, thread: u32, here_ns: u64, session: u64) -> u64 {
    let earlier_ns: u64 = task.read_typed(layout!(task_run_delay));
    let is_new = task.read_typed::<u64>(layout!(task_run_count)) == 0;
    let now = Seen { session, run_delay_ns: earlier_ns.wrapping_add(here_ns) };
    let before = match TASKS.get_ptr_mut(thread) {
        // SAFETY: the map is preallocated, and a task is switched to on one CPU at a time.
        Some(seen) => Some(unsafe { seen.replace(now) }),
        None => TASKS.insert(thread, now, BPF_ANY.into()).ok().and(None),
    };
    let counted_ns = match before {
        _ if is_new => 0,
        Some(seen) if seen.session == session => seen.run_delay_ns,
        _ => earlier_ns,
    };
    earlier_ns.saturating_sub(counted_ns).wrapping_add(here_ns)
}

/// Divides the wait that ends at `now_ns` among those who held this CPU. It is a global function, so
/// that the verifier checks its loop once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn blame_holders(waiter: u64, now_ns: u64, wait_ns: u64) -> u32 {
    let Some(cpu) = this_cpu() else { return 0 };
    let (began_ns, mut until_ns) = (now_ns.wrapping_sub(wait_ns), now_ns);
    for back in 0..HOLDERS {
        let holder = &cpu.holders[(cpu.latest.wrapping_sub(back) % HOLDERS) as usize];
        let is_last = holder.since_ns <= began_ns || wait_ns < SHORT_WAIT_NS;
        let since_ns = if is_last { began_ns } else { holder.since_ns };
        blame(waiter, holder.key.bits(), until_ns.saturating_sub(since_ns));
        if is_last {
            break;
        }
        until_ns = since_ns;
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn blame(waiter: u64, holder: u64, time_ns: u64) -> u32 {
    let (waiter, holder) = (Key::from_bits(waiter), Key::from_bits(holder));
    if holder != Key::NONE {
        add(&BLAME, WaitKey { waiter, holder }, time_ns);
    }
    0
}

#[inline(always)]
fn add(map: &HashMap<WaitKey, u64>, key: WaitKey, time_ns: u64) {
    if time_ns == 0 {
        return;
    }
    // Another CPU may insert it first, so only the look-up tells.
    let total = map.get_ptr_mut(key).or_else(|| {
        let _ = map.insert(key, 0, BPF_NOEXIST.into());
        map.get_ptr_mut(key)
    });
    if let Some(total) = total {
        // SAFETY: the map is preallocated, so its values are never freed.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(total, time_ns) };
    }
}
