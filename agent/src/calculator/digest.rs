//! Paces the reports of a loss that can recur on every pass, lest they push other events out.

use std::time::Duration;

use super::timer::Timer;

const INTERVAL: Duration = Duration::from_secs(60);

/// Reports the first loss at once, and then at most one sum a minute.
pub struct Digest {
    timer: Timer,
    reported: u64,
}

impl Default for Digest {
    fn default() -> Self {
        Self { timer: Timer::new(INTERVAL), reported: 0 }
    }
}

impl Digest {
    /// The part of the running `total` to report now.
    pub fn news(&mut self, total: u64) -> Option<u64> {
        (total > self.reported && self.timer.take())
            .then(|| total - std::mem::replace(&mut self.reported, total))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_loss_is_news_at_once_and_the_rest_are_summed() {
        let mut digest = Digest::default();
        assert_eq!([0, 2, 5, 9].map(|total| digest.news(total)), [None, Some(2), None, None]);
        digest.timer = Timer::new(Duration::ZERO);
        assert_eq!([9, 9].map(|total| digest.news(total)), [Some(7), None]);
    }
}
