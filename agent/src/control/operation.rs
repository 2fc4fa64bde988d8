//! Taking one request through its container's phases: plan, grant, journal, apply.

use std::collections::BTreeSet;

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Limits, Nanos, Resource, Size};

use super::container::{Container, Operation, Phase, Place};
use super::outbox::Ticket;
use super::replies::{Answer, Requester, STORE_TIMEOUT};
use super::request::{Request, WhenFull};
use super::{
    Action, Apply, ApplyError, ContainerState, ControlError, Controller, Decision, Effect, Failure,
    OperationId, Origin, Plan, Role, Target,
};
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::elastic::Marks;
use crate::policy::{Refusal, shrink};

/// An owner gives up by itself at the deadline. One that is this much later is stuck in a write.
const STUCK_AFTER: Nanos = Nanos(1_000_000_000);

/// How soon a pending request whose turn has come tries the store again.
const STORE_RETRY_INTERVAL: Nanos = Nanos(2_000_000_000);

impl Controller {
    /// Starts whatever is next for a container, if it is ready for that.
    pub(super) fn advance(&mut self, cgroup: &CgroupPath) {
        let holds_burst = self.holds_burst(cgroup);
        while let Some(container) = self.containers.get_mut(cgroup).filter(|it| it.is_ready()) {
            let may_write = !self.pause.is_on() && !container.is_gone();
            let is_due = |place| matches!(place, Place::Granted(at) if at <= self.now);
            let granted = container.waiting().filter(|it| may_write && is_due(it.place));
            let granted = granted.map(|waiting| waiting.pending.target.clone());
            let may_start = |types: &BTreeSet<_>| !holds_burst || types.contains(&Resource::Memory);
            let granted = granted.filter(|it| may_start(&it.types));
            let writes = |it: &Request| may_write && it.action != Action::Cancel && !it.dry_run;
            if matches!(container.phase(), Phase::Unsettled(_))
                && (granted.is_some() || container.next_request().is_some_and(writes))
            {
                return self.undo_unsettled(cgroup);
            }
            if let Some(target) = granted {
                return self.begin(cgroup, target, None);
            }
            let types = |it: &Request| &it.change.named().types() | &it.relative.types();
            let is_held =
                |it: &Request| writes(it) && it.action == Action::Change && !may_start(&types(it));
            if container.next_request().is_some_and(is_held) {
                return;
            }
            let Some(request) = container.pop_request() else { return };
            self.start(cgroup, request);
        }
    }

    pub(super) fn start(&mut self, cgroup: &CgroupPath, request: Request) {
        if request.action == Action::Cancel {
            return self.cancel(cgroup, request);
        }
        let Some(container) = self.containers.get(cgroup) else { return };
        match self.draft(cgroup, container, &request) {
            (target, Ok(())) => self.begin(cgroup, target, Some(request)),
            (target, Err(why)) => {
                let decision = Decision::new(cgroup, container.state(), &target);
                self.refuse(&request, &target, decision, why);
            }
        }
    }

    fn begin(&mut self, cgroup: &CgroupPath, target: Target, request: Option<Request>) {
        self.operations += 1;
        let (number, capabilities) = (self.operations, self.capabilities(cgroup));
        let Some(container) = self.touch(cgroup) else { return };
        let rescue = request.as_ref().and_then(|request| request.rescue);
        // A step of memory that has waited for room is as urgent as when it was asked for.
        let is_late_rescue = request.is_none()
            && target.origin == Origin::Autoscale
            && target.types.contains(&Resource::Memory);
        let (size, cgroup_id) = (writes_of(container, &target), container.state().cgroup_id);
        let is_rescue = rescue.is_some() || is_late_rescue;
        let needs_no_owner =
            size.is_empty() && (target.origin == Origin::Autoscale || target.releases);
        let manner = target.manner;
        let unsettled = match container.enter(Phase::Idle) {
            Phase::Unsettled(entry) => Some(entry),
            _ => None,
        };
        container.enter(Phase::Planning(Box::new(Operation {
            number,
            target,
            is_granted: request.is_none(),
            request,
            is_rescue,
            plan: None,
            deadline: None,
            is_late: false,
            unsettled,
        })));
        let operation = OperationId { cgroup: cgroup.clone(), number };
        if needs_no_owner || rescue.is_some() && capabilities.instant_raise {
            // The reading that called for it is all the plan that it needs.
            let footprint = rescue.map(|it| it.footprint);
            return self.admit(cgroup, Plan { footprint, ..Plan::default() });
        }
        let managed_below = self.managed_below(cgroup);
        self.effects.push(Effect::Plan {
            operation,
            cgroup_id,
            size,
            managed_below,
            manner,
            is_rescue,
        });
    }

