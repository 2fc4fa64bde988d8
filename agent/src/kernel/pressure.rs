//! The kernel's totals of pressure stalls, for a cgroup or for the whole node.

use std::fs;

use cgwarden_common::model::{Nanos, Pressure, Source};

/// For how long some tasks have waited, and all.
type Totals = (Nanos, Option<Nanos>);

/// From the totals that `read` finds in each of a cgroup's files.
pub fn pressure(mut read: impl FnMut(&'static str) -> Option<Totals>) -> Option<Pressure> {
    let (cpu_some, cpu_full) = read("cpu.pressure")?;
    let (memory_some, memory_full) = read("memory.pressure")?;
    let (io_some, io_full) = read("io.pressure").unzip();
    Some(Pressure {
        cpu_some,
        cpu_full,
        memory_some,
        memory_full: memory_full?,
        io_some,
        io_full: io_full.flatten(),
        source: Source::Cgroupfs,
    })
}

pub fn of_node() -> Option<Pressure> {
    pressure(|file| {
        let resource = file.trim_end_matches(".pressure");
        stall_totals(&fs::read_to_string(format!("/proc/pressure/{resource}")).ok()?)
    })
}

/// From lines such as `some avg10=0.00 avg60=0.00 avg300=0.00 total=1234`.
pub fn stall_totals(text: &str) -> Option<Totals> {
    let total = |kind| {
        let line = text.lines().find(|line| line.starts_with(kind))?;
        line.rsplit_once("total=")?.1.trim().parse().ok().map(Nanos::from_micros)
    };
    Some((total("some")?, total("full")))
}
