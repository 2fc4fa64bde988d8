//! What the daemon says that it has lost, and when. The wall clock is being stepped, so this keeps its own.

use std::ops::Range;
use std::time::{Duration, Instant};

use cgwarden_tests::{events, number};

/// The daemon sums up its losses once a minute.
const REPORTED_WITHIN: Duration = Duration::from_secs(70);

#[derive(Debug)]
pub struct Loss {
    pub time: Range<Instant>,
    /// How many it has yet to explain.
    count: usize,
}

impl Loss {
    /// Returns how many of the `missing` are left.
    pub fn explain(&mut self, missing: usize) -> usize {
        let explained = missing.min(self.count);
        self.count -= explained;
        missing - explained
    }
}

#[derive(Default)]
pub struct Losses {
    pub all: Vec<Loss>,
    after: u64,
}

impl Losses {
    /// Takes in those that have been reported since the last look.
    pub fn look(&mut self) {
        for event in events(&format!("--kind degraded --after {}", self.after)) {
            self.after = number(&event, "sequence");
            let reason = event["reason"].as_str().unwrap();
            println!("degraded: {reason}");
            let endings =
                [" events were lost", " removals and OOM kills found no room in the kernel"];
            let count = endings.iter().find_map(|it| reason.strip_suffix(it)?.rsplit(' ').next());
            let now = Instant::now();
            let time = now.checked_sub(REPORTED_WITHIN).unwrap_or(now)..now;
            self.all.extend(count.map(|it| Loss { time, count: it.parse().unwrap() }));
        }
    }
}