    /// The container of an operation, unless that has been put off or has ended.
    fn running(&mut self, id: &OperationId) -> Option<&mut Container> {
        self.touch(&id.cgroup).filter(|it| it.operation().is_some_and(|it| it.number == id.number))
    }

    pub(super) fn planned(&mut self, id: &OperationId, plan: Result<Plan, Failure>) {
        let cgroup = &id.cgroup;
        if self.running(id).is_none() {
            return;
        }
        let plan = match plan.and_then(|plan| self.check_plan(cgroup, plan)) {
            Ok(plan) => plan,
            Err(failure) => return self.fail(cgroup, failure.into()),
        };
        if !self.note_limits(cgroup, &plan.before) {
            self.admit(cgroup, plan);
        }
    }

    /// Checks what an owner cannot know.
    fn check_plan(&self, cgroup: &CgroupPath, plan: Plan) -> Result<Plan, Failure> {
        let Some(operation) = self.containers.get(cgroup).and_then(Container::operation) else {
            return Ok(plan);
        };
        let memory = |limits: &Limits| limits.get(&Resource::Memory);
        // A rule that starts from the limit that is there has that from a snapshot.
        let ruled = operation.request.as_ref().filter(|it| it.origin == Origin::Rule);
        let assumed = ruled.and_then(|it| memory(&it.found));
        if assumed.zip(memory(&plan.before)).is_some_and(|(assumed, found)| assumed != found) {
            return Err(Refusal::Overtaken.into());
        }
        let Target { spec, named, origin, .. } = &operation.target;
        let is_chosen = spec.opening.is_some() && *origin != Origin::Autoscale;
        let size = memory(&named.limits).filter(|_| is_chosen).and(memory(&spec.size.limits));
        let old = self.containers[cgroup].limit(&Resource::Memory).unwrap_or(u64::MAX);
        if let Some((size, footprint)) =
            size.and_then(Limit::amount).filter(|it| *it < old).zip(plan.footprint_if_open)
        {
            shrink::check(footprint, Bytes(size))?;
        }
        let limit = spec.kernel_limit(&Resource::Memory).or(memory(&spec.size.limits));
        let limit = limit.and_then(Limit::amount).map(Bytes);
        let Some((footprint, limit)) = plan.footprint.zip(limit) else { return Ok(plan) };
        // Containers under `elastic` are killed before their parent reaches its limit.
        if footprint.unreclaimable() >= Marks::below(limit, self.host.brake()).short
            && self.has_elastic_below(cgroup)
        {
            return Err(Refusal::InUse { limit, footprint }.into());
        }
        let hot = if operation.is_take_back() { Bytes(0) } else { self.hot_cache(cgroup) };
        match footprint.need(hot) {
            need if need > shrink::goal(limit) => Err(Refusal::Needed { limit, need }.into()),
            _ => Ok(plan),
        }
    }

    pub(super) fn has_elastic_below(&self, parent: &CgroupPath) -> bool {
        self.below(parent).any(|(_, it)| it.spec().policy.enforcement.mode() == Mode::Elastic)
    }

    pub(super) fn managed_below(&self, parent: &CgroupPath) -> Vec<CgroupPath> {
        self.below(parent).map(|(cgroup, _)| cgroup.clone()).collect()
    }

    /// Asks the ledger for room for an operation that has been planned.
    fn admit(&mut self, cgroup: &CgroupPath, plan: Plan) {
        let Some(mut operation) = self.touch(cgroup).and_then(Container::take_operation) else {
            return;
        };
        operation.plan = Some(plan);
        let Some(request) = &operation.request else { return self.proceed(cgroup, operation) };
        let queue = match request.origin {
            Origin::Autoscale => self.containers[cgroup].charged_queue(),
            _ => &operation.target.spec.queue,
        };
        let (queue, ask) = (queue.clone(), self.ask(cgroup, &operation.target));
        let has_daemon = self.host.role != Role::Command;
        match self.ledger.preview(cgroup, &queue, ask.clone()) {
            Err(never) => self.end(cgroup, operation, Answer::Refused(never.into())),
            Ok(Some(wait)) if request.when_full == WhenFull::Reject || !has_daemon => {
                self.end(cgroup, operation, Answer::Refused(Refusal::NoRoom { wait, has_daemon }));
            }
            Ok(Some(wait)) if request.dry_run => self.end(cgroup, operation, Answer::Pending(wait)),
            Ok(Some(wait)) => self.enqueue(cgroup, *operation, wait),
            Ok(None) if request.dry_run => self.end(cgroup, operation, Answer::Applied),
            Ok(None) => {
                if self.takes_room(cgroup, &ask) {
                    self.ledger.note_overtaking(cgroup, &queue);
                }
                self.proceed(cgroup, operation);
            }
        }
    }

