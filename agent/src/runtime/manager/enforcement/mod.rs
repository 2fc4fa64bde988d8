//! The modes in which the agent, and not the kernel, holds containers to their memory.
//!
//! Capped parents (`pools`) and sums of processes (`polling`) are watched by a thread each, and
//! every kill has its own. So neither a slow read of procfs nor a grace period delays the rest.

mod kill;
mod polling;
mod pools;
mod report;
mod ward;

use std::sync::Arc;
use std::{io, thread};

use self::kill::Killer;
use self::polling::Polling;
use self::pools::Pools;
pub use self::report::ContainerReport;
use super::Manager;
use crate::runtime::guardian::Guardian;

impl Manager {
    /// Starts to enforce with the first container that needs it, and never returns unless it cannot.
    pub async fn enforce(&self, guardian: Guardian) -> io::Result<()> {
        let node = self.node_once_open().await;
        let mut changes = self.changes.subscribe();
        while node.wards().is_empty() && changes.changed().await.is_ok() {}
        let killer = Arc::new(Killer::new(node));
        let (pools, polling) = (Pools::new(Arc::clone(&killer), guardian), Polling::new(killer));
        thread::Builder::new().name("elastic".into()).spawn(|| pools.run())?;
        thread::Builder::new().name("poll".into()).spawn(|| polling.run())?;
        std::future::pending().await
    }
}
