//! Ending a job of `run` on request.

use std::fmt;
use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Nanos};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::store_writer::LazyStore;
use super::{AgentError, ControlHandle};
use crate::event::{Event, EventKind};
use crate::kernel::cgroupfs::LifecycleError;
use crate::store::Lock;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kill {
    pub cgroup: CgroupPath,
    /// The time from SIGTERM to SIGKILL.
    pub grace_ns: Nanos,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Killed {
    pub cgroup: CgroupPath,
    pub dry_run: bool,
    pub processes: usize,
    /// How many outlasted the grace.
    pub by_sigkill: usize,
}

impl fmt::Display for Killed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cgroup, dry_run, processes, by_sigkill } = self;
        let verb = if *dry_run { "would end" } else { "ended" };
        let plural = if *processes == 1 { "" } else { "es" };
        write!(f, "{verb} {processes} process{plural} in {cgroup}")?;
        if *by_sigkill > 0 { write!(f, ", {by_sigkill} by SIGKILL") } else { Ok(()) }
    }
}

impl ControlHandle {
    /// It works while control is paused, as `kill(1)` would.
    pub async fn kill(
        &self,
        Kill { cgroup, grace_ns, dry_run }: Kill,
    ) -> Result<Killed, AgentError> {
        let ((key, _), setup) = (self.launched(&cgroup).await?, Arc::clone(self.setup()));
        let end = move || {
            let all = &setup.hierarchies;
            let terminate = || all.terminate(&key.path, key.id, grace_ns.into());
            let processes = all.members(&key.path).map_err(LifecycleError::from)?.len();
            let by_sigkill =
                if dry_run { 0 } else { Lock::while_ending(&setup.state_dir, key.id, terminate)? };
            Ok::<_, AgentError>(Killed { cgroup: key.path, dry_run, processes, by_sigkill })
        };
        let killed = spawn_blocking(end).await??;
        let (reason, readings) = (format!("asked by `kill`: {killed}"), json!(killed));
        let event = Event { kind: EventKind::Killed, cgroup: Some(cgroup), reason, readings };
        if !dry_run {
            // Nothing is amiss, so it is neither a warning nor counted for the alert on kills.
            let cgroup = killed.cgroup.to_string();
            tracing::info!(kind = event.kind.to_string(), cgroup, "{}", event.reason);
            self.writer.submit(|store: &mut LazyStore| {
                let stored = store.get().and_then(|store| Ok(store.record_unlogged(event)?));
                stored.unwrap_or_else(|error| tracing::error!("the event is not stored: {error}"));
            });
        }
        Ok(killed)
    }
}
