//! Requests that wait for room: how they join the queue, and how they leave it unserved.
//!
//! A person's request waits through restarts, so a change to it is first a proposal, and takes
//! effect only once it is stored. A command that fails has then changed nothing.

use cgwarden_common::model::CgroupPath;

use super::container::{Container, Operation, Proposal};
use super::outbox::Ticket;
use super::replies::{Answer, Requester, STORE_TIMEOUT};
use super::request::{Request, WhenFull};
use super::{CallerId, ControlError, Controller, Decision, Origin, Pending, Target};
use crate::policy::Refusal;
use crate::policy::ledger::Wait;

impl Controller {
    pub(super) fn enqueue(&mut self, cgroup: &CgroupPath, operation: Operation, wait: Wait) {
        let Some(request) = operation.request else { return };
        let pending = Pending { target: operation.target, since: self.now };
        if request.origin.is_manual() {
            self.propose(cgroup, request, Some((pending, wait)));
        } else {
            self.install(cgroup, &request, pending, wait);
        }
    }

    pub(super) fn cancel(&mut self, cgroup: &CgroupPath, request: Request) {
        let container = &self.containers[cgroup];
        match (container.waiting(), request.caller) {
            (Some(_), _) if !request.dry_run => self.propose(cgroup, request, None),
            (Some(waiting), Some(caller)) => {
                let decision = Decision::new(cgroup, container.state(), &waiting.pending.target);
                self.reply_now(caller, Ok(decision.refused(&Refusal::Cancelled).planned()));
            }
            (None, Some(caller)) => {
                self.reply_now(caller, Err(ControlError::Mistake(Refusal::NothingPending)));
            }
            (_, None) => {}
        }
    }

    fn propose(&mut self, cgroup: &CgroupPath, request: Request, next: Option<(Pending, Wait)>) {
        let (ticket, deadline) = (self.outbox.ticket(), self.now + STORE_TIMEOUT);
        self.outbox.awaited_by(cgroup);
        if let Some(container) = self.touch(cgroup) {
            container.propose(Proposal { request, next, ticket, deadline });
        }
    }

    /// Goes on with a container whose proposal was in the batch `ticket`, if it was.
    pub(super) fn proposal_stored(
        &mut self,
        cgroup: &CgroupPath,
        ticket: Ticket,
        result: &Result<(), String>,
    ) {
        if self
            .containers
            .get(cgroup)
            .and_then(Container::proposal)
            .is_some_and(|it| it.ticket == ticket)
        {
            self.end_proposal(cgroup, result.clone().map_err(ControlError::Store));
        }
    }

    fn end_proposal(&mut self, cgroup: &CgroupPath, result: Result<(), ControlError>) {
        let Some(container) = self.touch(cgroup) else { return };
        let Some(Proposal { request, next, .. }) = container.take_proposal() else { return };
        let cancelled = container.waiting().map(|waiting| {
            let target = Target { cause: request.cause.clone(), ..waiting.pending.target.clone() };
            (Decision::new(cgroup, container.state(), &target), target)
        });
        match (result, next, cancelled) {
            (Ok(()), Some((pending, wait)), _) => self.install(cgroup, &request, pending, wait),
            (Ok(()), None, Some((decision, target))) => {
                let decision = decision.refused(&Refusal::Cancelled);
                self.record(decision.event(&target.cause));
                if let Some(waiter) =
                    self.touch(cgroup).and_then(Container::take_waiting).and_then(|it| it.caller)
                {
                    self.reply(waiter, Ok(decision.clone()), false);
                }
                if let Some(caller) = request.caller {
                    self.reply(caller, Ok(decision), false);
                }
            }
            (result, ..) => {
                let error = result.err().unwrap_or(ControlError::Mistake(Refusal::NothingPending));
                if let Some(caller) = request.caller {
                    self.reply_now(caller, Err(error));
                }
            }
        }
    }

