//! Taking a change back: one that landed after its caller was told that it had not, or one that failed
//! halfway.

use cgwarden_common::model::{CgroupPath, Size};

use super::container::{Operation, Phase};
use super::replies::{Answer, Requester};
use super::{Apply, ControlError, Controller, Decision, Effect, OperationId};

impl Controller {
    pub(super) fn may_roll_back(&self, cgroup: &CgroupPath, operation: &Operation) -> bool {
        !operation.is_rescue && !operation.target.releases && !self.has_elastic_below(cgroup)
    }

    pub(super) fn roll_back(&mut self, cgroup: &CgroupPath, mut operation: Box<Operation>) {
        let managed_below = self.managed_below(cgroup);
        let Some(container) = self.containers.get_mut(cgroup) else { return };
        let previous = container.after(&operation).previous.unwrap_or_default();
        self.effects.push(Effect::Apply(Apply {
            operation: OperationId { cgroup: cgroup.clone(), number: operation.number },
            cgroup_id: container.state().cgroup_id,
            size: previous.writes_since(&operation.target.spec, &Size::default()),
            managed_below,
            plan: None,
            timeout: self.config.node.confirm_timeout,
            is_rescue: false,
        }));
        operation.deadline = None;
        container.enter(Phase::RollingBack(operation));
    }

    /// Tries again to undo a half-applied change, ahead of the next one.
    pub(super) fn undo_unsettled(&mut self, cgroup: &CgroupPath) {
        let Some(container) = self.containers.get_mut(cgroup) else { return };
        if let (Some(key), Phase::Unsettled(entry)) =
            (container.key(cgroup), container.enter(Phase::Idle))
        {
            self.effects.push(Effect::Undo(key, entry.writes.clone()));
            container.enter(Phase::Undoing { entry, after_restart: false });
        }
    }

    pub(super) fn undone(&mut self, cgroup: &CgroupPath, result: Result<(), String>) {
        let Some(container) = self.touch(cgroup) else { return };
        let Phase::Undoing { entry, after_restart } = container.enter(Phase::Idle) else { return };
        if after_restart {
            return self.undone_after_restart(cgroup, &entry, result);
        }
        let Err(error) = result else { return };
        container.enter(Phase::Unsettled(entry));
        let answer = Answer::Failed(ControlError::Unsettled(error));
        if container.waiting().is_some_and(|waiting| waiting.is_granted()) {
            self.end_waiting(cgroup, answer);
        } else if let Some(request) = container.pop_request() {
            let container = &self.containers[cgroup];
            let (target, _) = self.draft(cgroup, container, &request);
            let decision = Decision::new(cgroup, container.state(), &target);
            self.conclude(Requester::of(&request), &target, decision, answer, false);
        }
    }
}
