//! The state of control on this node, with the store that outlives it.

use std::sync::Arc;

use cgwarden_common::model::CgroupPath;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::state::State;
use super::{ManageError, Role, Setup, recovery};
use crate::kernel::cgroupfs::Hierarchies;
use crate::store::{Event, Lock, Store, StoreError};

pub struct Node {
    pub setup: Arc<Setup>,
    /// Never held while waiting for a disk or an owner. Taken after `store` where both are.
    state: Mutex<State>,
    store: Mutex<Store>,
    /// Whoever is changing a cgroup holds a receiver, so that `pause` can wait for them all.
    pub writers: watch::Sender<()>,
    /// Tells the autoscaler and the enforcement that a container has changed.
    pub changes: watch::Sender<()>,
    _control: Lock,
}

impl Node {
    /// Waits for the right to control the node, and takes up what its last holder left.
    pub fn open(setup: Arc<Setup>, changes: watch::Sender<()>) -> Result<Self, ManageError> {
        let control = Lock::control(&setup.state_dir, setup.role != Role::Command)?;
        let store = setup.open_store()?;
        store.skip_syncs()?;
        let state = recovery::recover(&setup, &store)?;
        Ok(Self {
            setup,
            state: Mutex::new(state),
            store: Mutex::new(store),
            writers: watch::Sender::new(()),
            changes,
            _control: control,
        })
    }

    pub fn hierarchies(&self) -> &Hierarchies {
        &self.setup.hierarchies
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Runs `work` in one transaction. This blocks.
    pub fn with_store(
        &self,
        work: impl FnOnce(&Store) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let store = self.store.lock();
        store.atomically(|| work(&store))
    }

    /// Runs `work` in one transaction, to its end even if the caller stops waiting.
    pub async fn transact(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &Store) -> Result<(), StoreError> + Send + 'static,
    ) -> Result<(), ManageError> {
        let node = Arc::clone(self);
        Ok(spawn_blocking(move || node.with_store(|store| work(&node, store))).await??)
    }

    /// Makes the store say of a container what the state says now.
    pub fn save(&self, store: &Store, cgroup: &CgroupPath) -> Result<(), StoreError> {
        let container = self.state().containers.get(cgroup).map(|managed| managed.stored.clone());
        store.save(cgroup, container.as_ref())
    }

    /// Stores an event, and with it its container as that now is.
    pub async fn commit(self: &Arc<Self>, event: Event) -> Result<(), ManageError> {
        self.transact(|node, store| {
            let changed = event.cgroup.as_ref().filter(|_| node.setup.role != Role::DryRunDaemon);
            changed.map(|cgroup| node.save(store, cgroup)).transpose()?;
            store.record(event)
        })
        .await
    }

    /// Like [`Self::commit`], for a caller that cannot wait.
    pub fn commit_soon(self: &Arc<Self>, events: impl IntoIterator<Item = Event>) {
        for event in events {
            let node = Arc::clone(self);
            tokio::spawn(async move { node.commit(event).await.unwrap_or_else(log_unstored) });
        }
    }

    /// Like [`Self::record`], for a caller that cannot wait.
    pub fn record_soon(self: &Arc<Self>, event: Event) {
        let node = Arc::clone(self);
        tokio::spawn(async move { node.record(event).await });
    }

    /// Stores an event on which nothing depends, so a failure is only logged.
    pub async fn record(self: &Arc<Self>, event: Event) {
        self.transact(|_, store| store.record(event)).await.unwrap_or_else(log_unstored);
    }
}

pub fn log_unstored(error: ManageError) {
    tracing::error!("an event is not stored: {error}");
}
