//! Gives back what a container has not needed for a whole window.

use std::collections::VecDeque;

use cgwarden_common::model::Nanos;

/// The window is kept as this many peaks, and slack goes back at most once in each.
const SLICES: u64 = 8;

/// How many times the window can double for a container that keeps needing back what it gave.
const MAX_REGRETS: u32 = 3;

/// What one container has needed of one resource.
#[derive(Clone, Debug)]
pub struct Slack {
    window: Nanos,
    regrets: u32,
    /// When each slice began, and the greatest limit that was needed within it.
    peaks: VecDeque<(Nanos, u64)>,
    /// Nothing goes back before this.
    holds_until: Nanos,
    shrank_at: Option<Nanos>,
}

impl Slack {
    pub fn new(now: Nanos, window: Nanos) -> Self {
        Self {
            window,
            regrets: 0,
            peaks: VecDeque::new(),
            holds_until: now + window,
            shrank_at: None,
        }
    }

    fn window(&self) -> Nanos {
        Nanos(self.window.0.saturating_mul(1 << self.regrets))
    }

    fn slice(&self) -> Nanos {
        Nanos(self.window().0 / SLICES)
    }

    /// Notes the limit that would have served the container's peak since the last call.
    pub fn observe(&mut self, now: Nanos, needed: u64) {
        let (window, slice) = (self.window(), self.slice());
        while self.peaks.pop_front_if(|(began, _)| *began + slice + window < now).is_some() {}
        match self.peaks.back_mut() {
            Some((began, peak)) if now < *began + slice => *peak = needed.max(*peak),
            _ => self.peaks.push_back((now, needed)),
        }
    }

    /// Notes that the container is short. If it gave something back lately, the window was too
    /// short for its rhythm.
    pub fn wanted_more(&mut self, now: Nanos) {
        if self.shrank_at.take().is_some_and(|at| now < at + self.window()) {
            self.regrets = (self.regrets + 1).min(MAX_REGRETS);
        }
        self.holds_until = now + self.window();
    }

    /// The limit to go down to now, if any: a quarter less at most, and a twentieth at least unless
    /// that reaches the floor.
    pub fn give_back(&mut self, now: Nanos, limit: u64, floor: u64) -> Option<u64> {
        let needed = self.peaks.iter().map(|&(_, peak)| peak).max()?;
        let target = needed.max(floor).max(limit - limit / 4);
        let is_worth_it = target <= limit - limit / 20 || target == floor;
        (now >= self.holds_until && target < limit && is_worth_it).then(|| {
            (self.holds_until, self.shrank_at) = (now + self.slice(), Some(now));
            target
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit at each tick, with a window of 80 ticks and a floor of 100.
    fn limits(first: u64, ticks: u64, needed: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut slack, mut limit) = (Slack::new(Nanos(0), Nanos(80)), first);
        let step = |tick| {
            slack.observe(Nanos(tick), needed(tick));
            if needed(tick) > limit {
                slack.wanted_more(Nanos(tick));
                limit = needed(tick);
            }
            limit = slack.give_back(Nanos(tick), limit, 100).unwrap_or(limit);
            limit
        };
        (0..ticks).map(step).collect()
    }

    #[test]
    fn slack_goes_back_slowly_and_down_to_the_floor() {
        let limits = limits(1_000, 300, |_| 10);
        assert_eq!((limits[79], limits[80], limits[89], limits[299]), (1_000, 750, 750, 100));
    }

    #[test]
    fn one_peak_in_the_window_outweighs_any_average() {
        assert_eq!(
            limits(1_000, 1_000, |tick| if tick % 70 == 0 { 960 } else { 10 }),
            [1_000; 1_000]
        );
    }

    #[test]
    fn a_rhythm_longer_than_the_window_does_not_make_it_oscillate() {
        let limits = limits(1_000, 3_000, |tick| if tick % 200 == 0 { 1_000 } else { 10 });
        assert!(limits[..400].iter().any(|&limit| limit < 1_000));
        assert_eq!(limits[600..], [1_000; 2_400]);
    }
}
