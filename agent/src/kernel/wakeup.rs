//! Waits, within tokio, for a descriptor such as a BPF ring to have something new.

#![expect(unsafe_code, reason = "tokio cannot know that a descriptor stays open")]

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The default never fires.
#[derive(Default)]
pub struct Wakeup(Option<AsyncFd<OwnedFd>>);

impl Wakeup {
    /// Must be called within the runtime that will wait.
    pub fn on(fd: BorrowedFd<'_>) -> io::Result<Self> {
        // SAFETY: the descriptor is owned, and never lent out mutably.
        let registered = unsafe {
            AsyncFd::register_with_interest(fd.try_clone_to_owned()?, Interest::READABLE)
        };
        Ok(Self(Some(registered?)))
    }

    /// Fires once for each edge, so the caller must then take all that is waiting.
    pub async fn fired(&self) {
        if let Some(fd) = &self.0
            && let Ok(mut ready) = fd.readable().await
        {
            return ready.clear_ready();
        }
        std::future::pending().await
    }
}
