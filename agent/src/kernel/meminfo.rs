//! The memory of the whole machine, for which no cgroup has a counter.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use cgwarden_common::model::Bytes;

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
