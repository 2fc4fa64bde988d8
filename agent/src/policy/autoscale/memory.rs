//! The room below a memory limit in which a rescue happens, and how far a limit grows.
//!
//! Above `memory.high` the kernel delays each charge of 64 pages by 64 s times the square of the
//! overage, and never kills. It skips a delay under 10 ms, so the first 1.25% are free. Climbing from
//! there, `F`, to a gap `G` above `H` takes `64 (G³ - F³) / (3 · batch · H²)` seconds, and that many
//! times less for as many threads. The gap is sized to take [`BOUGHT_SECONDS`].

use cgwarden_common::model::{Bytes, Nanos};

use crate::kernel::host::huge_page;
use crate::policy::MIB;
use crate::policy::estimate::Margin;

const BOUGHT_SECONDS: f64 = 2.0;
/// An owner may have other changes to finish first, and on a busy node each takes seconds.
const BOUGHT_SECONDS_WITH_OWNER: f64 = 8.0;
const FREE_OVERAGE: f64 = 0.0125;
const MAX_DELAY_SECONDS: f64 = Brake::MAX_DELAY.0 as f64 / 1e9;
const CREEP: Nanos = Nanos(60_000_000_000);

/// What is kept between a need and the threshold.
pub const MEMORY_MARGIN: Margin = Margin::flat(0.1);

/// The margin for a need that a brake and an instant rescue protect. It only spares the container
/// some rescues, so one that is large and steady can do with less.
pub fn close_margin(Bytes(need): Bytes) -> Margin {
    let base = ((32 * MIB) as f64 / need.max(1) as f64).clamp(0.02, MEMORY_MARGIN.base);
    Margin { base, most_for_spread: MEMORY_MARGIN.base - base, for_youth: 0.0 }
}

/// What the strength of a brake depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Brake {
    /// It is to hold as many threads.
    pub cpus: u64,
    pub page_size: u64,
    /// Whether it has to hold until an owner has answered.
    pub awaits_owner: bool,
    /// The longest that one charge may be delayed, if the workload has a deadline to keep.
    pub longest_delay: Option<Nanos>,
}

impl Brake {
    /// The longest that the kernel delays one charge.
    pub const MAX_DELAY: Nanos = Nanos(2_000_000_000);

    pub const fn new(cpus: u64, page_size: u64) -> Self {
        Self { cpus, page_size, awaits_owner: false, longest_delay: None }
    }

    fn batch(self) -> f64 {
        64.0 * self.page_size as f64
    }

    fn gap(self, limit: u64) -> u64 {
        let (high, threads) = (limit as f64, self.cpus as f64);
        // Each CPU can fault one in before it is first delayed.
        let huge = huge_page(self.page_size);
        let (seconds, huge_pages) = match self.awaits_owner {
            true => (BOUGHT_SECONDS_WITH_OWNER, (huge * (self.cpus + 4)).min(limit / 4)),
            false => (BOUGHT_SECONDS, (huge * (self.cpus + 1)).min(limit / 8)),
        };
        let climb = 3.0 * seconds * threads * self.batch() * high.powi(2) / 64.0;
        let gap = (climb + (FREE_OVERAGE * high).powi(3)).cbrt().max(0.03 * high) as u64;
        let gap = gap.min(limit / 4).max(huge_pages);
        let seconds = self.longest_delay.map(|it| it.0 as f64 / 1e9);
        let overage = seconds.filter(|it| *it < MAX_DELAY_SECONDS).map(|it| (it / 64.0).sqrt());
        overage.map_or(gap, |it| gap.min((high * it / (1.0 + it)) as u64))
    }

    /// The `memory.high` below a limit.
    pub fn high(self, Bytes(limit): Bytes) -> Bytes {
        Bytes(limit - self.gap(limit))
    }

    /// How long a thread on every CPU takes from `high` to `limit`.
    pub fn time_bought(self, high: Bytes, limit: Bytes) -> Nanos {
        const SLICES: u16 = 256;
        let slice = limit.saturating_sub(high).0 as f64 / f64::from(SLICES);
        let overages = (0..SLICES).map(|it| (f64::from(it) + 0.5) * slice / high.0.max(1) as f64);
        let delays = overages.filter(|it| *it > FREE_OVERAGE).map(|it| 64.0 * it * it);
        let seconds =
            delays.map(|it| it.min(MAX_DELAY_SECONDS)).sum::<f64>() * slice / self.batch();
        Nanos((1e9 * seconds / self.cpus.max(1) as f64) as u64)
    }

