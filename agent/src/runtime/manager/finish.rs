//! Clearing away a container of `run`, and accounting for it.

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Notice, Record, Sample};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{ManageError, Manager, Role};
use crate::runtime::{Notices, Observer};
use crate::store::{Container, Event, EventKind};

/// How long to wait for a removed cgroup's final record.
const RECORD_TIME: Duration = Duration::from_secs(10);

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

        let snapshot = observer.fresh().await;
        let notices = observer.notices();
        let (setup, path) = (Arc::clone(&self.setup), cgroup.clone());
        spawn_blocking(move || setup.hierarchies.remove(&path)).await??;
        if let Some(node) = self.node.get() {
            node.forget_if_gone(&cgroup).await;
        }
        let (last, seen) = match snapshot?.get(&cgroup) {
            Some(last) => {
                // A calculator that polls learns of the removal only by looking.
                observer.fresh().await?;
                (
                    last.clone(),
                    timeout(RECORD_TIME, final_record(notices, last)).await.ok().flatten(),
                )
            }
            // It came when as many cgroups were listed as may be.
            None => (Sample::new(cgroup.clone(), container.cgroup_id.unwrap_or_default()), None),
        };
        let scaling = container.spec.conduct.autoscale;

        let summarise = move || {
            let record = match seen {
                Some(record) if !record.incomplete => record,
                // Its removal went unseen, but it was empty by the time of the last reading.
                Some(record) => Record { last, incomplete: false, ..record },
                None => Record {
                    last,
                    boot_id: store.boot_id().to_owned(),
                    ended_at: Timestamp::now(),
                    incomplete: true,
                    oom_victims: Vec::new(),
                },
            };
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

/// Waits for the record of a cgroup that has been removed.
async fn final_record(mut notices: Notices, of: &Sample) -> Option<Record> {
    loop {
        for notice in notices.next().await?.iter() {
            if let Notice::Ended(record) = notice
                && (&record.last.cgroup, record.last.cgroup_id) == (&of.cgroup, of.cgroup_id)
            {
                return Some(Record::clone(record));
            }
        }
    }
}
