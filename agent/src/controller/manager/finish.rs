//! Clearing away a container of `run`, and accounting for it.

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Notice, OomKill, Sample};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::broadcast::Receiver;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{ManageError, Manager};
use crate::controller::Observer;
use crate::kernel::cgroupfs::HierarchyError;
use crate::store::{Event, EventKind};

/// How long to wait for a removed cgroup's final record.
const RECORD_TIME: Duration = Duration::from_secs(10);

/// The last word on a container of `run`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub last: Sample,
    /// The first processes that the OOM killer killed in it.
    pub oom_victims: Vec<OomKill>,
    /// How many processes outlived the command, and were killed.
    pub leftovers: usize,
}

impl Manager {
    /// Kills what is left in a container of `run` and removes it, also while control is paused.
    pub async fn finish(
        &self,
        cgroup: CgroupPath,
        observer: &Observer,
    ) -> Result<Summary, ManageError> {
        let (node, path) = (Arc::clone(&self.0), cgroup.clone());
        self.in_session(false, move |session| match session.launcher(&path)? {
            Some(_) if !session.dry_run => Ok(()),
            _ => Err(ManageError::NotLaunched(path)),
        })
        .await?;
        // Processes can be slow to die, so this holds no lock.
        let path = cgroup.clone();
        let leftovers = spawn_blocking(move || node.hierarchies.kill(&path)).await??;

        let snapshot = observer.fresh().await;
        let notices = observer.notices();
        let path = cgroup.clone();
        self.in_session(false, move |session| {
            session.hierarchies.remove(&path)?;
            session.prune()
        })
        .await?;
        let last = snapshot?.get(&cgroup).cloned();
        let last = last.ok_or_else(|| HierarchyError::Unknown(cgroup.clone()))?;

        let mut oom_victims = Vec::new();
        if last.readings.memory.is_some_and(|memory| memory.oom_kills > Some(0)) {
            oom_victims = timeout(RECORD_TIME, victims(notices, &last)).await.unwrap_or_default();
        }
        let summary = Summary { last, oom_victims, leftovers };
        let event = Event {
            kind: EventKind::Finished,
            cgroup: Some(cgroup),
            reason: "asked by `run`: its command has ended".to_owned(),
            readings: json!(summary),
        };
        self.in_session(false, move |session| Ok(session.store.record(event)?)).await?;
        Ok(summary)
    }
}

/// Waits for a removed cgroup's final record, which names the OOM killer's victims.
async fn victims(mut notices: Receiver<Arc<[Notice]>>, of: &Sample) -> Vec<OomKill> {
    while let Ok(batch) = notices.recv().await {
        for notice in batch.iter() {
            if let Notice::Ended(record) = notice
                && (&record.last.cgroup, record.last.started_at) == (&of.cgroup, of.started_at)
            {
                return record.oom_victims.clone();
            }
        }
    }
    Vec::new()
}
