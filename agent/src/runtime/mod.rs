//! The running agent: observe, decide, apply, publish.

pub mod event_publisher;
pub mod guardian;
mod headroom;
pub mod manager;
mod notices;
mod observer;
mod ooms;
mod recorder;
mod reload;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

use self::guardian::Guardian;
use self::headroom::HeadroomTracker;
use self::manager::{Autoscaler, Manager, Role};
use self::notices::Notices;
pub use self::observer::{Observer, ObserverError};
pub use self::ooms::{OomCount, OomTally};
pub use self::recorder::Recorder;
pub use self::reload::Reloader;
use crate::calculator;
use crate::kernel::cgroupfs::Scope;

/// The handles to a running agent, whether it is the daemon or lives for one command.
#[derive(Clone)]
pub struct Agent {
    pub about: About,
    pub observer: Observer,
    pub manager: Manager,
    pub autoscaler: Autoscaler,
    pub headroom: HeadroomTracker,
    pub ooms: OomTally,
    /// Whether the last reload failed, so that an older configuration is in force.
    pub is_config_refused: Arc<AtomicBool>,
}

impl Agent {
    pub fn new(about: About, observer: Observer, manager: Manager, guardian: Guardian) -> Self {
        let autoscaler = Autoscaler::new(manager.clone(), observer.clone(), guardian);
        let headroom = HeadroomTracker::new(manager.clone(), observer.clone());
        let (ooms, is_config_refused) = <_>::default();
        Self { about, observer, manager, autoscaler, headroom, ooms, is_config_refused }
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
}

impl About {
    pub fn new(calculator: calculator::Kind, scope: Scope, role: Role) -> Self {
        let dry_run = role == Role::DryRunDaemon;
        Self { version: env!("CARGO_PKG_VERSION").to_owned(), calculator, dry_run, scope }
    }
}
