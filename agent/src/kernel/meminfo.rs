//! The memory of the whole machine, for which no cgroup has a counter.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use cgwarden_common::model::Bytes;
use rustix::param::page_size;

/// A rescue reads it, so it stays open.
static FILE: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/meminfo").ok());

#[derive(Clone, Copy, Debug)]
pub struct Meminfo {
    /// Without the pool of huge pages, which no ordinary allocation can use.
    pub total: Bytes,
    /// What the kernel expects to have or to free without swapping.
    pub available: Bytes,
    /// Free and inactive file pages.
    pub idle: Bytes,
    pub slab_reclaimable: Bytes,
    /// The kernel's own memory that it never reclaims.
    pub kernel_unreclaimable: Bytes,
    pub has_swap: bool,
}

impl Meminfo {
    pub fn read() -> Option<Self> {
        let mut buffer = [0; 4096];
        let length = FILE.as_ref()?.read_at(&mut buffer, 0).ok()?;
        Self::parse(str::from_utf8(&buffer[..length]).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        let get = |name| super::footprint::field(text, name);
        Some(Self {
            total: get("MemTotal")?.saturating_sub(get("Hugetlb").unwrap_or_default()),
            available: get("MemAvailable")?,
            idle: get("MemFree")? + get("Inactive(file)")?,
            slab_reclaimable: get("SReclaimable")?,
            kernel_unreclaimable: get("SUnreclaim")? + get("KernelStack")? + get("PageTables")?,
            has_swap: get("SwapTotal")? > Bytes(0),
        })
    }
}

/// The free memory that `available` leaves out for now. Since Linux 6.7, a CPU's own list of free
/// pages swells when a large process ends, and takes seconds to shrink again.
pub fn parked() -> Bytes {
    let pages = parked_pages(&fs::read_to_string("/proc/zoneinfo").unwrap_or_default());
    Bytes(pages * page_size() as u64)
}

fn parked_pages(zoneinfo: &str) -> u64 {
    let all = |key| {
        zoneinfo
            .lines()
            .filter_map(move |it| it.trim().strip_prefix(key)?.trim().parse::<u64>().ok())
    };
    all("count:").zip(all("high_min:")).map(|(count, usual)| count.saturating_sub(usual)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pages_beyond_a_list_s_usual_length_are_parked() {
        let list = |count| format!("    cpu: 0\n      count:    {count}\n      high:     9399\n");
        let new = [200, 9_500].map(|count| list(count) + "      high_min: 9000\n").concat();

        assert_eq!([new, list(9_500)].map(|it| parked_pages(&it)), [500, 0]);
    }
}
