//! Keeps each removed cgroup until the agent has stored its record, and completes its CPU time.
//!
//! A task runs on after it has left its cgroup, so the total at the removal may be short. It is read
//! again before the kernel frees it, or when the agent asks, whichever comes first.

use aya_ebpf::bindings::BPF_ANY;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::RawTracePointContext;
use cgwarden_common::maps::{Ending, Key, MAX_DEPTH, MAX_ENDINGS, Reading, loss};

use crate::address::Address;
use crate::kernel::{Cgroup, Task};
use crate::settings::{layout, setting};
use crate::{events, totals};

#[map]
static ENDINGS: HashMap<Key, Ending> = HashMap::with_max_entries(MAX_ENDINGS, 0);

/// An ending is too large for the stack. The kernel removes one cgroup at a time.
#[map]
static NEXT_ENDING: Array<Ending> = Array::with_max_entries(1, 0);

/// Keeps a cgroup that is being removed, and gives its last `reading` the total so far.
#[inline(always)]
pub fn keep(cgroup: Cgroup, slot: u32, reading: &mut Reading) {
    let counter = totals::counter_of(cgroup, slot);
    reading.total_ns = counter.map_or(0, |it| totals::latest(it, slot, false));
    let Some(ending) = NEXT_ENDING.get_ptr_mut(0) else { return };
    // SAFETY: the map is an array, and nothing else uses it meanwhile.
    let ending = unsafe { &mut *ending };
    (ending.at_ns, ending.css) = (events::now_ns(), counter.map_or(0, |it| it.0));
    ending.last.reading = *reading;
    cgroup.copy_name(&mut ending.last.name);
    if ENDINGS.insert(reading.key, ending, BPF_ANY.into()).is_err() {
        events::count(loss::UNKEPT);
    }
}

#[inline(always)]
fn find(key: Key) -> Option<&'static mut Ending> {
    // SAFETY: the map is preallocated, so its values are never freed.
    ENDINGS.get_ptr_mut(key).map(|ending| unsafe { &mut *ending })
}

#[inline(always)]
fn complete(ending: &mut Ending, counter: Address, slot: u32, walks: bool) {
    let total = totals::latest(counter, slot, walks);
    ending.last.reading.total_ns = ending.last.reading.total_ns.max(total);
}

/// On cgroup2 this comes after the last of its tasks and descendants.
#[raw_tracepoint(tracepoint = "cgroup_release")]
pub fn cgroup_release(ctx: RawTracePointContext) -> i32 {
    let (cgroup, slot) = (Cgroup(Address(ctx.arg(0))), setting!(unified_slot));
    if cgroup.slot() == Some(slot)
        && let Some(ending) = find(cgroup.key(slot))
    {
        complete(ending, cgroup.0, slot, false);
    }
    0
}

/// v1 frees its counters with no event, but not before the last of its tasks.
#[raw_tracepoint(tracepoint = "sched_process_free")]
pub fn sched_process_free(ctx: RawTracePointContext) -> i32 {
    let mut css = Task(Address(ctx.arg(0))).memberships().follow(layout!(css_set_cpuacct));
    for _ in 0..MAX_DEPTH {
        if complete_v1(css.0) == 0 {
            break;
        }
        css = css.follow(layout!(css_parent));
    }
    0
}

/// Nonzero if it has been removed. A global function, so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn complete_v1(css: u64) -> u32 {
    let (css, slot) = (Address(css), setting!(cpuacct_slot));
    let Some(ending) = find(Cgroup::owning(css).key(slot)) else { return 0 };
    complete(ending, css, slot, false);
    1
}

/// The agent runs this, since page cache can put a release off for days. What is not released yet is not
/// freed while this runs under RCU.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn complete_ending(&[key]: &[u64; 1]) -> u32 {
    let key = Key::from_bits(key);
    let Some(ending) = find(key) else { return 0 };
    let (css, slot) = (Address(ending.css), key.slot() as u32);
    let is_released = css.read::<u32>(layout!(css_flags)) & layout!(css_released) != 0;
    if !is_released && css.0 != 0 && Cgroup::owning(css).key(slot) == key {
        complete(ending, css, slot, true);
    }
    0
}
