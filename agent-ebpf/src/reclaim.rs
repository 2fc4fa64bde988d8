//! Memory pressure: a memcg has to give pages back, because of a limit or on request.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use cgwarden_common::maps::{Reclaim, event};

use crate::address::Address;
use crate::kernel::{Memcg, Task};
use crate::settings::layout;
use crate::{account, events, watch};

/// A cgroup at its limit reclaims thousands of times a second, which would flood the ring.
const REPORT_INTERVAL_NS: u64 = 250_000_000;

#[raw_tracepoint(tracepoint = "mm_vmscan_memcg_reclaim_begin")]
pub fn memcg_reclaim(ctx: RawTracePointContext) -> i32 {
    let memcg = match layout!(reclaim_memcg_argument) {
        2 => Memcg(Address(ctx.arg(2))),
        _ => Task::current().memcg(),
    };
    // The CPU hook may be a tick away, and a task that is throttled does not run.
    watch::sample(memcg);
    let key = memcg.key();
    let now_ns = events::now_ns();
    if let Some(account) = account::find(key)
        && now_ns.wrapping_sub(account.reclaim_reported_ns) >= REPORT_INTERVAL_NS
    {
        account.reclaim_reported_ns = now_ns;
        events::send(event::RECLAIM, |event| {
            *event = Reclaim { key, usage_pages: memcg.usage_pages() }
        });
    }
    0
}
