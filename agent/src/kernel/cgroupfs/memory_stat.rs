//! The first guess at how much of a cgroup's memory the kernel could simply drop.

use cgwarden_common::model::Bytes;

use super::{Keyed, Version};
use crate::kernel::host;

/// The text of a `memory.stat`.
#[derive(Clone, Copy)]
pub struct MemoryStat<'a>(pub Version, pub &'a str);

impl MemoryStat<'_> {
    /// A count that has a name on v2, and one with the descendants' on v1.
    pub fn get(self, v1: &str, v2: &str) -> Option<Bytes> {
        Keyed(self.1).get(if self.0 == Version::V1 { v1 } else { v2 }).map(Bytes)
    }

    fn v2(self, key: &str) -> Bytes {
        Bytes(Keyed(self.1).get(key).unwrap_or(0))
    }

    /// Page cache, without tmpfs and locked pages.
    pub fn page_cache(self) -> Bytes {
        let lists =
            [("total_active_file", "active_file"), ("total_inactive_file", "inactive_file")];
        lists.into_iter().filter_map(|(v1, v2)| self.get(v1, v2)).sum()
    }

    /// What the kernel uses on its behalf. Only v2 has it here.
    pub fn kernel(self) -> Option<Bytes> {
        let parts = || ["kernel_stack", "pagetables", "percpu", "slab"].map(|key| self.v2(key));
        let total = || Keyed(self.1).get("kernel").map_or_else(|| parts().into_iter().sum(), Bytes);
        (self.0 == Version::V2).then(total)
    }

    /// The part of `usage` that can be dropped without swap, if `ahead` may be charged in advance.
    pub fn cache(self, usage: Bytes, ahead: Bytes) -> Bytes {
        let Some(kernel) = self.kernel() else { return self.page_cache() };
        // "Reclaimable" names a slab, and not its objects. Those of an open socket or of a file in
        // tmpfs are held by others that are at least as large, and are not called so.
        let slab = self.v2("slab_reclaimable").saturating_sub(self.v2("slab_unreclaimable"));
        let used = kernel + ["anon", "file", "sock"].map(|key| self.v2(key)).into_iter().sum();
        self.page_cache() + slab + usage.saturating_sub(used).min(ahead)
    }

    /// Page cache that is mapped, at the least. The kernel's count includes tmpfs.
    pub fn mapped(self) -> Bytes {
        let shmem = self.get("total_shmem", "shmem").unwrap_or_default();
        let mapped = self.get("total_mapped_file", "file_mapped").unwrap_or_default();
        mapped.saturating_sub(shmem)
    }

    /// Page cache that is dirty, or is being written back.
    pub fn dirty(self) -> Bytes {
        self.v2("file_dirty") + self.v2("file_writeback")
    }

    /// All the page cache that was dropped and then read again.
    pub fn refaulted(self) -> Option<Bytes> {
        let pages = self.get("total_workingset_refault_file", "workingset_refault_file")?;
        Some(host::pages(pages.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache(stat: &str, usage: u64, ahead: u64) -> u64 {
        MemoryStat(Version::V2, stat).cache(Bytes(usage), Bytes(ahead)).0
    }

    #[test]
    fn the_slab_of_sockets_is_no_cache_and_that_of_dentries_is() {
        assert_eq!(cache("kernel 60\nslab_reclaimable 18\nslab_unreclaimable 42\n", 60, 0), 0);
        assert_eq!(cache("kernel 60\nslab_reclaimable 59\nslab_unreclaimable 1\n", 60, 0), 58);
    }

    #[test]
    fn pages_that_are_charged_ahead_are_no_need() {
        let stat = "anon 100\nfile 20\nkernel 5\ninactive_file 20\n";
        assert_eq!(cache(stat, 173, 48), 20 + 48);
        assert_eq!(cache(stat, 300, 48), 20 + 48);
        assert_eq!(cache(stat, 125, 48), 20);
    }

    #[test]
    fn pages_are_dirty_until_they_are_written_back_and_only_on_v2() {
        let v2 = MemoryStat(Version::V2, "file 90\nfile_dirty 7\nfile_writeback 5\n");
        let v1 = MemoryStat(Version::V1, "total_cache 90\ntotal_dirty 7\ntotal_writeback 5\n");
        assert_eq!([v2.dirty(), v1.dirty()], [Bytes(12), Bytes(0)]);
    }
}
