//! Clearing away a container of `run`, and accounting for it.

use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Record};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{ManageError, Manager, Role};
use crate::runtime::Observer;
use crate::store::{Container, Event, EventKind};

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
}

impl Manager {
    /// Kills what is left in a container of `run` and removes it, also while control is paused.
    pub async fn finish(
        &self,
        cgroup: CgroupPath,
        observer: &Observer,
    ) -> Result<Summary, ManageError> {
        // This takes no control of the node, so it works whether or not a daemon has started since.
        Self::require_root()?;
        let (setup, path) = (Arc::clone(&self.setup), cgroup.clone());
        let (store, container, leftovers) = spawn_blocking(move || {
            let store = setup.open_store()?;
            let is_launched = |(known, it): &(CgroupPath, Container)| {
                *known == path
                    && it.launcher.is_some()
                    && it.cgroup_id.is_some_and(|id| setup.hierarchies.holds(&path, id))
            };
            let launched = store
                .containers()?
                .into_iter()
                .find(is_launched)
                .filter(|_| setup.role != Role::DryRunDaemon);
            let (_, container) = launched.ok_or_else(|| ManageError::NotLaunched(path.clone()))?;
            Ok::<_, ManageError>((store, container, setup.hierarchies.kill(&path)?))
        })
        .await??;

        let remove = async {
            let (setup, path) = (Arc::clone(&self.setup), cgroup.clone());
            spawn_blocking(move || setup.hierarchies.remove(&path)).await??;
            if let Some(node) = self.node.get() {
                node.forget_if_gone(&cgroup).await;
            }
            Ok::<_, ManageError>(())
        };
        let record =
            observer.final_record(&cgroup, container.cgroup_id.unwrap_or_default(), remove).await?;
        let scaling = container.spec.conduct.autoscale;

        let summarise = move || {
            let own_limit = record
                .oom_victims
                .iter()
                .rfind(|kill| kill.limiting_cgroup.as_ref() == Some(&cgroup));
            let unrescued =
                own_limit.and_then(|kill| Some(scaling?.why_killed(kill.limit?)?.to_owned()));
            let summary = Summary { record, leftovers, unrescued };
            // No daemon may be there to store these. If one is, the store keeps each once.
            let stored = store.atomically(|| {
                summary.record.oom_victims.iter().try_for_each(|kill| store.record_kill(kill))?;
                store.keep(summary.record.clone())?;
                store.expire()?;
                store.record(Event {
                    kind: EventKind::Finished,
                    cgroup: Some(cgroup),
                    reason: "asked by `run`: its command has ended".to_owned(),
                    readings: json!(summary),
                })
            });
            stored.unwrap_or_else(|error| tracing::error!("the record is not stored: {error}"));
            summary
        };
        Ok(spawn_blocking(summarise).await?)
    }
}
