//! The kernel's own totals of CPU time, which need no program at a context switch.
//!
//! cgroup2 counts each cgroup's own tasks on each CPU, and adds that up the tree when someone reads a
//! `cpu.stat`. v1 counts on each CPU in every ancestor. Time only moves upwards, and here the upper
//! counter is always read first, so a race makes a total too low. To make it too high, a flush would have to
//! stall between two neighbouring stores for as long as both reads take.

use cgwarden_common::maps::{ABSENT, MAX_DEPTH};

use crate::address::Address;
use crate::kernel::Cgroup;
use crate::per_cpu::sum_over_cpus;
use crate::settings::{layout, setting};

/// How many cgroups of a removed subtree are searched for time that no flush has taken.
const MAX_WALK: u32 = 64;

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
