//! Keeps a container from asking again while it is being answered, or has just been refused.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::policy::Backoff;

const AFTER_REFUSAL: Backoff = Backoff::seconds(2, 256);

/// The requests of one kind by one container. It holds when the last was refused, if it was, and
/// how long to rest from then.
#[derive(Default)]
pub struct Pace(Arc<Mutex<Option<(Instant, Duration)>>>);

impl Pace {
    /// Starts `request`, unless it is too soon. It ends with whether it was accepted.
    pub fn attempt(&self, request: impl Future<Output = bool> + Send + 'static) {
        let Ok(mut refusal) = Arc::clone(&self.0).try_lock_owned() else { return };
        if refusal.is_some_and(|(at, rest)| at.elapsed() < rest) {
            return;
        }
        tokio::spawn(async move {
            let rest = AFTER_REFUSAL.after(refusal.map(|(_, rest)| rest));
            *refusal = (!request.await).then(|| (Instant::now(), rest));
        });
    }
}
