//! Cgroups as they come and go. These tracepoints fire in every hierarchy, v1 included.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use cgwarden_common::maps::{Introduction, Reading, event, has, loss};

use crate::address::Address;
use crate::kernel::Cgroup;
use crate::{account, endings, events};

/// Opens the account before any task can join, so that not a nanosecond is missed.
#[raw_tracepoint(tracepoint = "cgroup_mkdir")]
pub fn cgroup_mkdir(ctx: RawTracePointContext) -> i32 {
    match announce(event::CREATED, ctx.arg(0)) {
        NO_PARENT => _ = events::count(loss::ORPHANS),
        NO_ROOM if events::count(loss::ACCOUNTS) => {
            warn!(
                &ctx,
                "the maps are full: the CPU time of new cgroups is counted in their parents"
            );
        }
        _ => {}
    }
    0
}

/// Takes the last reading, while the controllers are still attached.
#[raw_tracepoint(tracepoint = "cgroup_rmdir")]
pub fn cgroup_rmdir(ctx: RawTracePointContext) -> i32 {
    announce(event::REMOVED, ctx.arg(0));
    0
}

#[raw_tracepoint(tracepoint = "cgroup_rename")]
pub fn cgroup_rename(ctx: RawTracePointContext) -> i32 {
    announce(event::RENAMED, ctx.arg(0));
    0
}

const DONE: u32 = 0;
const NO_ROOM: u32 = 1;
const NO_PARENT: u32 = 2;

/// A global function, so that the verifier does not multiply its paths by those of the logging.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn announce(kind: u64, cgroup: u64) -> u32 {
    let cgroup = Cgroup(Address(cgroup));
    let Some(slot) = cgroup.slot() else { return DONE };
    // SAFETY: a reading is made of integers.
    let mut reading: Reading = unsafe { core::mem::zeroed() };
    // Reading opens the account, which must happen even when the event will not fit.
    account::read(cgroup, slot, &mut reading);
    if kind == event::CREATED
        && let Some(account) = account::find(reading.key)
    {
        account.born_ns = events::now_ns();
        reading.born_ns = account.born_ns;
    }
    if kind == event::REMOVED {
        endings::keep(cgroup, slot, &mut reading);
    }
    events::send(kind, |event: &mut Introduction| {
        event.reading = reading;
        cgroup.copy_name(&mut event.name);
    });
    if reading.flags & has::ACCOUNT != 0 {
        DONE
    } else if account::find(reading.parent).is_some() {
        NO_ROOM
    } else {
        NO_PARENT
    }
}
