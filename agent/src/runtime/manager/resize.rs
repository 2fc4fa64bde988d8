//! Resizing a container on request.

use std::sync::Arc;

use cgwarden_common::model::CgroupPath;
use serde::{Deserialize, Serialize};

use super::submission::{Goal, Patience, Submission};
use super::{Decision, ManageError, Manager, Node, Role, SizeRequest, Target};
use crate::policy::Refusal;
use crate::store::Origin;

const CAUSE: &str = "asked by `resize`";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Change what the wish names, and keep the rest.
    #[default]
    Change,
    /// Go back to the size before the last change.
    Undo,
    /// Withdraw the pending request.
    Cancel,
}

/// A request to change a container's size. It replaces one that is pending.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    pub container: Target,
    #[serde(default)]
    pub action: Action,
    #[serde(flatten)]
    pub wish: SizeRequest,
    /// Refuse unless the container's size is still that of this version.
    #[serde(default)]
    pub if_version: Option<u64>,
    /// Answer only once it is no longer pending.
    #[serde(default)]
    pub wait: bool,
    #[serde(default)]
    pub dry_run: bool,
}

impl Manager {
    pub async fn resize(&self, request: Resize) -> Result<Decision, ManageError> {
        let node = self.node().await?;
        let cgroup = match request.container {
            Target::Path(cgroup) => cgroup,
            Target::Name(name) => Some(name.cgroup(node.hierarchies()))
                .filter(|cgroup| node.hierarchies().contains(cgroup))
                .ok_or(ManageError::UnknownName(name))?,
            Target::Pod(name) => {
                let cgroup = node.state().tenancy.find(&name.to_string());
                cgroup.ok_or(ManageError::UnknownPod(name))?
            }
        };
        let cgroup_id = Some(node.hierarchies().require(&cgroup)?);
        node.forget_if_gone(&cgroup).await;

        let priority = request.wish.priority;
        let goal = match request.action {
            Action::Change => request.wish.change(&node.state())?.into(),
            Action::Undo => Goal::Undo,
            Action::Cancel => return node.cancel(cgroup, request.dry_run).await,
        };
        let submission = Submission {
            cgroup_id,
            priority,
            if_version: request.if_version,
            patience: if request.wait { Patience::Await } else { Patience::Queue },
            dry_run: request.dry_run,
            ..Submission::new(cgroup, goal, Origin::Resize, CAUSE)
        };
        node.submit(submission).await
    }
}

impl Node {
    async fn cancel(
        self: &Arc<Self>,
        cgroup: CgroupPath,
        dry_run: bool,
    ) -> Result<Decision, ManageError> {
        let nothing = || ManageError::Mistake(Refusal::NothingPending);
        if dry_run || self.setup.role == Role::DryRunDaemon {
            let state = self.state();
            let managed = state.containers.get(&cgroup).ok_or_else(nothing)?;
            let decision = Decision::on(
                &cgroup,
                &managed.stored,
                &managed.waiting.as_ref().ok_or_else(nothing)?.request,
            );
            return Ok(Decision { dry_run: true, ..decision.refused(&Refusal::Cancelled) });
        }
        let decision = self.state().withdraw(&cgroup, &Refusal::Cancelled).ok_or_else(nothing)?;
        self.dispatch();
        self.commit(decision.event(CAUSE)).await?;
        Ok(decision)
    }
}
