//! Counting each OOM kill once. Under `memory.oom.group`, as in a pod, the kernel counts its first
//! victim again with the rest of the group, but marks it only once.

use cgwarden_common::model::Nanos;

/// A kill's description and its counts are seen within this long of each other.
const SAME_TIME: Nanos = Nanos(3_000_000_000);

#[derive(Default)]
pub struct KillCounter {
    /// The kernel's count at the last pass, and ours.
    last: Option<(u64, u64)>,
    recent: Option<Recent>,
}

struct Recent {
    /// Both counts before these kills.
    before: (u64, u64),
    described: u64,
    until: Nanos,
}

impl KillCounter {
    pub fn new(is_newborn: bool) -> Self {
        Self { last: is_newborn.then_some((0, 0)), recent: None }
    }

    /// Takes note of a victim, before the count of the same pass.
    pub fn describe(&mut self, now: Nanos) {
        let Some(before) = self.last else { return };
        let recent = self.recent.get_or_insert(Recent { before, described: 0, until: now });
        (recent.described, recent.until) = (recent.described + 1, now + SAME_TIME);
    }

    /// Descriptions may have been lost, so that the kernel knows better.
    pub fn doubt(&mut self) {
        self.recent = None;
    }

    pub fn count(&mut self, now: Nanos, kernel: u64) -> u64 {
        let last = self.last.unwrap_or_default();
        let (before, described) =
            self.recent.as_ref().map_or((last, 0), |it| (it.before, it.described));
        let counted = kernel.saturating_sub(before.0);
        let again = counted.saturating_sub(described).min(described);
        let count = (before.1 + counted - again).max(last.1).min(kernel);
        self.last = Some((kernel, count));
        self.recent.take_if(|it| it.until <= now);
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pass each second, with how many victims it describes and the kernel's count.
    fn counts<const N: usize>(passes: [(u64, u64); N]) -> [u64; N] {
        let (mut counter, mut now) = (KillCounter::new(true), Nanos(0));
        passes.map(|(described, kernel)| {
            now += Nanos(1_000_000_000);
            (0..described).for_each(|_| counter.describe(now));
            counter.count(now, kernel)
        })
    }

    #[test]
    fn a_victim_counts_once_whenever_the_kernel_s_second_count_comes() {
        assert_eq!(counts([(1, 2), (3, 6)]), [1, 4]);
        assert_eq!(counts([(1, 1), (0, 2)]), [1, 1]);
        assert_eq!(counts([(1, 2), (1, 2)]), [1, 2]);
    }

    #[test]
    fn a_kill_that_nothing_describes_still_counts() {
        assert_eq!(counts([(0, 2), (1, 3), (0, 3), (0, 3), (0, 3), (0, 4)]), [2, 3, 3, 3, 3, 4]);
    }
}