    /// Goes on with an operation that has room.
    fn proceed(&mut self, cgroup: &CgroupPath, mut operation: Box<Operation>) {
        let Some(container) = self.containers.get_mut(cgroup) else { return };
        operation.is_granted = true;
        container.note_version(operation.target.version);
        // After a crash the limit of either is found in the cgroup, so it needs no journal.
        let leaves_traces = operation.plan.as_ref().is_some_and(|it| it.suspends_swap);
        if operation.is_rescue || operation.is_take_back() && !leaves_traces {
            return self.apply(cgroup, operation);
        }
        operation.deadline = Some(self.now + STORE_TIMEOUT);
        container.enter(Phase::Journalling(operation, self.outbox.ticket()));
        self.outbox.awaited_by(cgroup);
    }

    /// Goes on with a container whose journal entry was in the batch `ticket`, if it was.
    pub(super) fn journalled(
        &mut self,
        cgroup: &CgroupPath,
        ticket: Ticket,
        result: &Result<(), String>,
    ) {
        let Some(container) = self.touch(cgroup) else { return };
        if matches!(container.phase(), Phase::Journalling(_, awaited) if *awaited == ticket)
            && let Some(operation) = container.take_operation()
        {
            match result {
                Ok(()) => self.apply(cgroup, operation),
                Err(error) => {
                    self.not_journalled(cgroup, operation, ControlError::Store(error.clone()))
                }
            }
        }
    }

    fn not_journalled(
        &mut self,
        cgroup: &CgroupPath,
        operation: Box<Operation>,
        why: ControlError,
    ) {
        let retry_at = self.now + STORE_RETRY_INTERVAL;
        match self.touch(cgroup).and_then(Container::waiting_mut) {
            // What has been acknowledged is not given up because the disk is full for a while.
            Some(waiting) if operation.request.is_none() => {
                waiting.place = Place::Granted(retry_at)
            }
            _ => self.end(cgroup, operation, Answer::Failed(why)),
        }
    }

    fn apply(&mut self, cgroup: &CgroupPath, mut operation: Box<Operation>) {
        let managed_below = self.managed_below(cgroup);
        let Some(container) = self.containers.get_mut(cgroup) else { return };
        let id = OperationId { cgroup: cgroup.clone(), number: operation.number };
        let size = writes_of(container, &operation.target);
        let cgroup_id = container.state().cgroup_id;
        let (timeout, is_rescue) = (self.config.node.confirm_timeout, operation.is_rescue);
        let plan = operation.plan.clone().filter(Plan::is_journalled);
        self.effects.push(match cgroup_id {
            Some(cgroup_id) if plan.is_none() && (is_rescue || size.is_empty()) => {
                Effect::Raise { operation: id, cgroup_id, size, managed_below }
            }
            _ => Effect::Apply(Apply {
                operation: id,
                cgroup_id,
                size,
                managed_below,
                plan,
                timeout,
                is_rescue,
            }),
        });
        operation.deadline = Some(self.now + timeout.into() + STUCK_AFTER);
        container.enter(Phase::Applying(operation));
    }

    pub(super) fn applied(&mut self, id: &OperationId, result: Result<u64, ApplyError>) {
        let cgroup = &id.cgroup;
        let Some(container) = self.running(id) else { return };
        let was_rolling_back = matches!(container.phase(), Phase::RollingBack(_));
        let Some(operation) = container.take_operation() else { return };
        let existing_id = container.state().cgroup_id;
        match (result, existing_id) {
            (Ok(_), _) if was_rolling_back => {
                let timeout = self.config.node.confirm_timeout;
                self.end(cgroup, operation, Answer::Refused(Refusal::Unconfirmed(timeout)));
            }
            // Taking it back could kill, or has failed, so the late resize stands.
            (Err(_), Some(id)) if was_rolling_back => self.commit(cgroup, operation, id),
            (Ok(_), Some(_)) if operation.is_late && self.may_roll_back(cgroup, &operation) => {
                self.roll_back(cgroup, operation);
            }
            (Ok(id), _) => self.commit(cgroup, operation, id),
            (Err(error), _) => self.failed(cgroup, operation, error),
        }
    }

