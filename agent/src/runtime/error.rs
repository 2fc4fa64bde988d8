//! Why the agent could not do what it was asked. A refusal is no error, but a decision.

use std::sync::Arc;

use cgwarden_common::model::CgroupPath;

use super::ObserverError;
use crate::control::{ControlError, Name, PodName};
use crate::kernel::cgroupfs::{HierarchyError, LifecycleError};
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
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
    #[error("that name is ambiguous. Give one of these: {0}")]
    AmbiguousWorkload(String),
    #[error("the controller has stopped")]
    Stopped,
    #[error("the work was cut short: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
    /// One attempt to read the stored state answers all who were waiting for it.
    #[error(transparent)]
    Load(Arc<Self>),
    #[error(transparent)]
    Control(#[from] ControlError),
    #[error(transparent)]
    Hierarchy(#[from] HierarchyError),
    #[error(transparent)]
    Observer(#[from] ObserverError),
    #[error(transparent)]
    Lifecycle(#[from] LifecycleError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl AgentError {
    /// Checks for the privilege that all control needs.
    pub fn unless_root() -> Result<(), Self> {
        if rustix::process::geteuid().is_root() { Ok(()) } else { Err(Self::NotRoot) }
    }
}
