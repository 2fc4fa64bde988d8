//! Sizing a container of Docker or Podman through its engine, which stores the size with it.

mod client;
mod names;
mod update;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bollard::Docker;
use bollard::models::{ContainerUpdateBody, RestartPolicy};
use cgwarden_common::model::{CgroupPath, Limits, Resource, Runtime, Size};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::client::EngineClient;
pub use self::names::EngineDirectory;
use self::update::{Settings, linear_shares};
use super::{CPU_STEP, Failure, Owner, Shrink, checks, reactor};
use crate::config::Config;
use crate::control::{Capabilities, Manner};
use crate::identity;
use crate::kernel::cgroupfs::{Control, Hierarchies, Setting, Version, cpu_weight};
use crate::policy::Refusal;

pub const ENGINES: [Runtime; 2] = [Runtime::Docker, Runtime::Podman];

/// How long an engine gets to answer where the caller sets no deadline.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// How often an update is made, if others overwrite it.
const ATTEMPTS: usize = 4;

pub struct Engine {
    client: EngineClient,
    config: watch::Receiver<Arc<Config>>,
    /// Whether its runtime has been seen to need [`linear_shares`].
    is_linear: AtomicBool,
}

#[derive(Serialize, Deserialize)]
pub struct EngineChanges {
    container_id: String,
    had: Settings,
    update: Settings,
    /// Podman takes an update without one for a change to none.
    restart_policy: Option<RestartPolicy>,
    /// What the kernel shows once the engine has acted.
    outcomes: Vec<Setting>,
    /// On v2, the weight that the shares are meant to give.
    weight: Option<u64>,
}

impl Engine {
    pub fn new(engine: Runtime, config: watch::Receiver<Arc<Config>>) -> Self {
        Self { client: EngineClient::new(engine), config, is_linear: false.into() }
    }

    fn container_id(&self, cgroup: &CgroupPath) -> Option<String> {
        // Quadlet makes its container anew at each start, so there the unit above has the say.
        let is_payload = cgroup.name()?.as_encoded_bytes().starts_with(b"libpod-payload-");
        let identity = identity::of(cgroup).filter(|_| !is_payload)?;
        let (engine, id) = identity.in_engine()?;
        (engine == self.client.engine).then(|| id.to_owned())
    }

    fn call<T>(
        &self,
        deadline: Instant,
        call: impl AsyncFnOnce(Docker) -> Result<T, bollard::errors::Error>,
    ) -> Result<T, Refusal> {
        let config = self.config.borrow().clone();
        let answer =
            reactor::wait(deadline, async { call(self.client.connect(&config).await?).await });
        match answer.unwrap_or_else(|error| Some(Err(error.into()))) {
            Some(Ok(answer)) => Ok(answer),
            failed => Err(self.client.explain(&config, failed.and_then(Result::err))),
        }
    }

    /// This waits for a container that is starting, so what it was started with never comes second.
    fn inspect(&self, id: &str) -> Result<(Settings, Option<RestartPolicy>), Refusal> {
        let found = self
            .call(Instant::now() + CALL_TIMEOUT, async |it| it.inspect_container(id, None).await)?;
        let makes_no_sense = || {
            Refusal::Engine(format!(
                "{}'s answer makes no sense: it is not of this container",
                self.client.title()
            ))
        };
        let host = found
            .host_config
            .filter(|_| found.id.as_deref() == Some(id))
            .ok_or_else(makes_no_sense)?;
        Ok(((&host).into(), host.restart_policy.filter(|_| self.client.engine == Runtime::Podman)))
    }

    fn update(
        &self,
        changes: &EngineChanges,
        update: Settings,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        if update == Settings::default() {
            return Ok(());
        }
        let body =
            ContainerUpdateBody { restart_policy: changes.restart_policy.clone(), ..update.into() };
        self.call(deadline, async |it| it.update_container(&changes.container_id, body).await)
    }

