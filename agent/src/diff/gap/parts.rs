//! The way from the sum of the processes' RSS to the cgroup's memory, step by step.
//!
//! No part is taken from the cgroup's usage or from its count of anonymous memory. So when those
//! disagree with the processes, it shows in the rest.

use cgwarden_common::model::Bytes;
use serde::Serialize;

use crate::kernel::charges::Charges;
use crate::kernel::footprint::Footprint;

/// `rss`, less the next two, plus all others down to `rest`, is exactly `memory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Parts {
    #[serde(rename = "rss_bytes")]
    pub rss: Bytes,
    /// Pages that RSS counts again for each process that maps them.
    #[serde(rename = "shared_bytes")]
    pub shared: Bytes,
    /// Mapped files for which another cgroup pays, such as libraries.
    #[serde(rename = "charged_elsewhere_bytes")]
    pub charged_elsewhere: Bytes,
    /// The reverse: files that this cgroup pays for and others map.
    #[serde(rename = "mapped_elsewhere_bytes")]
    pub mapped_elsewhere: Bytes,
    #[serde(rename = "unmapped_cache_bytes")]
    pub cache: Bytes,
    #[serde(rename = "unmapped_tmpfs_bytes")]
    pub tmpfs: Bytes,
    #[serde(rename = "kernel_bytes")]
    pub kernel: Bytes,
    #[serde(rename = "socket_bytes")]
    pub sockets: Bytes,
    #[serde(rename = "swap_cache_bytes")]
    pub swap_cache: Bytes,
    #[serde(rename = "hugetlb_bytes")]
    pub hugetlb: Bytes,
    /// Negative when the processes hold more than the cgroup is charged for.
    #[serde(rename = "rest_bytes")]
    pub rest: i128,
    #[serde(rename = "memory_bytes")]
    pub memory: Bytes,
}

impl Parts {
    pub(super) fn new(charges: &Charges, processes: &[Footprint]) -> Self {
        let sum = |amount: fn(&Footprint) -> Bytes| processes.iter().map(amount).sum::<Bytes>();
        let rss = sum(|process| process.rss);
        let mapped_here = sum(|process| process.share.file + process.share.tmpfs);

        // The statistics do not say how much of what is mapped is tmpfs, but the processes do.
        let unmapped = charges.file.saturating_sub(charges.mapped);
        let mapped_tmpfs = sum(|process| process.share.tmpfs).min(charges.mapped);
        let tmpfs = charges.tmpfs.saturating_sub(mapped_tmpfs).min(unmapped);
        let page_tables = charges.omits_page_tables.then(|| sum(|process| process.page_tables));

        let parts = Self {
            rss,
            shared: rss.saturating_sub(sum(|process| process.share.total())),
            charged_elsewhere: mapped_here.saturating_sub(charges.mapped),
            mapped_elsewhere: charges.mapped.saturating_sub(mapped_here),
            cache: unmapped.saturating_sub(tmpfs),
            tmpfs,
            kernel: charges.kernel + page_tables.unwrap_or_default(),
            sockets: charges.sockets,
            swap_cache: charges.swap_cache,
            hugetlb: charges.hugetlb,
            rest: 0,
            memory: charges.usage,
        };
        let added = rss + parts.mapped_elsewhere + unmapped + parts.held_by_kernel();
        let explained =
            i128::from(added.0) - i128::from((parts.shared + parts.charged_elsewhere).0);
        Self { rest: i128::from(charges.usage.0) - explained, ..parts }
    }

    /// The parts that are neither in RSS nor in the page cache.
    pub fn held_by_kernel(&self) -> Bytes {
        self.kernel + self.sockets + self.swap_cache + self.hugetlb
    }

    /// The size of the rest, whatever its sign.
    pub fn unexplained(&self) -> Bytes {
        Bytes(self.rest.unsigned_abs().try_into().unwrap_or(u64::MAX))
    }
}
