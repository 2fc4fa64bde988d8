//! Keeps what the accounting sees: a record for each cgroup that ends, the events, the recording, and enough about
//! the living to account for them after a restart.
//!
//! It takes turns with the controller on the store writer, so the accounting waits for no disk.

mod backlog;
mod blocks;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{Nanos, Record, Snapshot};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use self::backlog::Backlog;
use self::blocks::BlockWriter;
use self::writer::{RecordWriter, WRITE_INTERVAL};
use super::store_writer::LazyStore;
use super::{AgentError, ControlHandle, Notices, Observer, Setup};
use crate::calculator::Births;
use crate::control::Role;
use crate::event::{Event, EventKind};
use crate::store::{Checkpoint, Retention, Store};

/// Longer than any calculator waits for the last microseconds of a removed cgroup.
const SETTLING: Duration = Duration::from_millis(150);

/// How often a store that cannot be opened is tried again.
const REOPEN_INTERVAL: Nanos = Nanos(5_000_000_000);

pub struct Recorder {
    setup: Arc<Setup>,
    observer: Observer,
    notices: Notices,
    state: State,
    blocks: BlockWriter,
    /// As the store has it.
    retention: Option<Retention>,
}

enum State {
    /// The store could not be used when it was last tried, if it has been.
    Unopened {
        backlog: Backlog,
        failed_at: Option<Nanos>,
    },
    Recording(RecordWriter),
}

/// A recorder that has been started.
pub struct RecorderTask {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), AgentError>>,
}

impl Recorder {
    /// When the cgroups that an earlier daemon saw being made were made.
    pub async fn births(control: &ControlHandle) -> Births {
        let read = |store: &mut LazyStore| {
            let store = store.get().ok()?;
            let checkpoints =
                store.checkpoints().ok()?.into_iter().filter(|it| it.boot_id == store.boot_id());
            let samples = checkpoints.map(|checkpoint| checkpoint.sample);
            Some(
                samples
                    .filter_map(|it| Some(((it.cgroup, it.cgroup_id), it.started_at?)))
                    .collect(),
            )
        };
        control.writer.run(read).await.ok().flatten().unwrap_or_default()
    }

    /// Accounts for the time since the last daemon, then stores what `observer` sees. `notices`
    /// must date from the observer's start.
    pub async fn start(
        control: ControlHandle,
        observer: Observer,
        notices: Notices,
    ) -> Result<RecorderTask, AgentError> {
        let (stop, mut stopped) = oneshot::channel();
        let state = State::Unopened { backlog: Backlog::default(), failed_at: None };
        let recorder = Self {
            setup: Arc::clone(control.setup()),
            observer: observer.clone(),
            notices,
            state,
            blocks: <_>::default(),
            retention: None,
        };
        // The first pass's notices come with the second, and complete what ended between two daemons.
        _ = observer.fresh().await;
        // A pass's notices are sent before its snapshot, so they are there when it arrives.
        let mut snapshots = observer.snapshots();
        let first = snapshots.borrow_and_update().clone();
        let mut recorder = recorder.store(&control, first, false).await?;
        let work = async move {
            loop {
                tokio::select! {
                    Ok(()) = snapshots.changed() => {}
                    () = sleep(WRITE_INTERVAL), if recorder.is_holding_back() => {}
                    _ = &mut stopped => break,
                }
                let snapshot = snapshots.borrow_and_update().clone();
                recorder = recorder.store(&control, snapshot, false).await?;
            }
            // The first pass finds what has just been removed, and the second closes it.
            _ = observer.fresh().await;
            sleep(SETTLING).await;
            let last = observer.fresh().await.unwrap_or_else(|_| observer.latest());
            recorder.store(&control, last, true).await?;
            // This one clears the kernel's journal. What stays there is stored again, to no effect.
            _ = observer.fresh().await;
            Ok(())
        };
        Ok(RecorderTask { stop, task: tokio::spawn(work) })
    }

    fn is_holding_back(&self) -> bool {
        matches!(&self.state, State::Recording(writer) if writer.is_holding_back)
    }

    /// Takes its turn on the store writer's thread.
    async fn store(
        mut self,
        control: &ControlHandle,
        snapshot: Arc<Snapshot>,
        is_last: bool,
    ) -> Result<Self, AgentError> {
        let write = move |store: &mut LazyStore| {
            self.write(store, &snapshot, is_last);
            self
        };
        control.writer.run(write).await
    }

    fn write(&mut self, store: &mut LazyStore, snapshot: &Snapshot, is_last: bool) {
        if let State::Unopened { backlog, failed_at } = &mut self.state {
            backlog.collect(&mut self.notices);
            if !is_last && failed_at.is_some_and(|at| snapshot.monotonic < at + REOPEN_INTERVAL) {
                return;
            }
            match store.get().and_then(|store| recover(&self.setup, store)) {
                Ok(mut writer) => {
                    writer.backlog = std::mem::take(backlog);
                    self.state = State::Recording(writer);
                }
                Err(error) => {
                    store.close();
                    if is_last {
                        tracing::error!("this run's records and events are lost: {error}");
                    } else if failed_at.replace(snapshot.monotonic).is_none() {
                        tracing::error!("records and events are not being stored: {error}");
                    }
                }
            }
        }
        if let State::Recording(writer) = &mut self.state
            && let Ok(store) = store.get()
        {
            // A store that fails is reported by the write that follows.
            let wanted = self.setup.config.borrow().retention;
            if self.retention != Some(wanted)
                && self.setup.role != Role::DryRunDaemon
                && store.atomically(|| store.set_retention(wanted)).is_ok()
            {
                self.retention = Some(wanted);
            }
            writer.write(store, snapshot, &mut self.notices, is_last);
            if writer.backlog.waiting.is_empty() {
                self.observer.note_stored(snapshot);
            }
            self.blocks.write(&self.setup, store, is_last);
            if is_last {
                store.consolidate().unwrap_or_else(|error| tracing::warn!("{error}"));
            }
        }
    }
}

/// Gives a record to each cgroup that ended while no daemon ran, and stores the gap.
fn recover(setup: &Setup, store: &Store) -> Result<RecordWriter, AgentError> {
    let (checkpoints, hierarchies) = (store.checkpoints()?, &setup.hierarchies);
    let (living, ended): (Vec<_>, Vec<_>) = checkpoints.into_iter().partition(|it| {
        it.boot_id == store.boot_id() && hierarchies.holds(&it.sample.cgroup, it.sample.cgroup_id)
    });
    let (now, count) = (Timestamp::now(), ended.len());
    store.atomically(|| {
        for Checkpoint { boot_id, sample: mut last } in ended {
            // These describe the recent past of something alive.
            if let Some(cpu) = &mut last.readings.cpu {
                cpu.rate = None;
            }
            if let Some(memory) = &mut last.readings.memory {
                memory.window_peak = None;
            }
            let oom_victims = Vec::new();
            store.keep(Record {
                last,
                boot_id,
                ended_at: now,
                incomplete: true,
                oom_victims,
                job: None,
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
        setup.pods(),
        setup.engines.known(),
        living.iter().map(|checkpoint| &checkpoint.sample),
    ))
}

impl RecorderTask {
    /// Stores all that has ended until now, and stops.
    pub async fn finish(self) {
        drop(self.stop);
        if let Err(error) = self.task.await.map_err(AgentError::from).flatten() {
            tracing::error!("the recorder failed: {error}");
        }
    }
}
