//! Which of a container's cache it needs. Only the outcome can tell: cache is *hot* if the container
//! reads it back when it is dropped.

use cgwarden_common::model::{Bytes, Nanos};

/// Refaults are judged over at least this long.
const MIN_INTERVAL: Nanos = Nanos(100_000_000);

/// Readings may pause while a container is idle, which must not dilute what follows.
const MAX_INTERVAL: Nanos = Nanos(10_000_000_000);

/// A trickle that would take longer than this to turn the cache over proves nothing.
const TURNOVER: Nanos = Nanos(120_000_000_000);

/// Cache that has room leaves no trace of its use, so a proof lasts only so long. The next refaults
/// bring all of it back.
const PROOF_LASTS: Nanos = Nanos(600_000_000_000);

/// The cache that may be in use without ever showing as hot. Whether mapped pages are in use could be
/// found out only by stalling whoever uses them. Where refaults are not counted, as on v1 of Linux
/// 5.10, not even that would show, so all cache is in doubt.
pub fn cache_in_doubt<T>(refaulted: Option<Bytes>, mapped: T, cache: T) -> T {
    if refaulted.is_some() { mapped } else { cache }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct HotCache {
    /// The last count of refaults, and when it was read.
    last: Option<(Nanos, Bytes)>,
    amount: Bytes,
    proved_at: Nanos,
}

impl HotCache {
    /// Takes the count of all that has been `refaulted`, beside the `cache` that there is now.
    pub fn observe(&mut self, now: Nanos, refaulted: Bytes, cache: Bytes) {
        let (at, before) = *self.last.get_or_insert((now, refaulted));
        if now < at + MIN_INTERVAL {
            return;
        }
        self.last = Some((now, refaulted));
        let (read_back, interval) = (refaulted.saturating_sub(before), now.saturating_sub(at));
        let turnovers = read_back.0 as f64 / cache.0.max(1) as f64;
        if turnovers * TURNOVER.0 as f64 >= interval.min(MAX_INTERVAL).0 as f64 {
            self.prove(now, (self.amount + read_back).min(cache));
        }
    }

    /// Notes that this much is needed, however that was found.
    pub fn prove(&mut self, now: Nanos, amount: Bytes) {
        (self.amount, self.proved_at) = (amount, now);
    }

    pub fn amount(&self, now: Nanos) -> Bytes {
        if now < self.proved_at + PROOF_LASTS { self.amount } else { Bytes(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is hot of a cache of 1,000, after each third of the time that a proof lasts.
    fn hot<const N: usize>(refaulted: [u64; N]) -> [u64; N] {
        let (mut hot, mut now) = (HotCache::default(), Nanos(0));
        refaulted.map(|count| {
            now += Nanos(PROOF_LASTS.0 / 3);
            hot.observe(now, Bytes(count), Bytes(1_000));
            hot.amount(now).0
        })
    }

    #[test]
    fn what_is_read_back_is_hot_up_to_all_of_the_cache() {
        assert_eq!(hot([7_000, 7_400, 7_800, 9_000]), [0, 400, 800, 1_000]);
    }

    #[test]
    fn a_trickle_proves_nothing() {
        assert_eq!(hot([0, 50, 100, 150]), [0; 4]);
    }

    #[test]
    fn a_proof_lapses_and_the_next_refaults_renew_all_of_it() {
        assert_eq!(hot([0, 600, 600, 600, 600, 700]), [0, 600, 600, 600, 0, 700]);
    }
}
