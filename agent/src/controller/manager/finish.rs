//! Clearing away a container of `run`, and accounting for it.

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Notice, Record, Sample};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::broadcast::Receiver;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{ManageError, Manager};
use crate::controller::Observer;
use crate::kernel::cgroupfs::HierarchyError;
use crate::store::{Event, EventKind, Retention};

/// How long to wait for a removed cgroup's final record.
const RECORD_TIME: Duration = Duration::from_secs(10);

/// The last word on a container of `run`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub record: Record,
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
        // A calculator that polls learns of the removal only by looking.
        observer.fresh().await?;
        let seen = timeout(RECORD_TIME, final_record(notices, &last)).await.ok().flatten();

        self.in_session(false, move |session| {
            let store = &session.store;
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
            let summary = Summary { record, leftovers };
            // No daemon may be there to store these. If one is, the store keeps each once.
            store.atomically(|| {
                summary.record.oom_victims.iter().try_for_each(|kill| store.record_kill(kill))?;
                store.keep(summary.record.clone())?;
                store.expire(Retention::default(), summary.record.ended_at)?;
                store.record(Event {
                    kind: EventKind::Finished,
                    cgroup: Some(cgroup),
                    reason: "asked by `run`: its command has ended".to_owned(),
                    readings: json!(summary),
                })
            })?;
            Ok(summary)
        })
        .await
    }
}

/// Waits for the record of a cgroup that has been removed.
async fn final_record(mut notices: Receiver<Arc<[Notice]>>, of: &Sample) -> Option<Record> {
    loop {
        for notice in notices.recv().await.ok()?.iter() {
            if let Notice::Ended(record) = notice
                && (&record.last.cgroup, record.last.cgroup_id) == (&of.cgroup, of.cgroup_id)
            {
                return Some(Record::clone(record));
            }
        }
    }
}
