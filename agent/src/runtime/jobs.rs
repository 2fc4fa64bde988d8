//! Whose each job of `run` is, and letting its first process in.

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Job};
use tokio::task::spawn_blocking;

use super::store_writer::LazyStore;
use super::{AgentError, ControlHandle};
use crate::control::Controller;

/// How often the recording is told of each container's queue and requests.
const CHARGES_INTERVAL: Duration = Duration::from_secs(10);

impl ControlHandle {
    /// For a container that has just been made.
    pub async fn add_job(&self, cgroup: CgroupPath, job: Job) -> Result<(), AgentError> {
        let id = self.setup().hierarchies.require(&cgroup)?;
        self.writer
            .run(move |store: &mut LazyStore| Ok(store.get()?.add_job(&cgroup, id, &job)?))
            .await?
    }

    /// The job that is at `cgroup` now.
    pub async fn job(&self, cgroup: &CgroupPath) -> Result<Option<Job>, AgentError> {
        let Ok(id) = self.setup().hierarchies.require(cgroup) else { return Ok(None) };
        let cgroup = cgroup.clone();
        self.writer.run(move |store: &mut LazyStore| Ok(store.get()?.job(&cgroup, id)?)).await?
    }

    /// Moves a process of the user `uid` into an empty container.
    pub async fn enter(&self, cgroup: CgroupPath, uid: u32, pid: u32) -> Result<(), AgentError> {
        let ((key, _), setup) = (self.launched(&cgroup).await?, Arc::clone(self.setup()));
        Ok(spawn_blocking(move || setup.hierarchies.admit(&key.path, uid, pid)).await??)
    }

    /// Tells the recording of each container's queue and requests, for as long as the process lives.
    pub async fn report_charges(self) {
        while self.setup().tape.is_on() {
            if let Some(charges) = self.peek(Controller::charges).await {
                self.setup().tape.with(|it| it.set_charges(&charges));
            }
            tokio::time::sleep(CHARGES_INTERVAL).await;
        }
    }
}
