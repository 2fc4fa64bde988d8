//! Telling cached names from sockets and the like on cgroup v1, which has one count for both.
//!
//! The node's own counts do tell them apart. So of what a cgroup's kernel memory grows by, as much
//! is cache as the node's unused dentries have grown by meanwhile. Whatever the node's unreclaimable memory
//! grows by may have pushed that out. Other workloads thus make the estimate too low, never fatal.

use std::fs;

use cgwarden_common::model::Bytes;

use crate::kernel::meminfo::Meminfo;

/// A dentry with the largest of the common inodes.
const DENTRY_BYTES: u64 = 1_400;

#[derive(Clone, Copy)]
struct Counts {
    own: Bytes,
    unused_dentries: u64,
    reclaimable: Bytes,
    unreclaimable: Bytes,
}

#[derive(Default)]
pub struct KernelCache {
    last: Option<Counts>,
    cache: Bytes,
}

impl KernelCache {
    /// How much of the `own` kernel memory that a cgroup has now is known to be cache.
    pub fn of(&mut self, own: Bytes, node: &Meminfo) -> Bytes {
        let state = fs::read_to_string("/proc/sys/fs/dentry-state").unwrap_or_default();
        let unused_dentries = state.split_whitespace().nth(1).and_then(|it| it.parse().ok());
        let Meminfo { slab_reclaimable: reclaimable, kernel_unreclaimable: unreclaimable, .. } =
            *node;
        self.observe(Counts {
            own,
            unused_dentries: unused_dentries.unwrap_or(0),
            reclaimable,
            unreclaimable,
        })
    }

    fn observe(&mut self, now: Counts) -> Bytes {
        let last = self.last.replace(now).unwrap_or(now);
        let dentries = now.unused_dentries.saturating_sub(last.unused_dentries);
        let named = now.reclaimable.saturating_sub(last.reclaimable);
        let named = named.min(Bytes(dentries.saturating_mul(DENTRY_BYTES)));
        let unreclaimable = now.unreclaimable.saturating_sub(last.unreclaimable);
        let grown = self.cache + now.own.saturating_sub(last.own).min(named);
        let lost = last.own.saturating_sub(now.own).max(unreclaimable + unreclaimable);
        self.cache = grown.saturating_sub(lost).min(now.own);
        self.cache
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is the cgroup's count, then the node's unused dentries, cache and unreclaimable memory.
    fn estimate(readings: &[[u64; 4]]) -> u64 {
        let mut cache = KernelCache::default();
        for &[own, unused_dentries, reclaimable, unreclaimable] in [[0; 4]].iter().chain(readings) {
            let [own, reclaimable, unreclaimable] = [own, reclaimable, unreclaimable].map(Bytes);
            cache.observe(Counts { own, unused_dentries, reclaimable, unreclaimable });
        }
        cache.cache.0
    }

    #[test]
    fn names_are_cache_until_sockets_take_their_place() {
        assert_eq!(estimate(&[[30_000, 150, 30_000, 0]]), 30_000);
        assert_eq!(estimate(&[[30_000, 150, 30_000, 0], [30_000, 0, 9_000, 21_000]]), 0);
    }

    #[test]
    fn sockets_and_open_files_are_none_even_beside_a_neighbour_s_names() {
        assert_eq!(estimate(&[[30_000, 999, 200_000, 21_000]]), 0);
        assert_eq!(estimate(&[[30_000, 0, 25_000, 5_000]]), 0);
    }
}
