//! How long to wait before trying again.

use std::time::Duration;

use cgwarden_common::model::Nanos;

/// Each delay is twice as long as the last, up to the longest.
#[derive(Clone, Copy)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn seconds(first: u64, longest: u64) -> Self {
        Self::millis(first * 1_000, longest * 1_000)
    }

    pub const fn millis(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_millis(first), longest: Duration::from_millis(longest) }
    }

    /// The delay that follows a failure, given the one before it.
    pub fn after(self, last: Option<Duration>) -> Duration {
        last.map_or(self.first, |last| self.longest.min(last * 2))
    }
}

/// When something that has failed may be tried again. The default has not failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retry {
    pub at: Nanos,
    delay: Option<Duration>,
}

impl Retry {
    pub fn fail(&mut self, now: Nanos, backoff: Backoff) {
        let delay = backoff.after(self.delay);
        *self = Self { at: now + delay.into(), delay: Some(delay) };
    }

    pub fn is_due(self, now: Nanos) -> bool {
        self.at <= now
    }

    pub fn has_failed(self) -> bool {
        self.delay.is_some()
    }
}