    /// Puts a request in line, in place of the one that waits.
    fn install(&mut self, cgroup: &CgroupPath, request: &Request, pending: Pending, wait: Wait) {
        self.withdraw(cgroup, Refusal::Replaced);
        let waits = request.when_full == WhenFull::Enqueue { wait: true };
        let (waiter, caller) = if waits { (request.caller, None) } else { (None, request.caller) };
        let Some(container) = self.touch(cgroup) else { return };
        let target = pending.target.clone();
        let decision = Decision::new(cgroup, container.state(), &target);
        container.enqueue(pending, waiter);
        self.conclude(Requester::queued(caller), &target, decision, Answer::Pending(wait), false);
    }

    /// Takes the request that waits out of the queue, if there is one.
    pub(super) fn withdraw(&mut self, cgroup: &CgroupPath, why: Refusal) {
        self.end_waiting(cgroup, Answer::Refused(why));
    }

    pub(super) fn end_waiting(&mut self, cgroup: &CgroupPath, answer: Answer) {
        if self.containers.get(cgroup).is_some_and(Container::is_serving_queue) {
            self.put_off(cgroup);
        }
        let Some(container) = self.touch(cgroup).filter(|it| !it.is_serving_queue()) else {
            return;
        };
        let Some(waiting) = container.take_waiting() else { return };
        let target = waiting.pending.target;
        let decision = Decision::new(cgroup, container.state(), &target);
        let requester = Requester::queued(waiting.caller);
        self.conclude(requester, &target, decision, answer, target.origin.is_manual());
    }

    /// A launch waits only for as long as its caller does. A resize waits on.
    pub(super) fn hang_up(&mut self, caller: CallerId) {
        let is_launch_of_caller = |it: &Container| {
            let proposed = it.proposal().map(|it| &it.request);
            let request = it.operation().and_then(|it| it.request.as_ref()).or(proposed);
            let waiter = it.waiting().and_then(|waiting| waiting.caller);
            it.state().cgroup_id.is_none() && request.map_or(waiter, |it| it.caller) == Some(caller)
        };
        let found = self.containers.iter().find(|(_, container)| is_launch_of_caller(container));
        if let Some(cgroup) = found.map(|(cgroup, _)| cgroup.clone()) {
            self.drop_launch(&cgroup);
        }
    }

    /// One that is being made is left to be cleared as abandoned, as if its `run` had been killed just after.
    fn drop_launch(&mut self, cgroup: &CgroupPath) {
        if let Some(container) = self.touch(cgroup).filter(|it| !it.is_writing()) {
            container.take_operation();
            container.take_proposal();
            self.withdraw(cgroup, Refusal::Cancelled);
        }
    }

    /// Gives a `run` whose connection was lost its place or its container. Says whether it had one.
    pub(super) fn resume_launch(
        &mut self,
        caller: CallerId,
        cgroup: &CgroupPath,
        pid: u32,
    ) -> bool {
        let Some(container) = self.touch(cgroup).filter(|it| it.state().launcher == Some(pid))
        else {
            return false;
        };
        if container.is_sized() {
            let state = container.state();
            let target =
                Target { version: state.version, spec: state.spec.clone(), ..Target::default() };
            let decision = Decision { from: None, ..Decision::new(cgroup, state, &target) };
            self.reply(caller, Ok(decision), true);
            return true;
        }
        let Some(waiting) = container.waiting_mut().filter(|it| it.origin() == Origin::Run) else {
            return false;
        };
        (waiting.caller, waiting.expires_at) = (Some(caller), None);
        true
    }

    pub(super) fn check_queue_deadlines(&mut self, cgroup: &CgroupPath) {
        let now = self.now;
        let Some(container) = self.touch(cgroup) else { return };
        let is_late = container.proposal().is_some_and(|it| it.deadline <= now);
        let has_expired =
            container.waiting_mut().and_then(|it| it.expires_at.take_if(|at| *at <= now));
        if is_late {
            self.end_proposal(cgroup, Err(ControlError::store_timeout()));
        }
        if has_expired.is_some() {
            self.drop_launch(cgroup);
        }
    }
}
