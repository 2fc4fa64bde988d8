//! OOM kills: who died, and whose limit was hit.

use aya_ebpf::bindings::BPF_ANY;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use cgwarden_common::maps::{ABSENT, Key, MAX_DEPTH, MAX_KILLS, Victim, event, loss};

use crate::address::Address;
use crate::kernel::{Memcg, Task};
use crate::per_cpu::sum_over_cpus;
use crate::settings::layout;
use crate::{account, events};

const SIGKILL: i32 = 9;

/// By their time, until the agent has stored them.
#[map]
static KILLS: HashMap<u64, Victim> = HashMap::with_max_entries(MAX_KILLS, 0);

/// The task that this CPU last sent SIGKILL to.
#[map]
static LAST_KILLED: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// Attached only where `mark_victim` passes a bare pid. The OOM killer signals and then marks its
/// victim under one spinlock, so both tracepoints fire on the same CPU.
#[raw_tracepoint(tracepoint = "signal_generate")]
pub fn signal_generate(ctx: RawTracePointContext) -> i32 {
    if ctx.arg::<i32>(0) == SIGKILL
        && let Some(last) = LAST_KILLED.get_ptr_mut(0)
    {
        // SAFETY: the value is this CPU's own.
        unsafe { *last = ctx.arg(2) };
    }
    0
}

#[raw_tracepoint(tracepoint = "mark_victim")]
pub fn mark_victim(ctx: RawTracePointContext) -> i32 {
    let Some(task) = victim(ctx.arg(0)) else { return 0 };
    let memcg = task.memcg();
    let key = memcg.key();
    if !is_new_kill(key, memcg.local_oom_kills()) {
        return 0;
    }
    let pid: u32 = task.0.read(layout!(task_tgid));
    let limiting = exhausted(memcg);
    // The OOM killer runs in the task that asked for the page.
    let (trigger, full) = (Task::current(), limiting.unwrap_or(memcg));
    let victim = Victim {
        trigger: trigger.memcg().key(),
        trigger_pid: trigger.0.read::<u32>(layout!(task_tgid)).into(),
        trigger_comm: trigger.0.read(layout!(task_comm)),
        usage_pages: full.usage_pages(),
        list_pages: lists(full, memcg, trigger.memcg()),
        key,
        limiting: limiting.map_or(Key::NONE, Memcg::key),
        limit_pages: limiting.map_or(0, Memcg::max_pages),
        pid: pid.into(),
        comm: task.0.read(layout!(task_comm)),
    };
    if KILLS.insert(events::now_ns(), victim, BPF_ANY.into()).is_err() {
        events::count(loss::UNKEPT);
    }
    let sent = events::send(event::VICTIM, |event| *event = victim);
    if !sent {
        warn!(
            &ctx,
            "the event ring is full: the OOM kill of pid {} is counted but not described", pid
        );
    }
    0
}

#[inline(always)]
fn victim(argument: u64) -> Option<Task> {
    if layout!(victim_task_argument) == 0 {
        return Some(Task(Address(argument)));
    }
    let task = Task(Address(*LAST_KILLED.get(0)?));
    (task.0.read::<u32>(layout!(task_pid)) == argument as u32).then_some(task)
}

/// The OOM killer flushes the statistics of the `full` memcg only if they are marked as changed, and a
/// descendant that is marked already passes no more marks up. So a burst may be missing from them.
#[inline(always)]
fn lists(full: Memcg, victim: Memcg, trigger: Memcg) -> [i64; 5] {
    let mut lists = full.lists();
    if layout!(memcg_cpu_vmstats) == ABSENT {
        return lists;
    }
    for (list, pages) in (0..).zip(&mut lists) {
        *pages = pages.wrapping_add_unsigned(unflushed_pages(victim.0.0, list));
        if full != victim && trigger != victim {
            *pages = pages.wrapping_add_unsigned(unflushed_pages(trigger.0.0, list));
        }
    }
    lists
}

/// The change in one of a memcg's own lists since the last flush, as a wrapping sum. It is a global
/// function, so that the verifier checks the loop once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn unflushed_pages(memcg: u64, list: u32) -> u64 {
    sum_over_cpus(Address(memcg).read(layout!(memcg_cpu_vmstats)), |own| {
        let item = own.at(list * size_of::<u64>() as u32);
        let pages: u64 = item.read(layout!(cpu_vmstats_pages));
        pages.wrapping_sub(item.read(layout!(cpu_vmstats_pages_flushed)))
    })
}

/// A task that runs out of memory while it is dying anyway is marked too, but not counted.
#[inline(always)]
fn is_new_kill(key: Key, kills: u64) -> bool {
    let reported = account::find(key)
        .map(|account| core::mem::replace(&mut account.oom_kills_reported, kills));
    kills > reported.unwrap_or(0)
}

/// The tracepoint does not say whose limit was hit. It is that of the nearest memcg which has been
/// out of memory and is still as good as full; if there is none, the whole node ran out.
#[inline(always)]
fn exhausted(mut memcg: Memcg) -> Option<Memcg> {
    for _ in 0..MAX_DEPTH {
        let max_pages = memcg.max_pages();
        let ooms: u64 = memcg.0.read(layout!(memcg_local_ooms));
        if ooms > 0 && memcg.usage_pages() >= max_pages - max_pages / 8 {
            return Some(memcg);
        }
        memcg = memcg.parent()?;
    }
    None
}
