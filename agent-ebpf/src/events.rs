//! The ring buffer that tells the agent what happened, and the count of what did not fit.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use cgwarden_common::maps::{Header, loss};

/// The agent sets the size.
#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

#[map]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(loss::KINDS, 0);

#[repr(C)]
struct Event<T> {
    header: Header,
    body: T,
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// Sends an event whose body `fill` writes in place. Says whether there was room.
#[inline(always)]
pub fn send<T: 'static>(kind: u64, fill: impl FnOnce(&mut T)) -> bool {
    let Some(mut entry) = EVENTS.reserve::<Event<T>>(0) else {
        count(loss::EVENTS);
        return false;
    };
    // SAFETY: the ring holds zeroes or earlier records, and events are made of integers.
    let event = unsafe { entry.assume_init_mut() };
    event.header = Header { kind, at_ns: now_ns() };
    fill(&mut event.body);
    entry.submit(0);
    true
}

/// Counts one [`loss`], and says whether it is this CPU's first of the kind.
#[inline(always)]
pub fn count(kind: u32) -> bool {
    let Some(losses) = LOSSES.get_ptr_mut(kind) else { return false };
    // SAFETY: the value is this CPU's own, and no program that counts runs in an interrupt.
    let losses = unsafe { &mut *losses };
    *losses += 1;
    *losses == 1
}
