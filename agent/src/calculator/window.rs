//! The greatest of the values seen within a sliding window of time.

use std::collections::VecDeque;

use cgwarden_common::model::{Bytes, Nanos};

/// Holds only the values that may yet be the greatest, so they fall from front to back.
#[derive(Debug, Default)]
pub struct PeakWindow(VecDeque<(Nanos, Bytes)>);

impl PeakWindow {
    /// Adds a value, and returns the peak of the `length` of time that ends `now`.
    pub fn push(&mut self, now: Nanos, value: Bytes, length: Nanos) -> Bytes {
        while self.0.pop_back_if(|(_, earlier)| *earlier <= value).is_some() {}
        while self.0.pop_front_if(|(at, _)| *at + length < now).is_some() {}
        self.0.push_back((now, value));
        self.0.front().map_or(value, |&(_, peak)| peak)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_spike_shows_once_the_higher_one_has_left() {
        let mut window = PeakWindow::default();
        let peaks = [(0, 400), (4, 50), (8, 200), (10, 50), (11, 50), (19, 50)]
            .map(|(at, value)| window.push(Nanos(at), Bytes(value), Nanos(10)).0);
        assert_eq!(peaks, [400, 400, 400, 400, 200, 50]);
    }
}
