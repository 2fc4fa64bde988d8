//! Paces work that is done on some passes only.

use std::time::Duration;

use cgwarden_common::model::Nanos;

use crate::kernel::host;

pub struct Timer {
    interval: Nanos,
    next: Nanos,
}

impl Timer {
    /// It is due at once.
    pub fn new(interval: Duration) -> Self {
        Self { interval: interval.into(), next: Nanos(0) }
    }

    /// Says whether it is due, and if so starts it again.
    pub fn take(&mut self) -> bool {
        let now = host::monotonic();
        let is_due = now >= self.next;
        if is_due {
            self.next = now + self.interval;
        }
        is_due
    }
}
