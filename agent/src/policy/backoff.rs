//! How long to wait before trying again.

use std::time::Duration;

/// Each rest is twice as long as the last, up to the longest.
#[derive(Clone, Copy)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn seconds(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_secs(first), longest: Duration::from_secs(longest) }
    }

    /// The rest that follows a failure, given the one before it.
    pub fn after(self, last: Option<Duration>) -> Duration {
        last.map_or(self.first, |last| self.longest.min(last * 2))
    }
}