    fn commit(&mut self, cgroup: &CgroupPath, mut operation: Box<Operation>, cgroup_id: u64) {
        // Undoing an earlier attempt at the same rescue would take this one back.
        let limit =
            operation.target.spec.kernel_limit(&Resource::Memory).filter(|_| operation.is_rescue);
        operation.unsettled.take_if(|it| {
            limit.is_some() && it.after.spec.kernel_limit(&Resource::Memory) == limit
        });
        let container = &self.containers[cgroup];
        let mut state =
            ContainerState { cgroup_id: Some(cgroup_id), ..container.after(&operation) };
        let written = writes_of(container, &operation.target);
        if state.terms != container.state().terms {
            self.brakes.lost(cgroup);
        }
        match self.workload_of(cgroup).filter(|_| state.is_released) {
            Some(workload) if operation.target.manner.restores => _ = self.unlearn(&workload),
            Some(workload) => self.forget_need(workload),
            None => self.note_first_size(cgroup, &mut state),
        }
        if operation.request.is_some() && operation.target.origin.is_manual() {
            self.withdraw(cgroup, Refusal::Replaced);
        }
        if operation.target.origin == Origin::Run {
            self.autoscaler.note_launch(cgroup);
        }
        self.end(cgroup, operation, Answer::Applied);
        self.pods.note_resize(cgroup, &written);
        if let Some(container) = self.containers.get_mut(cgroup) {
            container.commit(state, &written, self.now);
        }
    }

    /// Ends the operation of a container, which has written nothing.
    fn fail(&mut self, cgroup: &CgroupPath, error: ApplyError) {
        if let Some(operation) = self.touch(cgroup).and_then(Container::take_operation) {
            self.failed(cgroup, operation, error);
        }
    }

    fn failed(&mut self, cgroup: &CgroupPath, mut operation: Box<Operation>, error: ApplyError) {
        let is_gone = error.failure == Failure::Refused(Refusal::Gone);
        let answer = match error {
            ApplyError { failure, undo: Some(undo) } => {
                let entry = self.containers[cgroup].journal_entry(&operation);
                operation.unsettled = operation.unsettled.or(entry.map(Box::new));
                Answer::Failed(ControlError::HalfApplied { failure: failure.to_string(), undo })
            }
            ApplyError { failure: Failure::Refused(why), .. } => Answer::Refused(why),
            ApplyError { failure, .. } => Answer::Failed(ControlError::Write(failure.to_string())),
        };
        self.end(cgroup, operation, answer);
        if let Some(key) = self.containers[cgroup].key(cgroup).filter(|_| is_gone) {
            self.gone(&key);
        }
    }

    /// Tells everyone how an operation has ended.
    fn end(&mut self, cgroup: &CgroupPath, mut operation: Box<Operation>, answer: Answer) {
        let Some(container) = self.touch(cgroup) else { return };
        container.enter(operation.unsettled.take().map_or(Phase::Idle, Phase::Unsettled));
        let mut decision = Decision::new(cgroup, container.state(), &operation.target);
        if let Some(plan) = &operation.plan {
            let stays_open = container.spec().opening.and(operation.target.spec.opening).is_some();
            decision = decision.with_readings(plan, stays_open);
        }
        let mut requester = match &operation.request {
            Some(request) => Requester::of(request),
            None => Requester::queued(container.take_waiting().and_then(|waiting| waiting.caller)),
        };
        if operation.is_late {
            // The caller was answered at the deadline.
            requester.caller = None;
        }
        self.conclude(requester, &operation.target, decision, answer, operation.is_granted);
    }

    /// Drops an operation that has written nothing yet, and has its request start over later.
    pub(super) fn put_off(&mut self, cgroup: &CgroupPath) {
        let Some(container) = self.touch(cgroup).filter(|it| !it.is_writing()) else { return };
        let Some(operation) = container.take_operation() else { return };
        container.enter(operation.unsettled.map_or(Phase::Idle, Phase::Unsettled));
        // The autoscaler decides afresh.
        if let Some(request) = operation.request.filter(|it| it.origin != Origin::Autoscale) {
            container.put_back(request);
        }
    }

    /// Answers a caller whose operation has taken too long.
    pub(super) fn check_operation_deadline(&mut self, cgroup: &CgroupPath) {
        let (now, timeout) = (self.now, self.config.node.confirm_timeout);
        let Some(container) = self.touch(cgroup) else { return };
        if container.operation().and_then(|it| it.deadline).is_none_or(|at| now < at) {
            return;
        }
        let is_writing = container.is_writing();
        let Some(mut operation) = container.take_operation() else { return };
        if !is_writing {
            return self.not_journalled(cgroup, operation, ControlError::store_timeout());
        }
        // Its room stays held, since the write may still land.
        let decision = Decision::new(cgroup, container.state(), &operation.target);
        let caller = match &operation.request {
            Some(request) => request.caller,
            None => container.waiting().and_then(|waiting| waiting.caller),
        };
        (operation.is_late, operation.deadline) = (true, None);
        container.enter(Phase::Applying(operation));
        if let Some(caller) = caller {
            self.reply_now(caller, Ok(decision.refused(&Refusal::Unconfirmed(timeout))));
        }
    }
}

/// What the kernel must be told, to take a container to `target`.
fn writes_of(container: &Container, target: &Target) -> Size {
    match target.releases {
        true => target.named.clone(),
        false => target.spec.writes_since(container.spec(), &target.named),
    }
}
