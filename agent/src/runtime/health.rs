//! Whether control is working, for those who must know even when it is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use cgwarden_common::model::Nanos;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::kernel::host;

/// The loop never blocks, so one that is at one thing for this long has hung.
const LOOP_HUNG_AFTER: Duration = Duration::from_secs(10);

/// Reading procfs can stall on a large process, so enforcement gets longer.
const ENFORCEMENT_HUNG_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Health {
    busy_since: Since,
    locked_out_since: Since,
    enforcement_waits_since: Since,
    last_heartbeat: Since,
    /// The name of a thread that has panicked.
    dead_thread: watch::Sender<Option<String>>,
    /// What was wrong with the stored state when it was last read.
    state_problems: Mutex<Vec<String>>,
}

/// A time that one thread sets and others read, without a lock that the first could hang with.
#[derive(Default)]
struct Since(AtomicU64);

impl Since {
    fn set(&self, at: Option<Nanos>) {
        self.0.store(at.map_or(0, |at| at.0), Relaxed);
    }

    fn elapsed(&self) -> Duration {
        match self.0.load(Relaxed) {
            0 => Duration::ZERO,
            at => host::monotonic().saturating_sub(Nanos(at)).into(),
        }
    }
}

impl Health {
    pub fn set_busy(&self, since: Option<Nanos>) {
        self.busy_since.set(since);
    }

    /// For while the loop waits for the stored state, or for another command to let go of it.
    pub fn set_locked_out(&self, since: Option<Nanos>) {
        self.locked_out_since.set(since);
    }

    pub fn set_enforcement_waiting(&self, since: Option<Nanos>) {
        self.enforcement_waits_since.set(since);
    }

    pub fn note_heartbeat(&self) {
        self.last_heartbeat.set(Some(host::monotonic()));
    }

    /// The longest for which the guardian may have heard nothing.
    pub fn silent_for(&self) -> Duration {
        self.last_heartbeat.elapsed()
    }

    pub fn set_state_problems(&self, problems: Vec<String>) {
        *self.state_problems.lock() = problems;
    }

    /// For how long the loop has been at its current piece of work.
    pub fn busy_for(&self) -> Duration {
        self.busy_since.elapsed()
    }

    /// For how long an alarm would have gone unanswered.
    pub fn unresponsive_for(&self) -> Duration {
        self.busy_for().max(self.locked_out_since.elapsed())
    }

    /// Why only a restart will help, if that is so.
    pub fn failure(&self) -> Option<String> {
        let (busy, waited) = (self.busy_for(), self.enforcement_waits_since.elapsed());
        if let Some(thread) = &*self.dead_thread.borrow() {
            Some(format!("the thread `{thread}` has died"))
        } else if busy > LOOP_HUNG_AFTER {
            Some(format!("the control loop has been stuck for {}s", busy.as_secs()))
        } else if waited > ENFORCEMENT_HUNG_AFTER {
            Some(format!(
                "a measurement for `elastic` or `poll` has been stuck for {}s",
                waited.as_secs()
            ))
        } else {
            None
        }
    }

    pub fn problems(&self) -> Vec<String> {
        self.failure().into_iter().chain(self.state_problems.lock().clone()).collect()
    }

    /// Waits until a thread that control depends on has died, and says which.
    pub async fn death(&self) -> String {
        _ = self.dead_thread.subscribe().wait_for(Option::is_some).await;
        self.failure().unwrap_or_default()
    }

    /// Runs work that control depends on, and takes note if it panics.
    pub fn vital<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        struct Guard<'a>(&'a Health);

        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                if thread::panicking() {
                    let name = thread::current().name().unwrap_or_default().to_owned();
                    self.0.dead_thread.send_replace(Some(name));
                }
            }
        }

        let _guard = Guard(self);
        work()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_vital_thread_that_panics_is_named() {
        let health = Arc::new(Health::default());
        health.vital(|| ());
        assert_eq!(health.failure(), None);

        let shared = Arc::clone(&health);
        let doomed = thread::Builder::new()
            .name("control".into())
            .spawn(move || shared.vital(|| panic!("a bug")));

        assert_eq!(health.death().await, "the thread `control` has died");
        assert!(doomed.unwrap().join().is_err());
    }
}
