//! Changes to a guest's memory, which last until the test is over.

use std::fs;

use crate::{machine, run};

/// Turns on a gibibyte of swap.
#[track_caller]
pub fn add_swap() {
    machine().require_guest("turn on swap");
    run("sh -c 'fallocate -l 1G /data/swap && mkswap /data/swap && swapon /data/swap'").succeeds();
}

/// Empties the page cache.
#[track_caller]
pub fn drop_caches() {
    machine().require_guest("drop the caches");
    rustix::fs::sync();
    fs::write("/proc/sys/vm/drop_caches", "1").expect("root may drop the caches");
}

/// Sets huge pages aside until only this many mebibytes are available.
#[track_caller]
pub fn leave_available(mib: u64) {
    drop_caches();
    let pages = meminfo("HugePages_Total") + (meminfo("MemAvailable") / 1024 - mib) / 2;
    fs::write("/proc/sys/vm/nr_hugepages", pages.to_string()).expect("root may size the pool");
    assert_eq!(meminfo("HugePages_Total"), pages, "the memory is too fragmented");
}

/// A figure of `/proc/meminfo`, in the unit that it has there.
#[track_caller]
pub fn meminfo(name: &str) -> u64 {
    let text = fs::read_to_string("/proc/meminfo").expect("/proc is mounted");
    let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    line.and_then(|it| it.split_whitespace().next()?.parse().ok()).expect("the kernel has that")
}

/// How often the whole node has run out of memory since the last call.
#[track_caller]
pub fn times_run_out() -> usize {
    machine().require_guest("clear the kernel's log");
    run("dmesg -c").succeeds().stdout.matches("global_oom").count()
}
