//! The managing half of the controller: it decides, journals, applies and records.
//!
//! A request is checked and put in the ledger (`submit`). Once it is granted, its container's
//! `worker` journals it, hands it to the cgroup's owner and reads it back (`apply`). So a write that
//! blocks holds up only its own container.
//!
//! The daemon keeps one [`Node`] for good. A command without a daemon loads one from the store for
//! each request, and since nothing would serve a queue, its requests never wait.

mod allocation;
mod apply;
mod autoscale;
mod decision;
mod drift;
mod enforcement;
mod finish;
mod launch;
mod name;
mod node;
mod pods;
mod recovery;
mod resize;
mod rules;
mod state;
mod submission;
mod submit;
mod upkeep;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use cgwarden_common::model::CgroupPath;
use serde_json::json;
use tokio::sync::{OnceCell, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

pub use self::autoscale::Autoscaler;
pub use self::decision::{Decision, Outcome};
pub use self::enforcement::ContainerReport;
pub use self::finish::Summary;
pub use self::launch::Launch;
pub use self::name::{Name, PodName, Target};
use self::node::Node;
pub use self::resize::{Action, Resize};
pub use self::submission::{Autoscale, SizeRequest};
use super::ObserverError;
use crate::config::Config;
use crate::kernel::cgroupfs::{FileError, Hierarchies, HierarchyError, LifecycleError};
use crate::kernel::host;
use crate::owner::Failure;
use crate::owner::kubernetes::Cluster;
use crate::policy::Refusal;
use crate::policy::autoscale::ScalingError;
use crate::policy::ledger::QueueReport;
use crate::policy::pod::Pods;
use crate::store::{Archive, Event, EventKind, Store, StoreError};

/// Why the manager could not do its work. A refusal is no error, but a [`Decision`].
#[derive(Debug, thiserror::Error)]
pub enum ManageError {
    #[error("controlling cgroups needs root. Run it with sudo")]
    NotRoot,
    #[error("the daemon has no ledger, so it cannot tell what is allocated. Its log says why")]
    NoLedger,
    #[error("cannot read the boot id: {0}. Is /proc mounted?")]
    BootId(#[from] procfs::ProcError),
    #[error("there is no container named {0}. Give a name from `run --name`, or a cgroup's path")]
    UnknownName(Name),
    #[error(
        "no container {0} is running on this node. Ask the agent on its pod's node, or give a \
         cgroup's path, which starts with `/`"
    )]
    UnknownPod(PodName),
    #[error("{0} was not made by `cgwarden run`")]
    NotLaunched(CgroupPath),
    /// The request names something that does not exist.
    #[error(transparent)]
    Mistake(Refusal),
    #[error(transparent)]
    Scaling(#[from] ScalingError),
    #[error("{0}. The size is as it was")]
    Write(#[from] Failure),
    #[error(
        "{failure}. It may be partly resized, as that could not be undone either: {undo}. The next \
         resize or restart settles it"
    )]
    HalfApplied { failure: Box<Failure>, undo: Box<Failure> },
    #[error(
        "an earlier resize is partly applied, and still cannot be undone: {0}. A restart of the \
         daemon gives it up"
    )]
    Unsettled(Box<Failure>),
    #[error("control is paused, but a change that had begun is still under way")]
    StillWriting,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Command,
    Daemon,
    /// A daemon that takes every request as a dry run.
    DryRunDaemon,
}

/// What a manager is given.
#[derive(Debug)]
pub struct Setup {
    pub hierarchies: Hierarchies,
    pub state_dir: PathBuf,
    pub role: Role,
    pub config: watch::Receiver<Arc<Config>>,
    /// On a Kubernetes node.
    pub cluster: Option<Cluster>,
}

impl Setup {
    /// The node's pods. Outside Kubernetes there are never any.
    pub fn pods(&self) -> watch::Receiver<Arc<Pods>> {
        self.cluster.as_ref().map_or_else(|| watch::channel(Arc::default()).1, Cluster::pods)
    }

    /// A connection of the caller's own. This blocks.
    pub fn open_store(&self) -> Result<Store, ManageError> {
        Ok(Store::open(&self.state_dir, &host::boot_id()?)?)
    }
}

/// The state of control at a glance.
#[derive(Debug)]
pub struct Overview {
    pub paused: bool,
    pub containers: usize,
    pub queues: Vec<QueueReport>,
}

/// A handle to the control of a node. It touches nothing until it is asked to do something.
#[derive(Clone)]
pub struct Manager {
    setup: Arc<Setup>,
    /// The daemon's. While the store cannot be opened, each request tries again.
    node: Arc<OnceCell<Arc<Node>>>,
    changes: watch::Sender<()>,
}

impl Manager {
    /// Checks for the privilege that all control needs.
    pub fn require_root() -> Result<(), ManageError> {
        rustix::process::geteuid().is_root().then_some(()).ok_or(ManageError::NotRoot)
    }

    pub fn new(setup: Setup) -> Self {
        Self { setup: Arc::new(setup), node: Arc::default(), changes: watch::Sender::new(()) }
    }

    pub fn setup(&self) -> &Arc<Setup> {
        &self.setup
    }

    pub fn archive(&self) -> Archive {
        Archive(self.setup.state_dir.clone())
    }

    /// Settles whatever a crash left, so that the daemon starts from a clean state.
    pub async fn take_control(&self) -> Result<(), ManageError> {
        self.node().await.map(drop)
    }

    /// Stops or restarts all control. Once this returns, no resize is under way.
    pub async fn set_paused(&self, paused: bool) -> Result<(), ManageError> {
        let node = self.node().await?;
        if node.state().paused != paused {
            let (kind, reason) = match paused {
                true => (EventKind::Paused, "control was paused on request"),
                false => (EventKind::Resumed, "control was resumed on request"),
            };
            let event = Event { kind, cgroup: None, reason: reason.into(), readings: json!({}) };
            // A pause takes hold even if it cannot be stored.
            node.state().paused |= paused;
            self.changes.send_replace(());
            node.transact(move |_, store| {
                store.set_paused(paused).and_then(|()| store.record(event))
            })
            .await?;
            node.state().paused = paused;
            node.dispatch();
            self.changes.send_replace(());
        }
        let patience = node.state().config.node.confirm_timeout;
        if paused && timeout(patience, node.writers.closed()).await.is_err() {
            return Err(ManageError::StillWriting);
        }
        Ok(())
    }

    pub async fn queues(&self) -> Result<Vec<QueueReport>, ManageError> {
        Ok(self.node().await?.state().ledger.report())
    }

    /// Absent unless this is a daemon that has taken control. It waits for nothing.
    pub fn overview(&self) -> Option<Overview> {
        let state = self.node.get()?.state();
        let containers = state.containers.values().filter(|it| it.stored.version > 0).count();
        Some(Overview { paused: state.paused, containers, queues: state.ledger.report() })
    }

    async fn node(&self) -> Result<Arc<Node>, ManageError> {
        if let Some(node) = self.node.get() {
            return Ok(Arc::clone(node));
        }
        Self::require_root()?;
        let (setup, changes) = (Arc::clone(&self.setup), self.changes.clone());
        let open = async || spawn_blocking(|| Node::open(setup, changes).map(Arc::new)).await?;
        match self.setup.role {
            Role::Command => open().await,
            Role::Daemon | Role::DryRunDaemon => self.node.get_or_try_init(open).await.cloned(),
        }
    }
}
