//! The one thread that writes to the store, in the order in which it is asked.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;

use super::health::Health;
use super::{AgentError, Setup};
use crate::control::Batch;
use crate::kernel::host::Moment;
use crate::store::{Store, StoreError};

/// A frozen disk must not keep the process from ending.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The connection, which is opened when it is first needed and again for as long as that fails.
pub struct LazyStore {
    setup: Arc<Setup>,
    store: Option<Store>,
}

impl LazyStore {
    pub fn get(&mut self) -> Result<&Store, AgentError> {
        let store = self.store.take().map_or_else(|| self.setup.open_store(), Ok)?;
        Ok(self.store.insert(store))
    }

    /// Lets go of a file that may be replaced.
    pub fn close(&mut self) {
        self.store = None;
    }
}

type Job = Box<dyn FnOnce(&mut LazyStore) + Send>;

/// Each user has one job outstanding at most, so the queue is short however slow the disk is.
#[derive(Clone)]
pub struct StoreWriter(mpsc::Sender<Job>);

impl StoreWriter {
    pub fn start(setup: Arc<Setup>, health: Arc<Health>) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let mut store = LazyStore { setup, store: None };
        let work = move || health.vital(|| jobs.iter().for_each(|job| job(&mut store)));
        thread::Builder::new().name("store".into()).spawn(work)?;
        Ok(Self(sender))
    }

    pub fn submit(&self, job: impl FnOnce(&mut LazyStore) + Send + 'static) {
        // The thread ends only with a panic, which ends the daemon.
        _ = self.0.send(Box::new(job));
    }

    /// Has SQLite fold its log into the database, so that the one file holds everything. This blocks.
    pub fn close(&self) {
        let (done, closed) = mpsc::channel();
        self.submit(move |store| {
            store.close();
            _ = done.send(());
        });
        _ = closed.recv_timeout(CLOSE_TIMEOUT);
    }

    /// Runs `job` to its end, even if the caller stops waiting.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut LazyStore) -> T + Send + 'static,
    ) -> Result<T, AgentError> {
        let (reply, answer) = oneshot::channel();
        self.submit(move |store| drop(reply.send(job(store))));
        answer.await.map_err(|_| AgentError::Stopped)
    }
}

/// Stores a batch of the controller's in one transaction.
pub fn write(
    store: &Store,
    Batch { rows, workloads, paused, events }: Batch,
) -> Result<(), StoreError> {
    // Only a pause must outlast the machine's power.
    store.set_synchronous(paused.is_some())?;
    let now = Moment::now();
    store.atomically(|| {
        paused.into_iter().try_for_each(|paused| store.set_paused(paused))?;
        rows.into_iter().try_for_each(|(cgroup, row)| store.save(&cgroup, row))?;
        workloads.into_iter().try_for_each(|(it, learnt)| store.save_workload(&it, learnt))?;
        events.into_iter().try_for_each(|(at, event)| store.record_at(event, now.wall_at(at)))
    })
}
