//! Keeps what the accounting sees: a record for each cgroup that ends, the events, and enough about
//! the living to account for them after a restart.
//!
//! It has a thread and a connection of its own, so nothing waits for its disk.

mod backlog;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::Record;
use jiff::Timestamp;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use self::backlog::Backlog;
use self::writer::RecordWriter;
use super::manager::{ManageError, Setup};
use super::{Notices, Observer};
use crate::calculator::Births;
use crate::store::{Checkpoint, Event, EventKind, Store};

/// Longer than any calculator waits for the last microseconds of a removed cgroup.
const SETTLING: Duration = Duration::from_millis(150);

/// How often a store that cannot be opened is tried again.
const REOPEN_INTERVAL: Duration = Duration::from_secs(5);

/// A recorder that has written nothing yet.
pub struct Recorder {
    setup: Arc<Setup>,
    /// The store, if it could be read, with what the last daemon left in it.
    opened: Option<(Store, Vec<Checkpoint>)>,
}

/// A recorder at work.
pub struct Recording {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Recorder {
    /// A store that cannot be used is tried again for as long as the daemon runs.
    pub fn open(setup: Arc<Setup>) -> Self {
        Self { opened: read(&setup).ok(), setup }
    }

    /// When the cgroups that an earlier daemon saw being made were made.
    pub fn births(&self) -> Births {
        let Some((store, checkpoints)) = &self.opened else { return Births::default() };
        checkpoints
            .iter()
            .filter(|it| it.boot_id == store.boot_id())
            .map(|checkpoint| &checkpoint.sample)
            .filter_map(|it| Some(((it.cgroup.clone(), it.cgroup_id), it.started_at?)))
            .collect()
    }

    /// Accounts for the time since the last daemon, then stores what `observer` sees. `notices`
    /// must date from the observer's start.
    pub fn start(mut self, observer: Observer, mut notices: Notices) -> Recording {
        let (stop, mut stopped) = oneshot::channel();
        let first_attempt = self.recover();
        let work = async move {
            let mut attempt = first_attempt.inspect_err(|error| {
                tracing::error!("records and events are not being stored: {error}")
            });
            let (mut backlog, mut is_stopping) = (Backlog::default(), false);
            let mut writer = loop {
                match attempt {
                    Ok(writer) => break writer,
                    Err(error) if is_stopping => {
                        return tracing::error!("this run's records and events are lost: {error}");
                    }
                    Err(_) => {
                        is_stopping = timeout(REOPEN_INTERVAL, &mut stopped).await.is_ok();
                        backlog.collect(&mut notices);
                        attempt = self.recover();
                    }
                }
            };
            writer.backlog = backlog;
            // A pass's notices are sent before its snapshot, so they are there when it arrives.
            let mut snapshots = observer.snapshots();
            while !is_stopping {
                let snapshot = snapshots.borrow_and_update().clone();
                writer.write(&snapshot, &mut notices, false);
                tokio::select! {
                    Ok(()) = snapshots.changed() => {}
                    _ = &mut stopped => is_stopping = true,
                }
            }
            // The first pass finds what has just been removed, and the second closes it.
            let _ = observer.fresh().await;
            std::thread::sleep(SETTLING);
            let last = observer.fresh().await.unwrap_or_else(|_| observer.latest());
            writer.write(&last, &mut notices, true);
            writer.close();
        };
        Recording { stop, thread: spawn_blocking(|| Handle::current().block_on(work)) }
    }

    /// Gives a record to each cgroup that ended while no daemon ran, and stores the gap.
    fn recover(&mut self) -> Result<RecordWriter, ManageError> {
        let (store, checkpoints) = self.opened.take().map_or_else(|| read(&self.setup), Ok)?;
        let hierarchies = &self.setup.hierarchies;
        let (living, ended): (Vec<_>, Vec<_>) = checkpoints.into_iter().partition(|it| {
            it.boot_id == store.boot_id()
                && hierarchies.holds(&it.sample.cgroup, it.sample.cgroup_id)
        });
        let (now, count) = (Timestamp::now(), ended.len());
        store.atomically(|| {
            for Checkpoint { boot_id, sample: mut last } in ended {
                // These describe the recent past of something alive.
                last.readings.cpu.iter_mut().for_each(|cpu| cpu.rate = None);
                last.readings.memory.iter_mut().for_each(|memory| memory.window_peak = None);
                let oom_victims = Vec::new();
                store.keep(Record {
                    last,
                    boot_id,
                    ended_at: now,
                    incomplete: true,
                    oom_victims,
                })?;
            }
            if let Some(from) = store.heartbeat()? {
                store.record(Event {
                    kind: EventKind::Gap,
                    cgroup: None,
                    reason: format!(
                        "no daemon has recorded since {from:.0}; {count} of the cgroups that it \
                         knew ended meanwhile"
                    ),
                    readings: json!({ "from": from, "to": now, "ended_cgroups": count }),
                })?;
            }
            store.set_heartbeat(now)
        })?;
        Ok(RecordWriter::new(
            store,
            self.setup.pods(),
            living.iter().map(|checkpoint| &checkpoint.sample),
        ))
    }
}

fn read(setup: &Setup) -> Result<(Store, Vec<Checkpoint>), ManageError> {
    let store = setup.open_store()?;
    let checkpoints = store.checkpoints()?;
    Ok((store, checkpoints))
}

impl Recording {
    /// Stores all that has ended until now, and stops.
    pub async fn finish(self) {
        drop(self.stop);
        if let Err(error) = self.thread.await {
            tracing::error!("the recorder failed: {error}");
        }
    }
}
