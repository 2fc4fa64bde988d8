//! Follows anonymous, file, shmem and swapped pages as they change, for the cgroups that ask.
//!
//! These tracepoints fire several times for each page fault anywhere on the node, so they are
//! attached only when some cgroup does ask. They give changes, which the agent anchors to
//! `memory.stat`; that also mends the few that are lost when an interrupt nests in a program.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::PerCpuHashMap;
use aya_ebpf::programs::BtfTracePointContext;
use cgwarden_common::maps::{Key, SPLIT_ITEMS, Split};

use crate::address::Address;
use crate::kernel::Cgroup;
use crate::settings::{layout, setting};

/// How far above a memcg the one that is followed may be.
const MAX_CLIMB: u32 = 8;

/// The agent sets the size and makes the entries, never one above another.
#[map]
static SPLITS: PerCpuHashMap<Key, Split> = PerCpuHashMap::with_max_entries(1, 0);

#[btf_tracepoint(function = "mod_memcg_lruvec_state")]
pub fn mod_memcg_lruvec_state(ctx: BtfTracePointContext) -> i32 {
    follow(&ctx);
    0
}

#[btf_tracepoint(function = "mod_memcg_state")]
pub fn mod_memcg_state(ctx: BtfTracePointContext) -> i32 {
    follow(&ctx);
    0
}

#[inline(always)]
fn follow(ctx: &BtfTracePointContext) -> Option<()> {
    let item: u32 = ctx.arg(1);
    let index = (0..SPLIT_ITEMS).find(|&index| layout!(split_items[index]) == item)?;
    // The argument is an `int` on some kernels and a `long` on others, and arrives zero-extended.
    let pages = i64::from(ctx.arg::<i32>(2));
    let mut css = Address(ctx.arg(0));
    for _ in 0..MAX_CLIMB {
        let cgroup = Cgroup(css.follow_typed(layout!(css_cgroup)));
        if let Some(split) = SPLITS.get_ptr_mut(cgroup.typed_key(setting!(memory_slot))) {
            // SAFETY: the value is this CPU's own, and the two programs count different items.
            let count = unsafe { &mut *split }.get_mut(index)?;
            *count = count.wrapping_add_signed(pages);
            return Some(());
        }
        css = css.follow_typed(layout!(css_parent)).non_null()?;
    }
    None
}