    /// Whether the kernel delays a workload at this usage, and so has failed to reclaim.
    pub fn is_holding(high: Bytes, usage: Bytes) -> bool {
        usage.saturating_sub(high).0 > MIB + (FREE_OVERAGE * high.0 as f64) as u64
    }
}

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
    /// Through `memory.high`.
    Brake(Brake),
    /// No: all that helps is a head start.
    HeadStart,
}

impl RescueMode {
    pub fn below(self, Bytes(limit): Bytes) -> Levels {
        let Self::Brake(brake) = self else {
            return Levels { threshold: Bytes(limit - limit / 4), high: None };
        };
        let gap = brake.gap(limit);
        let lead = if brake.awaits_owner { gap / 4 } else { gap / 2 };
        Levels { threshold: Bytes(limit - gap - lead), high: Some(Bytes(limit - gap)) }
    }

    /// The least limit, in whole MiB, under which `need` stays a tenth short of the threshold.
    pub fn limit_for(self, Bytes(need): Bytes) -> Bytes {
        self.limit_above(Bytes(need.saturating_add(need / 10)))
    }

    /// The least limit, in whole MiB, with a threshold of `wanted`.
    pub fn limit_above(self, Bytes(wanted): Bytes) -> Bytes {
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

    const TWO_CPUS: RescueMode = RescueMode::Brake(Brake::new(2, 4096));

    /// The kernel's delays, added up charge by charge and shared among a thread on every CPU.
    fn seconds_to_climb(brake: Brake, limit: u64) -> f64 {
        let high = brake.high(Bytes(limit)).0;
        let delays = (high..limit)
            .step_by(64 * brake.page_size as usize)
            .map(|usage| 64.0 * ((usage - high) as f64 / high as f64).powi(2));
        delays.filter(|it| *it > 0.01).map(|it| it.min(2.0)).sum::<f64>() / brake.cpus as f64
    }

    #[test]
    fn the_gap_buys_seconds_at_every_size_and_on_every_machine() {
        let small = [32, 64, 1_024, 65_536].map(|mib| (mib, 2, 4_096));
        for (mib, cpus, page_size) in
            small.into_iter().chain([(256, 192, 4_096), (256, 2, 65_536), (4_096, 64, 65_536)])
        {
            let (brake, limit) = (Brake::new(cpus, page_size), Bytes(mib * MIB));
            let (seconds, high) = (seconds_to_climb(brake, limit.0), brake.high(limit));
            let told = brake.time_bought(high, limit).0 as f64 / 1e9;
            // A quarter of so small a limit is all that so many CPUs get.
            let least = if cpus == 192 { 1.7 } else { 2.0 };
            assert!(
                seconds >= least && (told / seconds - 1.0).abs() < 0.2,
                "{mib}: {seconds}, {told}"
            );
            assert!(
                high.0 >= limit.0 - limit.0 / if (cpus, page_size) == (2, 4_096) { 8 } else { 4 }
            );
        }
    }

    #[test]
    fn no_delay_within_the_gap_is_longer_than_the_workload_bears() {
        for (mib, millis) in [(48, 100), (48, 500), (256, 50), (4_096, 20)] {
            let longest_delay = Some(Nanos(millis * 1_000_000));
            let high = Brake { longest_delay, ..Brake::new(16, 4096) }.high(Bytes(mib * MIB));
            let overage = (mib * MIB - high.0) as f64 / high.0 as f64;
            let delay = 64_000.0 * overage.powi(2) / millis as f64;
            assert!((0.99..=1.0).contains(&delay), "{mib}: {delay}");
        }
    }

    #[test]
    fn a_limit_that_was_chosen_for_a_need_does_not_grow_for_it() {
        for mode in [TWO_CPUS, RescueMode::Brake(Brake::new(256, 4096)), RescueMode::HeadStart] {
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
