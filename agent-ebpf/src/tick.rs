//! Samples memory while the CPU hook is detached.
//!
//! A task that allocates is interrupted by its CPU's tick, which is a timer. So this costs nothing at a
//! context switch, and wakes no idle CPU.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::RawTracePointContext;

use crate::kernel::{Memcg, Task};
use crate::{events, watch};

/// Just under the shortest tick. A storm of other timers then costs little.
const MIN_GAP_NS: u64 = 900_000;

/// After this long, the memcg of the last look is not worth the risk that it has been freed.
const MAX_GAP_NS: u64 = 2_000_000_000;

#[repr(C)]
struct Look {
    at_ns: u64,
    memcg: Memcg,
    usage_pages: u64,
}

#[map]
static LAST_LOOK: PerCpuArray<Look> = PerCpuArray::with_max_entries(1, 0);

#[raw_tracepoint(tracepoint = "hrtimer_expire_entry")]
pub fn hrtimer_expire_entry(_: RawTracePointContext) -> i32 {
    let Some(last) = LAST_LOOK.get_ptr_mut(0) else { return 0 };
    // SAFETY: the value is this CPU's own, and interrupts are off.
    let last = unsafe { &mut *last };
    let at_ns = events::now_ns();
    let gap_ns = at_ns.wrapping_sub(last.at_ns);
    if gap_ns < MIN_GAP_NS {
        return 0;
    }
    let memcg = Task::current().memcg();
    let usage_pages = memcg.usage_pages();
    let is_another = memcg.0 != last.memcg.0;
    // The one before may have reached its peak after the last tick, and then gone to sleep.
    if is_another && gap_ns < MAX_GAP_NS && last.memcg.usage_pages() > last.usage_pages {
        watch::sample(last.memcg);
    }
    if is_another || usage_pages != last.usage_pages {
        watch::sample(memcg);
    }
    *last = Look { at_ns, memcg, usage_pages };
    0
}
