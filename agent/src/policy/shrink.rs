//! Whether a memory limit can be lowered without killing anything.

use cgwarden_common::model::Bytes;
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::kernel::cgroupfs::MemoryState;

/// A cgroup's memory at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    #[serde(rename = "memory_bytes")]
    pub usage: Bytes,
    /// The part that can be dropped without swap.
    #[serde(rename = "reclaimable_bytes")]
    pub cache: Bytes,
    /// What is only in swap, and so no part of the usage.
    #[serde(rename = "swapped_bytes", default)]
    pub swapped: Bytes,
}

impl From<MemoryState> for Footprint {
    fn from(MemoryState { usage, cache, swapped, .. }: MemoryState) -> Self {
        Self { usage, cache, swapped }
    }
}

impl Footprint {
    /// The part that only the workload can give up.
    pub fn unreclaimable(self) -> Bytes {
        self.usage.saturating_sub(self.cache)
    }

    /// What it must keep to run without stalling, if it keeps reading `hot` of its cache.
    pub fn need(self, hot: Bytes) -> Bytes {
        self.unreclaimable() + self.swapped + hot.min(self.cache).min(self.usage)
    }
}

/// The usage to reclaim down to. It leaves room for what is allocated between the last reading
/// and the write.
pub fn goal(limit: Bytes) -> Bytes {
    limit.saturating_sub(Bytes((limit.0 / 16).min(16 << 20)))
}

pub fn check(footprint: Footprint, limit: Bytes) -> Result<(), Refusal> {
    match footprint.unreclaimable() > goal(limit) {
        true => Err(Refusal::InUse { limit, footprint }),
        false => Ok(()),
    }
}

/// How much must be reclaimed before the limit is lowered to `limit`, if anything. Only `page_cache`
/// serves as room to spare: whether the kernel's own caches can go shows only when they have gone.
pub fn excess(
    footprint: Footprint,
    page_cache: Bytes,
    limit: Bytes,
) -> Result<Option<Bytes>, Refusal> {
    check(footprint, limit)?;
    let fits =
        footprint.usage <= limit && footprint.usage.saturating_sub(page_cache) <= goal(limit);
    Ok((!fits).then(|| footprint.usage.saturating_sub(goal(limit))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excess_mib(usage: u64, cache: u64, limit: u64) -> Result<Option<u64>, Refusal> {
        let footprint =
            Footprint { usage: Bytes(usage << 20), cache: Bytes(cache << 20), swapped: Bytes(0) };
        Ok(excess(footprint, footprint.cache, Bytes(limit << 20))?.map(|excess| excess.0 >> 20))
    }

    #[test]
    fn cache_is_reclaimed_to_below_the_limit() {
        assert_eq!(excess_mib(420, 400, 160), Ok(Some(270)));
        assert_eq!(excess_mib(100, 0, 160), Ok(None));
    }

    #[test]
    fn the_kernel_s_caches_are_no_room_to_spare_until_they_have_gone() {
        let [usage, cache, limit] = [159, 40, 160].map(|mib| Bytes(mib << 20));
        let footprint = Footprint { usage, cache, swapped: Bytes(0) };
        assert_eq!(excess(footprint, cache, limit), Ok(None));
        assert_eq!(excess(footprint, Bytes(0), limit), Ok(Some(Bytes(9 << 20))));
    }

    #[test]
    fn other_memory_must_fit_with_room_to_spare() {
        assert!(matches!(excess_mib(300, 0, 200), Err(Refusal::InUse { .. })));
        assert!(matches!(excess_mib(159, 0, 160), Err(Refusal::InUse { .. })));
    }
}
