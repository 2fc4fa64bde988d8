//! Reads every cgroup of a hierarchy, or of a part of one. An idle cgroup's memory changes with no task of its own
//! running, so no hook can keep it current.
//!
//! The program is never attached: the agent runs it with `BPF_PROG_TEST_RUN`, which works on every
//! supported kernel. It walks the kernel's own tree under RCU, a bounded chunk at a time, and so has
//! the last word on which cgroups exist, whatever events were lost.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use cgwarden_common::maps::sweep::{DONE, LOST, MORE, NAMES, RESTART, V1_TOTALS};
use cgwarden_common::maps::{Introduction, Key, Reading, SWEEP_CHUNK};

use crate::address::Address;
use crate::kernel::{Cgroup, Task};
use crate::{account, totals};

/// Where the walk stands.
#[repr(C)]
struct Cursor {
    top: Cgroup,
    cgroup: Cgroup,
    /// Its parent, or null at the top. Most steps are to a sibling, and need not read this.
    parent: Cgroup,
    /// Proves that `cgroup` was not freed between two runs.
    key: Key,
    /// Nonzero on the way back up, when the cgroup and its descendants have been visited.
    visited: u64,
    /// In this run.
    steps_left: u64,
}

#[map]
static CURSOR: Array<Cursor> = Array::with_max_entries(1, 0);

/// Holds one chunk, with the ring's own 8 bytes for each record.
#[map]
static READINGS: RingBuf = RingBuf::with_byte_size(
    (SWEEP_CHUNK * (size_of::<Introduction>() as u32 + 8)).next_power_of_two(),
    0,
);

#[inline(always)]
fn cursor() -> Option<&'static mut Cursor> {
    // SAFETY: the agent runs one sweep at a time.
    CURSOR.get_ptr_mut(0).map(|cursor| unsafe { &mut *cursor })
}

/// Declared by hand, because aya's macro discards the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn sweep(&[slot, flags, top, steps]: &[u64; 4]) -> u32 {
    let slot = slot as u32;
    let Some(cursor) = cursor() else { return LOST };
    if flags & RESTART != 0 {
        let Some(top) = find_top(slot, Key::from_bits(top)) else { return DONE };
        (cursor.top, cursor.cgroup) = (top, top);
        (cursor.parent, cursor.visited) = (Cgroup(Address(0)), 0);
    } else if cursor.cgroup.key(slot) != cursor.key || cursor.cgroup.links().is_released() {
        return LOST;
    }
    // Old verifiers cannot follow a loop whose bound is a variable.
    cursor.steps_left = steps;
    for _ in 0..SWEEP_CHUNK {
        let outcome = sweep_step(slot, flags);
        if outcome != MORE {
            return outcome;
        }
    }
    cursor.key = cursor.cgroup.key(slot);
    MORE
}

#[inline(always)]
fn find_top(slot: u32, key: Key) -> Option<Cgroup> {
    if key == Key::NONE {
        // The agent is a member of every hierarchy, which is a way in.
        return Some(Task::current().cgroup(slot).root());
    }
    // An account outlasts its cgroup.
    let cgroup = Cgroup(Address(account::find(key)?.address));
    (cgroup.key(slot) == key && cgroup.links().is_online()).then_some(cgroup)
}

/// One step of a pre-order walk. It is a global function so that the verifier checks it once, not
/// once for each turn of the loop.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sweep_step(slot: u32, flags: u64) -> u32 {
    let Some(cursor) = cursor() else { return LOST };
    let Some(steps_left) = cursor.steps_left.checked_sub(1) else { return MORE };
    cursor.steps_left = steps_left;
    let cgroup = cursor.cgroup;
    let links = cgroup.links();
    if cursor.visited == 0 && links.is_online() {
        if report(cgroup, slot, flags).is_none() {
            return LOST;
        }
        if let Some(child) = links.first_child() {
            (cursor.cgroup, cursor.parent) = (child, cgroup);
            return MORE;
        }
    }
    let Some(parent) = cursor.parent.0.non_null().map(Cgroup) else { return DONE };
    if let Some(sibling) = links.next_child_of(parent) {
        (cursor.cgroup, cursor.visited) = (sibling, 0);
    } else {
        (cursor.cgroup, cursor.visited) = (parent, 1);
        cursor.parent =
            parent.parent().filter(|_| parent != cursor.top).unwrap_or(Cgroup(Address(0)));
    }
    MORE
}

#[inline(always)]
fn report(cgroup: Cgroup, slot: u32, flags: u64) -> Option<()> {
    let total_ns = totals::flushed(cgroup, slot, flags & V1_TOTALS != 0);
    if flags & NAMES != 0 {
        emit(|row: &mut Introduction| {
            account::read(cgroup, slot, &mut row.reading);
            row.reading.total_ns = total_ns;
            cgroup.copy_name(&mut row.name);
        })
    } else {
        emit(|row: &mut Reading| {
            account::read(cgroup, slot, row);
            row.total_ns = total_ns;
        })
    }
}

#[inline(always)]
fn emit<T: 'static>(fill: impl FnOnce(&mut T)) -> Option<()> {
    let mut entry = READINGS.reserve::<T>(0)?;
    // SAFETY: the ring holds zeroes or earlier records, and rows are made of integers.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(BPF_RB_NO_WAKEUP.into());
    Some(())
}
