//! The manager's state folder, as those who record in it and read it get it.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::{ManageError, Manager, Session};
use crate::controller::Recorder;
use crate::store::{Archive, Retention};

impl Manager {
    /// Settles what a crash left, and opens the store for the daemon's records and events.
    pub async fn recorder(&self, retention: Retention) -> Result<Recorder, ManageError> {
        let node = Arc::clone(&self.0);
        let open = move || {
            let session = Session::open(&node, false)?;
            session.prune()?;
            Ok(Recorder::new(session.into_store(), node.hierarchies.clone(), retention)?)
        };
        spawn_blocking(open).await?
    }

    pub fn archive(&self) -> Archive {
        Archive(self.0.state_dir.clone())
    }
}
