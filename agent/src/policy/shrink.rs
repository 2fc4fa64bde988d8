//! Whether a memory limit can be lowered without killing anything.

use cgwarden_common::model::Bytes;
use serde::{Deserialize, Serialize};

use super::Refusal;

/// A cgroup's memory at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    #[serde(rename = "memory_bytes")]
    pub usage: Bytes,
    /// The part that can be dropped without swap.
    #[serde(rename = "reclaimable_bytes")]
    pub cache: Bytes,
}

impl Footprint {
    /// The part that only the workload can give up.
    pub fn unreclaimable(self) -> Bytes {
        self.usage.saturating_sub(self.cache)
    }
}

/// The usage to reclaim down to. It leaves room for what is allocated between the last reading
/// and the write.
pub fn goal(limit: Bytes) -> Bytes {
    limit.saturating_sub(Bytes((limit.0 / 16).min(16 << 20)))
}

/// How much must be reclaimed before the limit is lowered to `limit`, if anything.
pub fn excess(footprint: Footprint, limit: Bytes) -> Result<Option<Bytes>, Refusal> {
    if footprint.unreclaimable() > goal(limit) {
        return Err(Refusal::InUse { limit, footprint });
    }
    Ok((footprint.usage > limit).then(|| footprint.usage.saturating_sub(goal(limit))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excess_mib(usage: u64, cache: u64, limit: u64) -> Result<Option<u64>, Refusal> {
        let footprint = Footprint { usage: Bytes(usage << 20), cache: Bytes(cache << 20) };
        Ok(excess(footprint, Bytes(limit << 20))?.map(|excess| excess.0 >> 20))
    }

    #[test]
    fn cache_is_reclaimed_to_below_the_limit() {
        assert_eq!(excess_mib(420, 400, 160), Ok(Some(270)));
        assert_eq!(excess_mib(100, 0, 160), Ok(None));
    }

    #[test]
    fn other_memory_must_fit_with_room_to_spare() {
        assert!(matches!(excess_mib(300, 0, 200), Err(Refusal::InUse { .. })));
        assert!(matches!(excess_mib(159, 0, 160), Err(Refusal::InUse { .. })));
    }
}
