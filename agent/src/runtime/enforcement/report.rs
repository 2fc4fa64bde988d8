//! The list of containers, each with the limits and the mode that are really in force.

use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Nanos, Size, Snapshot};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::survey::Surroundings;
use crate::control::{EnforcedContainer, Role};
use crate::kernel::cgroupfs::{Control, Hierarchies};
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::in_force::{InForce, Obstacle};
use crate::policy::queue::{Class, QueueName};
use crate::runtime::{AgentError, ControlHandle, Setup};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerReport {
    pub cgroup: CgroupPath,
    /// What it is called, if that says more than the end of its path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub size: Size,
    /// The memory limit that the kernel has while it is open, and only its brake holds it to its size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_limit_bytes: Option<u64>,
    pub class: Class,
    pub queue: QueueName,
    /// Absent while nothing of its rule's size could be given to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// The mode that was asked for.
    pub enforcement: Mode,
    /// Absent when nothing holds it to a memory limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_force: Option<Mode>,
    /// Why the two differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How long its brake would hold a thread on every CPU, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brake_ns: Option<Nanos>,
}

impl ControlHandle {
    /// The managed containers, and those of `snapshot` that a rule has yet to give a memory limit.
    pub async fn containers(
        &self,
        snapshot: Arc<Snapshot>,
    ) -> Result<Vec<ContainerReport>, AgentError> {
        let named = Arc::clone(&snapshot);
        let (listed, is_paused, brakes) = self
            .query(move |it| (it.containers(&snapshot), it.is_paused(), it.time_bought()))
            .await?;
        let setup = Arc::clone(self.setup());
        let report_all = move || {
            let surroundings = Surroundings::new(&setup.hierarchies);
            let report = |(container, version): (EnforcedContainer, _)| ContainerReport {
                name: named
                    .get(&container.key.path)
                    .and_then(|it| it.identity.as_ref())
                    .map(|it| it.name.clone())
                    .filter(|it| container.key.path.name() != Some(it.as_ref())),
                brake_ns: brakes.get(&container.key.path).copied(),
                ..report(&setup, &surroundings, is_paused, container, version)
            };
            listed.into_iter().map(report).collect()
        };
        Ok(spawn_blocking(report_all).await?)
    }
}

fn report(
    setup: &Setup,
    surroundings: &Surroundings,
    is_paused: bool,
    mut container: EnforcedContainer,
    version: Option<u64>,
) -> ContainerReport {
    container.spec.size = container.spec.size.resolved();
    if setup.role != Role::DryRunDaemon {
        read_limits(&setup.hierarchies, &mut container);
    }
    let obstacle = match (setup.role, container.mode()) {
        (Role::DryRunDaemon, _) => Some(Obstacle::DryRun),
        (_, Mode::Strict) => None,
        (Role::Command, _) => Some(Obstacle::NoDaemon),
        (Role::Daemon, _) => is_paused.then_some(Obstacle::Paused),
    };
    let InForce { mode, obstacle } = match obstacle {
        None => surroundings.survey(&container).in_force,
        obstacle => InForce { mode: None, obstacle },
    };
    ContainerReport {
        enforcement: container.mode(),
        cgroup: container.key.path,
        size: container.spec.size,
        class: container.spec.class,
        queue: container.spec.queue,
        version,
        in_force: mode.filter(|_| version.is_some()),
        reason: obstacle.map(|it| it.to_string()),
        brake_ns: None,
        name: None,
        open_limit_bytes: container.spec.opening.map(|it| it.limit),
    }
}

/// Replaces each limit that the kernel holds it to, unless the files differ only by their rounding.
fn read_limits(all: &Hierarchies, EnforcedContainer { key, spec }: &mut EnforcedContainer) {
    let in_force = spec.size.limits.iter().map(|(of, given)| {
        let control = Control::prospective(all, &key.path, &of).zip(spec.kernel_limit(&of));
        let found = control.and_then(|(it, written)| {
            it.limit().ok().filter(|found| *found != it.rounded(written))
        });
        (of, found.unwrap_or(given))
    });
    spec.size.limits = in_force.collect();
}
