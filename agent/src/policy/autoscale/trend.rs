//! Where memory is heading, for a container whose resize takes seconds and that nothing can slow.

use cgwarden_common::model::{Bytes, Nanos};

/// How far ahead to look: several times what the API server and the kubelet take.
const LEAD: Nanos = Nanos(20_000_000_000);

const MIN_INTERVAL: Nanos = Nanos(500_000_000);

#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    last: Option<(Nanos, Bytes)>,
    /// What the last two intervals would each add within the lead.
    gains: [u64; 2],
}

impl Trend {
    /// Only growth that has lasted for two intervals counts, so one step is not taken for a slope.
    pub fn forecast(&mut self, now: Nanos, usage: Bytes) -> Bytes {
        let (at, before) = *self.last.get_or_insert((now, usage));
        if at + MIN_INTERVAL <= now {
            let grown = u128::from(usage.saturating_sub(before).0);
            let gain = grown * u128::from(LEAD.0) / u128::from(now.0 - at.0);
            self.gains = [self.gains[1], gain.try_into().unwrap_or(u64::MAX)];
            self.last = Some((now, usage));
        }
        Bytes(usage.0.saturating_add(self.gains[0].min(self.gains[1])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forecasts<const N: usize>(each_second: [u64; N]) -> [u64; N] {
        let (mut trend, mut now) = (Trend::default(), Nanos(0));
        each_second.map(|usage| {
            now += Nanos(1_000_000_000);
            trend.forecast(now, Bytes(usage)).0
        })
    }

    #[test]
    fn a_slope_is_followed_and_a_step_is_not() {
        assert_eq!(forecasts([10, 12, 14, 14]), [10, 12, 54, 14]);
        assert_eq!(forecasts([10, 10, 90, 90, 20]), [10, 10, 90, 90, 20]);
    }
}
