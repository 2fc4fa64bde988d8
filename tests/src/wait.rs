//! Waiting on a condition, never on a sleep.

use std::thread;
use std::time::{Duration, Instant};

/// Generous, because an emulated guest on a busy host is slow. Only a failing test waits it out.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Waits until `condition` holds. `what` completes the sentence "Waited in vain until ...".
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

/// Waits until `probe` finds something, and returns it.
#[track_caller]
pub fn eventually_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(probe) else { panic!("waited {TIMEOUT:?} in vain until {what}") };
    found
}

/// Like [`eventually_some`], but gives up quietly.
pub(crate) fn poll<T>(probe: impl FnMut() -> Option<T>) -> Option<T> {
    poll_for(TIMEOUT, Duration::from_millis(50), probe)
}

/// Like [`eventually_some`], but at a pace of the caller's, and gives up quietly.
pub fn poll_for<T>(
    timeout: Duration,
    longest_pause: Duration,
    mut probe: impl FnMut() -> Option<T>,
) -> Option<T> {
    let deadline = Instant::now() + timeout;
    let mut pause = longest_pause / 32;
    loop {
        let found = probe();
        if found.is_some() || Instant::now() > deadline {
            return found;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(longest_pause);
    }
}
