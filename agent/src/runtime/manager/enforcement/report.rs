//! The list of containers, each with the mode that is really in force.

use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Resource, Size, Snapshot};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::super::state::State;
use super::super::{ManageError, Manager, Node, Role};
use super::ward::{Survey, Ward};
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::standing::{Obstacle, Standing};
use crate::policy::queue::{Class, QueueName};
use crate::policy::{Rule, Spec, select};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerReport {
    pub cgroup: CgroupPath,
    pub size: Size,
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
}

impl Manager {
    /// The managed containers, and those of `snapshot` that a rule has yet to give a memory limit.
    pub async fn containers(
        &self,
        snapshot: Arc<Snapshot>,
    ) -> Result<Vec<ContainerReport>, ManageError> {
        let node = self.node().await?;
        Ok(spawn_blocking(move || node.report(&snapshot)).await?)
    }
}

impl Node {
    fn report(&self, snapshot: &Snapshot) -> Vec<ContainerReport> {
        let (listed, paused) = {
            let state = self.state();
            (listed(&state, snapshot), state.paused)
        };
        let idleness = |mode| match (self.setup.role, mode) {
            (Role::DryRunDaemon, _) => Some(Obstacle::DryRun),
            (_, Mode::Strict) => None,
            (Role::Command, _) => Some(Obstacle::NoDaemon),
            (Role::Daemon, _) => paused.then_some(Obstacle::Paused),
        };
        let survey = Survey::new(self.hierarchies());
        let report = |(ward, version): (Ward, Option<u64>)| {
            let Standing { in_force, obstacle } = match idleness(ward.mode()) {
                None => survey.standing(&ward),
                obstacle => Standing { in_force: None, obstacle },
            };
            ContainerReport {
                enforcement: ward.mode(),
                cgroup: ward.cgroup,
                size: ward.spec.size.resolved(),
                class: ward.spec.class,
                queue: ward.spec.queue,
                version,
                in_force: in_force.filter(|_| version.is_some()),
                reason: obstacle.map(|it| it.to_string()),
            }
        };
        listed.into_iter().map(report).collect()
    }
}

fn listed(state: &State, snapshot: &Snapshot) -> Vec<(Ward, Option<u64>)> {
    let managed = state.containers.iter().filter_map(|(cgroup, managed)| {
        let (id, version) = (managed.stored.cgroup_id?, managed.stored.version);
        let ward = Ward { cgroup: cgroup.clone(), id, spec: managed.stored.spec.clone() };
        Some((ward, (version > 0).then_some(version)))
    });
    let owed = select(&state.config.rules, snapshot).into_iter().filter(|(sample, rule)| {
        rule.size.limits.get(&Resource::Memory).is_some()
            && !state.containers.contains_key(&sample.cgroup)
    });
    let owed = owed.map(|(sample, rule)| {
        let Rule { class, queue, conduct, .. } = rule.clone();
        let spec = Spec { size: Size::default(), class, queue, conduct };
        (Ward { cgroup: sample.cgroup.clone(), id: sample.cgroup_id, spec }, None)
    });
    let mut listed: Vec<_> = managed.chain(owed).collect();
    listed.sort_by(|(a, _), (b, _)| a.cgroup.cmp(&b.cgroup));
    listed
}
