//! What an interval says about the CPU quota that a container needs.

use std::fmt;

use cgwarden_common::model::{Millicores, Nanos};

use crate::policy::estimate::Margin;

/// What is kept between a peak and the quota.
pub const CPU_MARGIN: Margin = Margin::flat(0.25);

/// The period of the quotas that the agent sets.
const PERIOD: Nanos = Nanos(100_000_000);

/// A container's counters at one moment.
#[derive(Clone, Copy, Debug)]
pub struct CpuSample {
    pub at: Nanos,
    pub usage: Nanos,
    pub periods: u64,
    pub throttled_periods: u64,
}

/// The growth of those counters.
#[derive(Clone, Copy, Debug)]
pub struct CpuInterval(CpuSample);

impl CpuSample {
    pub fn since(self, earlier: Self) -> CpuInterval {
        CpuInterval(Self {
            at: self.at.saturating_sub(earlier.at),
            usage: self.usage.saturating_sub(earlier.usage),
            periods: self.periods.saturating_sub(earlier.periods),
            throttled_periods: self.throttled_periods.saturating_sub(earlier.throttled_periods),
        })
    }
}

impl CpuInterval {
    /// The quota to grow to. Any throttling asks for more, however low the average.
    pub fn grown(self, Millicores(limit): Millicores) -> Option<Millicores> {
        let CpuSample { periods, throttled_periods, .. } = self.0;
        let more = if 2 * throttled_periods > periods { limit } else { limit / 2 };
        (throttled_periods > 0).then(|| Millicores(limit.saturating_add(more).next_multiple_of(10)))
    }

    /// The quota that would have served it, with a quarter to spare.
    pub fn needed(self, limit: Millicores) -> Millicores {
        let Millicores(peak) = self.peak(limit);
        Millicores((peak + peak / 4).next_multiple_of(10))
    }

    /// A container that ran in few periods may have used all its time in one of them.
    pub fn peak(self, limit: Millicores) -> Millicores {
        let CpuSample { at: length, usage, periods, .. } = self.0;
        let active = Nanos(PERIOD.0.saturating_mul(periods));
        let span = if active.0 <= length.0 / 2 { PERIOD } else { active.min(length) };
        if self.0.throttled_periods > 0 {
            limit
        } else {
            usage.per(span).unwrap_or_default().min(limit)
        }
    }
}

impl fmt::Display for CpuInterval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CpuSample { at, usage, periods, throttled_periods } = self.0;
        write!(f, "throttled in {throttled_periods} of {periods} periods, using {usage} in {at}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(used_ms: u64, periods: u64, throttled_periods: u64) -> CpuInterval {
        CpuInterval(CpuSample {
            at: Nanos(1_000_000_000),
            usage: Nanos(used_ms * 1_000_000),
            periods,
            throttled_periods,
        })
    }

    #[test]
    fn throttling_raises_the_quota_however_low_the_average() {
        assert_eq!(second(30, 4, 2).grown(Millicores(130)), Some(Millicores(200)));
        assert_eq!(second(130, 10, 10).grown(Millicores(130)), Some(Millicores(260)));
        assert_eq!(second(120, 10, 0).grown(Millicores(130)), None);
    }

    #[test]
    fn a_burst_is_judged_by_its_peak_and_steady_use_by_its_rate() {
        assert_eq!(second(30, 3, 0).needed(Millicores(2_000)), Millicores(380));
        assert_eq!(second(400, 10, 0).needed(Millicores(2_000)), Millicores(500));
    }
}
