//! Waits, within tokio, for a descriptor such as a BPF ring to have something new.

#![expect(unsafe_code, reason = "tokio cannot know that a descriptor stays open")]

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Builder, Runtime};

pub struct Wakeup(Option<AsyncFd<OwnedFd>>);

impl Wakeup {
    /// It comes with a runtime for the thread that will wait. Without a descriptor it never fires.
    pub fn with_runtime(fd: Option<BorrowedFd<'_>>) -> io::Result<(Self, Runtime)> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let context = runtime.enter();
        let wakeup = Self::new(fd)?;
        drop(context);
        Ok((wakeup, runtime))
    }

    /// To be called within the runtime that will wait.
    pub fn new(fd: Option<BorrowedFd<'_>>) -> io::Result<Self> {
        let Some(fd) = fd else { return Ok(Self(None)) };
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
