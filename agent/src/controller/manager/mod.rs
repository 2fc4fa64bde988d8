//! The managing half of the controller: it decides, journals, applies and records.
//!
//! All of its work is done in a [`Session`], on a thread that may block and under the state
//! folder's lock. So the daemon and any number of commands can manage one node at once.

mod decision;
mod finish;
mod launch;
mod name;
mod recorder;
mod resize;
mod rules;
mod session;

use std::path::PathBuf;
use std::sync::Arc;

use cgwarden_common::model::CgroupPath;

pub use self::decision::{Decision, Outcome};
pub use self::finish::Summary;
pub use self::launch::Launch;
pub use self::name::{Name, Target};
pub use self::resize::Resize;
use self::session::Session;
use super::ObserverError;
use crate::kernel::cgroupfs::{FileError, Hierarchies, HierarchyError, LifecycleError};
use crate::owner::Failure;
use crate::store::StoreError;

/// Why the manager could not do its work. A refusal is no error, but a [`Decision`].
#[derive(Debug, thiserror::Error)]
pub enum ManageError {
    #[error("controlling cgroups needs root. Run it with sudo")]
    NotRoot,
    #[error("cannot read the boot id: {0}. Is /proc mounted?")]
    BootId(#[from] procfs::ProcError),
    #[error("there is no container named {0}. Give a name from `run --name`, or a cgroup's path")]
    UnknownName(Name),
    #[error("{0} was not made by `cgwarden run`")]
    NotLaunched(CgroupPath),
    #[error("{0}. The size is as it was")]
    Write(Failure),
    #[error("the work was cut short: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
    #[error(transparent)]
    Hierarchy(#[from] HierarchyError),
    #[error(transparent)]
    Observer(#[from] ObserverError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Lifecycle(#[from] LifecycleError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A handle to the control of a node. It touches nothing until it is asked to do something.
#[derive(Clone, Debug)]
pub struct Manager(Arc<Node>);

#[derive(Debug)]
struct Node {
    hierarchies: Hierarchies,
    state_dir: PathBuf,
    /// Whether every request is taken as a dry run.
    dry_run: bool,
}

impl Manager {
    /// Checks for the privilege that all control needs.
    pub fn require_root() -> Result<(), ManageError> {
        rustix::process::geteuid().is_root().then_some(()).ok_or(ManageError::NotRoot)
    }

    pub fn new(hierarchies: Hierarchies, state_dir: PathBuf, dry_run: bool) -> Self {
        Self(Arc::new(Node { hierarchies, state_dir, dry_run }))
    }

    /// Stops or restarts all control. Once this returns, no resize is under way.
    pub async fn set_paused(&self, paused: bool) -> Result<(), ManageError> {
        self.in_session(false, move |session| session.set_paused(paused)).await
    }

    /// Runs `work` to its end, even if the caller stops waiting.
    async fn in_session<T: Send + 'static>(
        &self,
        dry_run: bool,
        work: impl FnOnce(&Session<'_>) -> Result<T, ManageError> + Send + 'static,
    ) -> Result<T, ManageError> {
        let node = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || work(&Session::open(&node, dry_run)?)).await?
    }
}
