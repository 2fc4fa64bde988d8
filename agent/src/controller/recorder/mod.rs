//! Keeps what the accounting sees: a record for each cgroup that ends, the events, and enough about
//! the living to account for them after a restart.
//!
//! It has a thread and a connection of its own, so nothing waits for its disk.

mod scribe;

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{Notice, Record};
use jiff::Timestamp;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::broadcast::Receiver;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use self::scribe::Scribe;
use super::Observer;
use crate::calculator::Births;
use crate::kernel::cgroupfs::Hierarchies;
use crate::store::{Checkpoint, Event, EventKind, Retention, Store, StoreError};

/// Longer than any calculator waits for the last microseconds of a removed cgroup.
const SETTLING: Duration = Duration::from_millis(150);

/// A recorder that has read what the last daemon left, and has written nothing yet.
pub struct Recorder {
    store: Store,
    hierarchies: Hierarchies,
    retention: Retention,
    checkpoints: Vec<Checkpoint>,
}

/// A recorder at work.
pub struct Recording {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Recorder {
    pub(super) fn new(
        store: Store,
        hierarchies: Hierarchies,
        retention: Retention,
    ) -> Result<Self, StoreError> {
        Ok(Self { checkpoints: store.checkpoints()?, store, hierarchies, retention })
    }

    /// When the cgroups that an earlier daemon saw being made were made.
    pub fn births(&self) -> Births {
        let of_this_boot = self.checkpoints.iter().filter(|it| it.boot_id == self.store.boot_id());
        of_this_boot
            .map(|checkpoint| &checkpoint.sample)
            .filter_map(|it| Some(((it.cgroup.clone(), it.cgroup_id), it.started_at?)))
            .collect()
    }

    /// Accounts for the time since the last daemon, then stores what `observer` sees. `notices`
    /// must date from the observer's start.
    pub fn start(
        self,
        observer: Observer,
        mut notices: Receiver<Arc<[Notice]>>,
    ) -> Result<Recording, StoreError> {
        let mut scribe = self.recover()?;
        let (stop, mut stopped) = oneshot::channel();
        let work = async move {
            // A pass's notices are sent before its snapshot, so they are there when it arrives.
            let mut snapshots = observer.snapshots();
            loop {
                let snapshot = snapshots.borrow_and_update().clone();
                scribe.write(&snapshot, &mut notices, false);
                tokio::select! {
                    Ok(()) = snapshots.changed() => {}
                    _ = &mut stopped => break,
                }
            }
            // The first pass finds what has just been removed, and the second closes it.
            let _ = observer.fresh().await;
            std::thread::sleep(SETTLING);
            let last = observer.fresh().await.unwrap_or_else(|_| observer.latest());
            scribe.write(&last, &mut notices, true);
        };
        Ok(Recording { stop, thread: spawn_blocking(|| Handle::current().block_on(work)) })
    }

    /// Gives a record to each cgroup that ended while no daemon ran, and stores the gap.
    fn recover(self) -> Result<Scribe, StoreError> {
        let Self { store, hierarchies, retention, checkpoints } = self;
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
        Ok(Scribe::new(store, retention, living.iter().map(|checkpoint| &checkpoint.sample)))
    }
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