    /// A `podman update` reads all the settings before it waits for its turn, so one that began during
    /// ours puts the old ones back. An inspection waits for that in turn.
    fn is_overwritten(
        &self,
        EngineChanges { container_id, had, update, .. }: &EngineChanges,
    ) -> bool {
        let is_back = |now: Settings| !now.have(*update) && now.have(had.undoing(*update));
        self.client.engine == Runtime::Podman
            && self.inspect(container_id).is_ok_and(|it| is_back(it.0))
    }
}

impl Owner for Engine {
    type Changes = EngineChanges;

    fn owns(&self, cgroup: &CgroupPath) -> bool {
        self.container_id(cgroup).is_some()
    }

    fn capabilities(&self, all: &Hierarchies, _: &CgroupPath) -> Capabilities {
        Capabilities { brake: all.can_brake(), cpu_step: Some(CPU_STEP), ..Capabilities::default() }
    }

    fn plan(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
        _: Manner,
    ) -> Result<(EngineChanges, Limits), Failure> {
        let container_id = self.container_id(cgroup).ok_or(Refusal::Gone)?;
        let ((had, restart_policy), size) = (self.inspect(&container_id)?, &super::rounded(size));
        let controls = checks::controls(all, cgroup, size, Control::prospective)?;
        let before = checks::check(all, cgroup, &controls, size)?;
        // The runtime writes all that is stored. An earlier release raised limits behind its back.
        let found = Control::find(all, cgroup, &Resource::Memory).and_then(|it| it.limit().ok());
        let higher = found.filter(|it| it.amount().is_some_and(|it| had.is_below(it)));
        let kept = Size {
            limits: higher.map(|it| (Resource::Memory, it)).into_iter().collect(),
            ..Size::default()
        };
        let mut update = had.towards(&kept.with(size), self.client.engine)?;
        let is_v2 = |of| controls.iter().any(|it| it.0 == of && it.1.version == Version::V2);
        let weight =
            size.requests.get(&Resource::Cpu).filter(|_| is_v2(Resource::Cpu)).map(cpu_weight);
        if let Some(weight) = weight.filter(|_| self.is_linear.load(Ordering::Relaxed)) {
            update.cpu_shares = linear_shares(weight);
        }
        // On v1 the file of swap holds a sum.
        let shown =
            controls.iter().filter(|(of, _)| *of != Resource::Swap || is_v2(Resource::Swap));
        let outcomes =
            shown.filter_map(|(of, it)| Some(it.limit_setting(size.limits.get(of)?, had.period())));
        let outcomes = outcomes.collect();
        Ok((EngineChanges { container_id, had, update, restart_policy, outcomes, weight }, before))
    }

    fn apply(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        changes: &EngineChanges,
        shrink: Option<&Shrink>,
        deadline: Instant,
    ) -> Result<(), Failure> {
        for _ in 0..ATTEMPTS {
            shrink.map_or(Ok(()), |it| it.make_room(deadline))?;
            self.update(changes, changes.update, deadline)?;
            if !self.is_overwritten(changes) {
                break;
            }
        }
        // A container that is restarting is answered for, with nothing written.
        super::confirm(&changes.outcomes, deadline)?;
        let found = Control::find(all, cgroup, &Resource::Cpu).and_then(|it| it.request());
        if let Some(weight) =
            changes.weight.filter(|it| found.is_some_and(|found| 2 * cpu_weight(found) < *it))
        {
            self.is_linear.store(true, Ordering::Relaxed);
            let mut update = changes.update;
            update.cpu_shares = linear_shares(weight);
            self.update(changes, update, deadline)?;
        }
        Ok(())
    }

    fn undo(&self, changes: &EngineChanges) -> Result<(), Failure> {
        let EngineChanges { container_id, had, update, .. } = changes;
        if self.inspect(container_id)?.0.have(*update) && !had.have(*update) {
            self.update(changes, had.undoing(*update), Instant::now() + CALL_TIMEOUT)?;
        }
        Ok(())
    }

    /// An engine stores an update before it makes it.
    fn is_complete(&self, changes: &EngineChanges) -> bool {
        !changes.outcomes.is_empty() && changes.outcomes.iter().all(Setting::holds)
    }
}
