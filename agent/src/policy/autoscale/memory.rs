//! The room below a memory limit in which a rescue happens, and how far a limit grows.
//!
//! Above `memory.high` the kernel delays each charge of 256 KiB by 64 s times the square of the
//! overage, and never kills. Climbing a gap `G` above `H` therefore takes `64 G³ / (3 · 256 KiB · H²)`
//! seconds, and that many times less for as many threads. The gap is sized to take [`BOUGHT_SECONDS`].

use cgwarden_common::model::{Bytes, Nanos};

const BOUGHT_SECONDS: f64 = 2.0;
const CHARGE_BATCH: f64 = 262_144.0;
/// Each CPU can fault one in before it is first delayed.
const HUGE_PAGE: u64 = 2 << 20;
const MIB: u64 = 1 << 20;
const CREEP: Nanos = Nanos(60_000_000_000);

/// Where a container's usage is watched and slowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Levels {
    /// From here on, memory that cannot be reclaimed makes the limit grow.
    pub threshold: Bytes,
    /// The `memory.high` that buys the time for that, where one may be set.
    pub high: Option<Bytes>,
}

/// Whether the kernel can be made to slow a container down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RescueMode {
    /// Through `memory.high`, against as many threads as there are CPUs.
    Brake { cpus: u64 },
    /// No: all that helps is a head start.
    HeadStart,
}

impl RescueMode {
    pub fn below(self, Bytes(limit): Bytes) -> Levels {
        let Self::Brake { cpus } = self else {
            return Levels { threshold: Bytes(limit - limit / 4), high: None };
        };
        let cube =
            3.0 * BOUGHT_SECONDS * cpus as f64 * CHARGE_BATCH * (limit as f64).powi(2) / 64.0;
        let gap = (cube.cbrt() as u64).max(HUGE_PAGE * (cpus + 1)).min(limit / 8);
        Levels { threshold: Bytes(limit - gap - gap / 2), high: Some(Bytes(limit - gap)) }
    }

    /// The least limit, in whole MiB, under which `need` stays a tenth short of the threshold.
    pub fn limit_for(self, Bytes(need): Bytes) -> Bytes {
        let wanted = need.saturating_add(need / 10);
        let short_of = |limit: u64| wanted.saturating_sub(self.below(Bytes(limit)).threshold.0);
        let mut limit = wanted;
        while short_of(limit) > 0 && limit < i64::MAX.unsigned_abs() {
            limit += short_of(limit).max(4096);
        }
        Bytes(limit.checked_next_multiple_of(MIB).unwrap_or(limit))
    }

    /// The limit to grow to when `unreclaimable` bytes cannot be reclaimed, if that calls for growth. A
    /// half more at a time keeps the steps of a steep rise few. A limit that has `lasted` long may
    /// only have been crept up on, and where a throttle makes a second step safe, a small one will do.
    pub fn grown(self, limit: Bytes, unreclaimable: Bytes, lasted: Nanos) -> Option<Bytes> {
        let step =
            if self != Self::HeadStart && lasted >= CREEP { limit.0 / 10 } else { limit.0 / 2 };
        let stepped = Bytes(step.next_multiple_of(MIB)) + limit;
        (unreclaimable >= self.below(limit).threshold)
            .then(|| stepped.max(self.limit_for(unreclaimable)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_CPUS: RescueMode = RescueMode::Brake { cpus: 2 };

    /// The kernel's delays, added up charge by charge, for one thread.
    fn seconds_to_climb(limit: u64) -> f64 {
        let high = TWO_CPUS.below(Bytes(limit)).high.unwrap().0;
        let delays = (high..limit)
            .step_by(CHARGE_BATCH as usize)
            .map(|usage| 64.0 * ((usage - high) as f64 / high as f64).powi(2));
        delays.map(|delay| delay.min(2.0)).sum()
    }

    #[test]
    fn the_gap_buys_seconds_at_every_size_and_takes_little() {
        for limit in [32 * MIB, 64 * MIB, 1024 * MIB, 65_536 * MIB] {
            assert!(
                (3.0..12.0).contains(&seconds_to_climb(limit)),
                "{limit}: {}",
                seconds_to_climb(limit)
            );
            assert!(TWO_CPUS.below(Bytes(limit)).high >= Some(Bytes(limit - limit / 8)));
        }
    }

    #[test]
    fn a_limit_that_was_chosen_for_a_need_does_not_grow_for_it() {
        for mode in [TWO_CPUS, RescueMode::Brake { cpus: 256 }, RescueMode::HeadStart] {
            for need in [1, 10 * MIB, 57 * MIB, 1 << 40].map(Bytes) {
                assert_eq!(mode.grown(mode.limit_for(need), need, CREEP), None);
            }
        }
    }

    #[test]
    fn only_a_limit_that_has_lasted_under_a_throttle_grows_by_less_than_half() {
        let grown = |it: RescueMode, lasted| it.grown(Bytes(64 * MIB), Bytes(56 * MIB), lasted);
        let steps = [(TWO_CPUS, Nanos(0)), (TWO_CPUS, CREEP), (RescueMode::HeadStart, CREEP)];
        assert_eq!(steps.map(|(it, lasted)| grown(it, lasted).unwrap().0 / MIB), [96, 71, 96]);
    }
}
