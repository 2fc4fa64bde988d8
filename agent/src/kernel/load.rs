//! How full the machine's memory is, and how much its tasks switch and stall.

use std::path::Path;

use cgwarden_common::model::Bytes;
use procfs::{Current, CurrentSI, KernelStats, Meminfo, Uptime};

/// The memory of the whole machine, for which no cgroup has a counter.
#[derive(Clone, Copy, Debug)]
pub struct MemoryUse {
    /// All but what the kernel expects to free without swapping.
    pub held: Bytes,
    /// All but free and inactive file pages.
    pub working_set: Bytes,
}

pub fn memory_use() -> Option<MemoryUse> {
    let info = Meminfo::current().ok()?;
    let all_but = |bytes| Bytes(info.mem_total.saturating_sub(bytes));
    Some(MemoryUse {
        held: all_but(info.mem_available?),
        working_set: all_but(info.mem_free + info.inactive_file?),
    })
}

/// The context switches a second on all CPUs, on average since boot.
pub fn switch_rate() -> Option<u64> {
    Some((KernelStats::current().ok()?.ctxt as f64 / Uptime::current().ok()?.uptime) as u64)
}

/// The part of the last ten seconds in which some task stalled, from one of the kernel's pressure files.
pub fn pressure(file: &Path) -> Option<f64> {
    some_avg10(&std::fs::read_to_string(file).ok()?)
}

fn some_avg10(text: &str) -> Option<f64> {
    let percent = text.strip_prefix("some avg10=")?.split(' ').next()?;
    format!("{percent}e-2").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_is_a_ratio_with_the_kernel_s_digits() {
        assert_eq!(some_avg10("some avg10=57.35 avg60=9.00 avg300=1.00 total=5\n"), Some(0.5735));
    }
}
