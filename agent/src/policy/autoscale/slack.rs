//! Gives back what a container has not needed for a whole window.

use std::collections::VecDeque;

use cgwarden_common::model::Nanos;

use crate::policy::estimate::{self, Margin};

/// The window is kept as this many peaks, and slack goes back at most once in each.
const SLICES: u64 = 8;

/// How many times the window can double for a container that keeps needing back what it gave.
const MAX_DOUBLINGS: u32 = 3;

/// Where growth is instant, slack that stayed away for this long was worth giving back.
const WORTH_IT: Nanos = Nanos(120_000_000_000);

/// A burst is given this long to end before the step that met it is found too large.
const SETTLING: Nanos = Nanos(60_000_000_000);

/// What one container has needed of one resource.
#[derive(Clone, Debug)]
pub struct Slack {
    window: Nanos,
    /// How many times the window has doubled.
    doublings: u32,
    /// Whether what it last gave back was soon needed again.
    came_back_soon: bool,
    /// When each slice began, and the most that was needed within it.
    peaks: VecDeque<(Nanos, u64)>,
    /// Nothing goes back before this.
    holds_until: Nanos,
    wanted_at: Option<Nanos>,
    shrank_at: Option<Nanos>,
    /// The limit that it had before its slack went back.
    cut_from: u64,
    /// Whether the container can have its slack back at once, and is safe until then.
    pub grows_instantly: bool,
}

/// How far a limit may fall.
#[derive(Clone, Copy)]
pub struct Descent {
    pub from: u64,
    /// The limit that covers the window's peaks.
    pub needed: u64,
    /// The limit that takes nothing from the container, not even cache.
    pub unnoticed: u64,
    pub floor: u64,
}

impl Slack {
    pub fn new(now: Nanos, window: Nanos) -> Self {
        Self {
            window,
            doublings: 0,
            came_back_soon: false,
            peaks: VecDeque::new(),
            holds_until: now + window,
            wanted_at: None,
            shrank_at: None,
            cut_from: 0,
            grows_instantly: false,
        }
    }

    fn window(&self) -> Nanos {
        Nanos(self.window.0.saturating_mul(1 << self.doublings))
    }

    fn slice(&self) -> Nanos {
        Nanos(self.window().0 / SLICES)
    }

    /// Notes the container's peak since the last call.
    pub fn observe(&mut self, now: Nanos, needed: u64) {
        let (window, slice) = (self.window(), self.slice());
        while self.peaks.pop_front_if(|(began, _)| *began + slice + window < now).is_some() {}
        match self.peaks.back_mut() {
            Some((began, peak)) if now < *began + slice => *peak = needed.max(*peak),
            _ => self.peaks.push_back((now, needed)),
        }
    }

    /// The window's peaks, with a margin.
    pub fn cover(&self, margin: Margin) -> Option<u64> {
        let peaks = Vec::from_iter(self.peaks.iter().map(|&(_, peak)| peak));
        estimate::cover(&peaks, peaks.len(), margin)
    }

    /// Notes that the container is short. If it gave something back lately, the window was too
    /// short for its rhythm. Where growth is instant, one such case may be chance.
    pub fn wanted_more(&mut self, now: Nanos) {
        if let Some(stood) = self.shrank_at.take().map(|at| now.saturating_sub(at)) {
            let is_soon = stood < self.window() && (!self.grows_instantly || stood < WORTH_IT);
            let was_soon = std::mem::replace(&mut self.came_back_soon, is_soon);
            if is_soon && (was_soon || !self.grows_instantly) {
                self.doublings = (self.doublings + 1).min(MAX_DOUBLINGS);
            } else if self.grows_instantly && stood >= WORTH_IT.max(self.window) {
                self.doublings = 0;
            }
        }
        self.wanted_at = Some(now);
    }

    /// The limit to return to, when a container is far short of what it once had.
    pub fn undo_cuts(&mut self) -> u64 {
        if self.grows_instantly { std::mem::take(&mut self.cut_from) } else { 0 }
    }

    /// The limit to go down to now, if any: a twentieth less at least, unless that reaches the floor.
    /// What the container may miss goes a quarter at a time.
    pub fn give_back(&mut self, now: Nanos, descent: Descent) -> Option<u64> {
        let Descent { from, needed, unnoticed, floor } = descent;
        let step = from - from / 4;
        let step = if self.grows_instantly { step.min(unnoticed) } else { step };
        let target = needed.max(floor).max(step);
        let since_want = self.wanted_at.map(|at| now.saturating_sub(at));
        let since_want = since_want.filter(|it| *it < self.window());
        let is_worth_it = match since_want {
            Some(since) => {
                let has_settled = since >= SETTLING.max(self.slice());
                self.grows_instantly && has_settled && target <= from - from / 8
            }
            None => target <= from - from / 20 || target == floor,
        };
        if now < self.holds_until || target >= from || !is_worth_it {
            return None;
        }
        self.holds_until = now + self.slice();
        self.shrank_at = Some(now);
        if since_want.is_none() {
            self.cut_from = from.max(self.cut_from);
        }
        Some(target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tick is an eightieth of the window of ten minutes.
    const TICK: u64 = 7_500_000_000;

    /// The limit at each tick, with a floor of 100. Growth goes to `grown` percent of the need.
    fn replay(
        grows_instantly: bool,
        (first, grown, cached): (u64, u64, u64),
        ticks: u64,
        needed: impl Fn(u64) -> u64,
    ) -> Vec<u64> {
        let mut slack = Slack { grows_instantly, ..Slack::new(Nanos(0), Nanos(80 * TICK)) };
        let mut from = first;
        let step = |tick| {
            let now = Nanos(tick * TICK);
            slack.observe(now, needed(tick));
            if needed(tick) > from {
                slack.wanted_more(now);
                from = needed(tick) * grown / 100;
            }
            let needed = slack.cover(Margin::flat(0.0)).unwrap();
            let descent = Descent { from, needed, unnoticed: cached, floor: 100 };
            from = slack.give_back(now, descent).unwrap_or(from);
            from
        };
        (0..ticks).map(step).collect()
    }

    fn limits(first: u64, ticks: u64, needed: impl Fn(u64) -> u64) -> Vec<u64> {
        replay(false, (first, 100, 0), ticks, needed)
    }

    #[test]
    fn with_instant_growth_what_is_empty_goes_at_once_and_cache_by_quarters() {
        let limits = replay(true, (1_000, 100, 400), 100, |_| 10);
        assert_eq!([limits[79], limits[80], limits[90]], [1_000, 400, 300]);
    }

    #[test]
    fn with_instant_growth_a_step_that_was_too_large_is_trimmed_once_the_burst_is_over() {
        let at_110 = |is_instant, grown| {
            replay(is_instant, (100, grown, 0), 111, |tick| if tick < 100 { 10 } else { 1_000 })
                [110]
        };
        assert_eq!(
            [at_110(true, 150), at_110(true, 110), at_110(false, 150)],
            [1_000, 1_100, 1_500]
        );
    }

    #[test]
    fn with_instant_growth_only_a_rhythm_that_keeps_coming_back_soon_keeps_its_room() {
        let least = |period| {
            let burst = |tick| if tick % period == 0 { 1_000 } else { 10 };
            replay(true, (1_000, 100, 0), 3_000, burst)[600..].iter().copied().min().unwrap()
        };
        assert_eq!([least(100), least(240)], [1_000, 100]);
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
