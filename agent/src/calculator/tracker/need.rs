//! A cgroup's need, and its peak, from the splits of its memory and the usage in between.
//!
//! Between two splits only the usage is known. The need at its highest was that less the cache of the
//! moment, which is taken to lie between the least and the most that was seen in that span.

use cgwarden_common::model::{Bytes, MemorySplit, Nanos, Need, Readings};

use crate::policy::need::HotCache;

#[derive(Default)]
pub struct NeedTracker {
    /// The last split, and when it was first seen.
    split: Option<(MemorySplit, Nanos)>,
    hot: HotCache,
    /// Since that split: the highest usage, and the most inactive page cache.
    highest: Bytes,
    most_cache: Bytes,
    /// The peak need lies between these.
    peak: [Bytes; 2],
}

impl NeedTracker {
    /// If a cgroup was seen being `born`, the refaults before its first split count too.
    pub fn new(born: Option<Nanos>) -> Self {
        let mut new = Self::default();
        if let Some(at) = born {
            new.hot.observe(at, Bytes(0), Bytes(0));
        }
        new
    }

    /// Completes the readings of one pass, in which the usage has reached `highest`. The last of a
    /// cgroup that has ended get the last split that there was. Returns the highest need that this
    /// pass has learnt of.
    pub fn complete(
        &mut self,
        readings: &mut Readings,
        highest: Bytes,
        now: Nanos,
        is_live: bool,
    ) -> Option<Bytes> {
        let memory = readings.memory?;
        let mut in_span = Bytes(0);
        let inactive = memory.usage.saturating_sub(memory.working_set.unwrap_or(memory.usage));
        self.highest = self.highest.max(highest);
        self.most_cache = self.most_cache.max(inactive);

        let counts = |it: &MemorySplit| (it.unreclaimable, it.reclaimable, it.swap, it.refaulted);
        let is_new =
            |new: &MemorySplit| self.split.is_none_or(|(old, _)| counts(&old) != counts(new));
        if let Some(split) = readings.memory_split.filter(is_new) {
            let cache = split.reclaimable.unwrap_or_default();
            if let Some(refaulted) = split.refaulted {
                self.hot.observe(now, refaulted, cache);
            }
            in_span = self.end_span(cache, now);
            self.split = Some((split, now));
        } else if !is_live {
            in_span = self.end_span(inactive, now);
        }

        let split = self.split.map(|(split, _)| split);
        readings.memory_split = readings.memory_split.or(split.filter(|_| !is_live));
        let unreclaimable = split.and_then(|it| it.unreclaimable);
        // One that came and went between two splits has only its working set.
        let kept = unreclaimable.or(memory.working_set.filter(|_| !is_live))?;
        let need = kept + self.hot(now) + self.swap();
        self.peak = self.peak.map(|bound| bound.max(need));
        readings.need = Some(Need {
            now: need,
            hot: self.hot(now),
            peak: self.peak[0],
            peak_error: self.peak[1].saturating_sub(self.peak[0]),
            age: self.split.map_or(Nanos(0), |(_, at)| now.saturating_sub(at)),
            source: split.map_or(memory.source, |it| it.source),
        });
        Some(need.max(in_span))
    }

    fn hot(&self, now: Nanos) -> Bytes {
        let cache = self.split.and_then(|(it, _)| it.reclaimable).unwrap_or_default();
        self.hot.amount(now).min(cache)
    }

    fn swap(&self) -> Bytes {
        self.split.and_then(|(it, _)| it.swap).unwrap_or_default()
    }

    /// Ends a span at which there is this much `cache`. Returns the least that its peak need was.
    fn end_span(&mut self, cache: Bytes, now: Nanos) -> Bytes {
        let before = self.split.and_then(|(it, _)| it.reclaimable).unwrap_or_default();
        let caches = [before.max(cache).max(self.most_cache), before.min(cache)];
        let (hot, swap) = (self.hot.amount(now), self.swap());
        let bounds = caches.map(|it| self.highest.saturating_sub(it.saturating_sub(hot)) + swap);
        self.peak = [0, 1].map(|bound| self.peak[bound].max(bounds[bound]));
        (self.highest, self.most_cache) = (Bytes(0), Bytes(0));
        bounds[0]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The need, its peak and the error of that, after passes of the highest usage, the memory that
    /// cannot be reclaimed, and the cache.
    fn after(passes: &[[u64; 3]]) -> [u64; 3] {
        after_reading_back(0, passes)
    }

    /// The same, with this much refaulted in each pass.
    fn after_reading_back(refaults: u64, passes: &[[u64; 3]]) -> [u64; 3] {
        let (mut tracker, mut last) = (NeedTracker::default(), None);
        for (second, &[highest, kept, cache]) in (0..).zip(passes) {
            let mut readings = serde_json::from_value(json!({
                "memory_bytes": kept + cache, "memory_source": "ebpf", "memory_anon_bytes": kept,
                "memory_file_bytes": cache, "memory_shmem_bytes": 0, "memory_swap_bytes": 0,
                "memory_reclaimable_bytes": cache, "memory_unreclaimable_bytes": kept,
                "memory_refaulted_bytes": second * refaults, "memory_split_source": "cgroupfs",
            }))
            .unwrap();
            tracker.complete(&mut readings, Bytes(highest), Nanos(second << 30), true);
            last = readings.need;
        }
        last.map(|it| [it.now.0, it.peak.0, it.peak_error.0]).unwrap()
    }

    #[test]
    fn a_spike_between_two_splits_counts_and_the_cache_beside_it_does_not() {
        assert_eq!(after(&[[30, 10, 20], [420, 11, 20]]), [11, 400, 0]);
    }

    #[test]
    fn cache_that_grew_meanwhile_is_the_error_and_not_the_peak() {
        assert_eq!(after(&[[10, 10, 0], [310, 10, 300]]), [10, 10, 300]);
    }

    #[test]
    fn cache_that_was_read_back_beside_a_spike_counts_with_it() {
        assert_eq!(after_reading_back(120, &[[10, 10, 0], [250, 0, 120]]), [120, 250, 0]);
    }
}
