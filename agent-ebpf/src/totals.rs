//! The kernel's own totals of CPU time, which need no program at a context switch.
//!
//! cgroup2 counts each cgroup's own tasks on each CPU, and adds that up the tree when someone reads a
//! `cpu.stat`. v1 counts on each CPU in every ancestor. Time only moves upwards, and here the upper
//! counter is always read first, so a race makes a total too low. To make it too high, a flush would have to
//! stall between two neighbouring stores for as long as both reads take.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use cgwarden_common::maps::{ABSENT, MAX_DEPTH};

use crate::address::Address;
use crate::kernel::Cgroup;
use crate::settings::{layout, setting};

/// How many cgroups of a removed subtree are searched for time that no flush has taken.
const MAX_WALK: u32 = 64;

/// What leads from a per-CPU pointer to each CPU's own data, up to the first zero. The agent sets the size.
#[map]
static CPU_OFFSETS: Array<u64> = Array::with_max_entries(1, 0);

#[map]
static PROBE: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// The agent runs this once on each CPU. A look-up gives a per-CPU pointer plus that CPU's offset, and the
/// map itself holds the pointer.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn find_cpu_offset(&[index]: &[u64; 1]) -> u32 {
    let Some(own) = PROBE.get_ptr_mut(0) else { return 0 };
    // SAFETY: the value is this CPU's own. Through it, the verifier takes a pointer for a number.
    let number = |pointer: u64| unsafe {
        own.write_volatile(pointer);
        own.read_volatile()
    };
    let pointer: u64 = Address(number(&raw const PROBE as u64)).read(layout!(array_pptrs));
    let offset = number(own as u64).wrapping_sub(pointer);
    if let Some(entry) = CPU_OFFSETS.get_ptr_mut(index as u32) {
        // SAFETY: the map is an array, so its values are never freed.
        unsafe { *entry = offset };
    }
    0
}

#[inline(always)]
fn sum_over_cpus(pointer: u64, read: impl Fn(Address) -> u64) -> u64 {
    let mut sum = 0_u64;
    for index in 0..setting!(cpus) {
        let Some(&offset) = CPU_OFFSETS.get(index).filter(|it| **it != 0) else { break };
        sum = sum.wrapping_add(read(Address(pointer.wrapping_add(offset))));
    }
    sum
}

/// The state that counts a cgroup's CPU time, if any does.
#[inline(always)]
pub fn counter_of(cgroup: Cgroup, slot: u32) -> Option<Address> {
    match slot {
        _ if layout!(cgroup_time) == ABSENT => None,
        _ if slot == setting!(unified_slot) => Some(cgroup.0),
        _ if slot == setting!(cpuacct_slot) => cgroup.0.follow(layout!(cgroup_cpuacct)).non_null(),
        _ => None,
    }
}

/// The total of a living cgroup, as of the last flush.
#[inline(always)]
pub fn flushed(cgroup: Cgroup, slot: u32, with_v1: bool) -> u64 {
    if slot == setting!(unified_slot) && layout!(cgroup_time) != ABSENT {
        cgroup.0.read(layout!(cgroup_time))
    } else if with_v1 && let Some(css) = counter_of(cgroup, slot) {
        cpuacct_total(css.0)
    } else {
        0
    }
}

/// The total of a cgroup with no flush. `walks` adds what its dying descendants have not passed on.
#[inline(always)]
pub fn latest(counter: Address, slot: u32, walks: bool) -> u64 {
    if slot != setting!(unified_slot) {
        return cpuacct_total(counter.0);
    }
    let mut total = counter.read::<u64>(layout!(cgroup_time)).wrapping_add(unflushed(counter.0));
    let mut cgroup = counter;
    for _ in 0..if walks { MAX_WALK } else { 0 } {
        let Some(next) = Address(next_below(counter.0, cgroup.0)).non_null() else { break };
        cgroup = next;
        total = total.wrapping_add(not_passed_on(cgroup.0));
    }
    total
}

// These are global functions, so that the verifier checks each loop once.

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn cpuacct_total(css: u64) -> u64 {
    let Some(usage) = Address(css).follow(layout!(cpuacct_usage)).non_null() else { return 0 };
    sum_over_cpus(usage.0, |usage| match layout!(cpuacct_system_time) {
        ABSENT => usage.read(0),
        system => usage.read::<u64>(0).wrapping_add(usage.read(system)),
    })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn unflushed(cgroup: u64) -> u64 {
    sum_over_cpus(Address(cgroup).read(layout!(cgroup_rstat)), |own| {
        own.read::<u64>(layout!(rstat_time)).saturating_sub(own.read(layout!(rstat_time_flushed)))
    })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn not_passed_on(cgroup: u64) -> u64 {
    let flushed: u64 = Address(cgroup).read(layout!(cgroup_time));
    let kept = flushed.saturating_sub(Address(cgroup).read(layout!(cgroup_time_passed_on)));
    kept.wrapping_add(unflushed(cgroup))
}

/// The next in a pre-order walk below `top`, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn next_below(top: u64, cgroup: u64) -> u64 {
    let mut cgroup = Cgroup(Address(cgroup));
    if let Some(child) = cgroup.links().first_child() {
        return child.0.0;
    }
    for _ in 0..MAX_DEPTH {
        let Some(parent) = cgroup.parent().filter(|_| cgroup.0.0 != top) else { break };
        if let Some(sibling) = cgroup.links().next_child_of(parent) {
            return sibling.0.0;
        }
        cgroup = parent;
    }
    0
}
