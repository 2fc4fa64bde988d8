//! The running agent: the threads and tasks that observe, carry out what the controller decides, and
//! record.

mod alarms;
mod control_loop;
mod early_kill;
mod enforcement;
mod error;
pub mod event_publisher;
mod executor;
mod finish;
pub mod guardian;
mod handle;
mod headroom;
mod health;
pub mod helper;
mod jobs;
mod kill;
mod launches;
mod load;
mod mailbox;
mod notices;
mod observer;
mod oom_score;
mod ooms;
mod recorder;
mod reload;
mod room;
mod starts;
mod store_writer;
pub mod supervisor;
mod tape;
mod watcher;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::enforcement::ContainerReport;
pub use self::error::AgentError;
pub use self::finish::Summary;
pub use self::handle::ControlHandle;
use self::headroom::HeadroomTracker;
pub use self::kill::{Kill, Killed};
use self::notices::Notices;
pub use self::observer::{Observer, ObserverError};
pub use self::ooms::{OomCount, OomTally};
pub use self::recorder::Recorder;
pub use self::reload::Reloader;
pub use self::tape::SharedTape;
use crate::calculator;
use crate::config::Config;
use crate::control::Role;
use crate::kernel::cgroupfs::{Hierarchies, Scope};
use crate::kernel::host;
use crate::owner::engine::EngineDirectory;
use crate::owner::kubernetes::Cluster;
use crate::policy::pod::Pods;
use crate::store::Store;

/// The handles to a running agent, whether it is the daemon or lives for one command.
#[derive(Clone)]
pub struct Agent {
    pub about: About,
    pub observer: Observer,
    pub control: ControlHandle,
    pub headroom: HeadroomTracker,
    pub ooms: OomTally,
    /// Whether the last reload failed, so that an older configuration is in force.
    pub is_config_refused: Arc<AtomicBool>,
}

impl Agent {
    pub fn new(about: About, observer: Observer, control: ControlHandle) -> Self {
        let headroom = HeadroomTracker::new(control.clone(), observer.clone());
        let (ooms, is_config_refused) = <_>::default();
        Self { about, observer, control, headroom, ooms, is_config_refused }
    }
}

/// What an agent is given.
#[derive(Debug)]
pub struct Setup {
    pub hierarchies: Hierarchies,
    pub state_dir: PathBuf,
    pub role: Role,
    pub config: watch::Receiver<Arc<Config>>,
    /// On a Kubernetes node.
    pub cluster: Option<Cluster>,
    pub engines: EngineDirectory,
    pub tape: SharedTape,
}

impl Setup {
    /// The node's pods. Outside Kubernetes there are never any.
    pub fn pods(&self) -> watch::Receiver<Arc<Pods>> {
        self.cluster.as_ref().map_or_else(|| watch::channel(Arc::default()).1, Cluster::pods)
    }

    /// A connection of the caller's own. This blocks.
    fn open_store(&self) -> Result<Store, AgentError> {
        Ok(Store::open(&self.state_dir, &host::boot_id()?)?)
    }
}

/// What an agent is and what it looks at.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    pub version: String,
    pub calculator: calculator::Kind,
    pub dry_run: bool,
    #[serde(flatten)]
    pub scope: Scope,
    /// What keeps it from controlling some or all of the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// Absent from a release that knows only root, and takes no description of a job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<Rights>,
}

/// What whoever has asked may do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rights {
    pub is_root: bool,
    /// What the daemon puts before the names of their jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
}

impl About {
    pub fn new(calculator: calculator::Kind, scope: Scope, role: Role) -> Self {
        let (version, dry_run) = (env!("CARGO_PKG_VERSION").to_owned(), role == Role::DryRunDaemon);
        Self { version, calculator, dry_run, scope, problems: Vec::new(), caller: None }
    }
}
