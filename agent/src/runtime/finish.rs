//! Clearing away a container of `run`, and accounting for it.

use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Record};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::store_writer::LazyStore;
use super::{AgentError, ControlHandle, Observer};
use crate::control::{CgroupKey, ContainerState, Input, Role};
use crate::event::{Event, EventKind};
use crate::store::{AgentKill, Lock};

/// The last word on a container of `run`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub record: Record,
    /// How many processes outlived the command, and were killed.
    pub leftovers: usize,
    /// Why autoscaling did not prevent its last OOM kill, if it had both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unrescued: Option<String>,
    /// The agent's last kill in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub killed: Option<AgentKill>,
}

impl ControlHandle {
    /// The container of `run` at `cgroup`. A command takes no control of the node for this, so it
    /// works whether or not a daemon has started since.
    pub(super) async fn launched(
        &self,
        cgroup: &CgroupPath,
    ) -> Result<(CgroupKey, ContainerState), AgentError> {
        AgentError::unless_root()?;
        let path = cgroup.clone();
        let state = match self.setup().role {
            Role::Daemon => self.query(move |it| it.state_of(&path).cloned()).await?,
            Role::DryRunDaemon => None,
            Role::Command => {
                let read = move |store: &mut LazyStore| {
                    let row = store.get()?.containers()?.rows.remove(&path);
                    Ok::<_, AgentError>(row.and_then(|row| row.container).map(|(state, _)| state))
                };
                self.writer.run(read).await??
            }
        };
        let launched = state.filter(|it| it.launcher.is_some());
        let launched = launched
            .and_then(|it| Some((CgroupKey { path: cgroup.clone(), id: it.cgroup_id? }, it)));
        let is_there = |(key, _): &(CgroupKey, _)| self.setup().hierarchies.holds(cgroup, key.id);
        launched.filter(is_there).ok_or_else(|| AgentError::NotLaunched(cgroup.clone()))
    }

    /// Kills what is left in a container of `run` and removes it, also while control is paused.
    pub async fn finish(
        &self,
        cgroup: CgroupPath,
        exit_status: Option<u8>,
        observer: &Observer,
    ) -> Result<Summary, AgentError> {
        let (key, container) = self.launched(&cgroup).await?;
        let (setup, path) = (Arc::clone(self.setup()), cgroup.clone());
        let cgroup_id = key.id;
        // Whoever stores its record first takes its job along, so this comes before any record can.
        let (found, job) = std::sync::mpsc::channel();
        if let Ok(id) = setup.hierarchies.require(&cgroup) {
            let cgroup = cgroup.clone();
            self.writer.submit(move |store| {
                let Ok(store) = store.get() else { return };
                _ = exit_status.map(|it| store.set_exit_status(&cgroup, id, it));
                _ = found.send(store.job(&cgroup, id).ok().flatten());
            });
        }
        let clear = move || {
            Lock::await_ending(&setup.state_dir, cgroup_id);
            setup.hierarchies.kill(&path)
        };
        let leftovers = spawn_blocking(clear).await??;

        let remove = async {
            let (setup, path) = (Arc::clone(self.setup()), cgroup.clone());
            spawn_blocking(move || setup.hierarchies.remove(&path)).await??;
            self.send(Input::Gone(key));
            Ok::<_, AgentError>(())
        };
        let record = observer.final_record(&cgroup, cgroup_id, remove).await?;
        let scaling = container.spec.policy.autoscale;

        let summarise = move |store: &mut LazyStore| {
            let own_limit = record
                .oom_victims
                .iter()
                .rfind(|kill| kill.limiting_cgroup.as_ref() == Some(&cgroup));
            let unrescued =
                own_limit.and_then(|kill| Some(scaling?.why_killed(kill.limit?)?.to_owned()));
            // An earlier job may have had the same name.
            let is_its = |kill: &AgentKill| {
                kill.cgroup == cgroup && record.last.started_at.is_some_and(|it| it <= kill.at)
            };
            let kills = store.get().ok().and_then(|it| it.agent_kills().ok());
            let killed = kills.into_iter().flatten().find(is_its);
            let mut summary = Summary { record, leftovers, unrescued, killed };
            // No daemon may be there to store these. If one is, the store keeps each once.
            let stored = store.get().and_then(|store| {
                Ok(store.atomically(|| {
                    summary
                        .record
                        .oom_victims
                        .iter()
                        .try_for_each(|kill| store.record_kill(kill))?;
                    store.keep(summary.record.clone())?;
                    store.expire()?;
                    store.record(Event {
                        kind: EventKind::Finished,
                        cgroup: Some(cgroup),
                        reason: "asked by `run`: its command has ended".to_owned(),
                        readings: json!(summary),
                    })
                })?)
            });
            stored.unwrap_or_else(|error| tracing::error!("the record is not stored: {error}"));
            // Only now, since any member may read the event.
            summary.record.job = job.try_recv().ok().flatten();
            summary
        };
        self.writer.run(summarise).await
    }
}
