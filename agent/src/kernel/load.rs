//! How full the machine's memory is, and how much its tasks switch and stall.

use std::path::Path;

use cgwarden_common::model::Bytes;

use super::cgroupfs::Keyed;
use super::meminfo::Meminfo;

/// How much of the machine's memory is in use.
#[derive(Clone, Copy, Debug)]
pub struct MemoryUse {
    /// All but what the kernel expects to free without swapping.
    pub held: Bytes,
    /// All but free and inactive file pages.
    pub working_set: Bytes,
}

pub fn memory_use() -> Option<MemoryUse> {
    let Meminfo { total, available, idle, .. } = Meminfo::read()?;
    Some(MemoryUse {
        held: total.saturating_sub(available),
        working_set: total.saturating_sub(idle),
    })
}

/// The context switches on all CPUs since boot.
pub fn switches() -> Option<u64> {
    Keyed(&std::fs::read_to_string("/proc/stat").ok()?).get("ctxt")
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
