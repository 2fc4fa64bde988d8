//! One managed container: its size, its phase, and the requests that wait for it.
//!
//! ```text
//!          ┌──────────────── refused, queued, or put off by a rescue ─────────────┐
//! Idle ─► Planning ─► Journalling ─► Applying ─► (RollingBack, if it landed late) ─► Idle
//!                                       └─► Unsettled ⇄ Undoing ─► Idle
//! ```

mod stored;

use std::collections::VecDeque;

use cgwarden_common::model::{CgroupPath, Limits, Nanos, Resource, Resources, Size};

use super::outbox::Ticket;
use super::request::Request;
use super::{
    CallerId, CgroupKey, ContainerState, JournalEntry, Origin, Pending, Plan, Target, Terms,
};
use crate::policy::Spec;
use crate::policy::ledger::Wait;
use crate::policy::queue::QueueName;
use crate::policy::vector::Vector;

/// How many requests may line up behind one that is stuck in the kernel.
const MAX_INBOX: usize = 16;

#[derive(Debug, Default)]
pub enum Phase {
    #[default]
    Idle,
    /// The owner is asked what the change takes.
    Planning(Box<Operation>),
    /// The plan is being stored, so that a crash can undo it.
    Journalling(Box<Operation>, Ticket),
    Applying(Box<Operation>),
    /// It landed after its caller was told that it had not.
    RollingBack(Box<Operation>),
    /// It failed halfway and could not be undone. That is tried again before the next change.
    Unsettled(Box<JournalEntry>),
    Undoing {
        entry: Box<JournalEntry>,
        after_restart: bool,
    },
}

/// A change that is under way.
#[derive(Debug)]
pub struct Operation {
    pub number: u64,
    pub target: Target,
    /// Absent if it comes from the queue, where it stays until it has ended.
    pub request: Option<Request>,
    pub is_rescue: bool,
    /// Whether the ledger holds room for it.
    pub is_granted: bool,
    pub plan: Option<Plan>,
    pub deadline: Option<Nanos>,
    pub is_late: bool,
    /// What an earlier change left half applied. A rescue does not wait for that to be undone.
    pub unsettled: Option<Box<JournalEntry>>,
}

impl Operation {
    pub fn is_take_back(&self) -> bool {
        self.request.as_ref().is_some_and(|it| it.is_take_back)
    }
}

/// A request in the queue.
#[derive(Debug)]
pub struct Waiting {
    pub pending: Pending,
    pub caller: Option<CallerId>,
    pub place: Place,
    /// After a restart, a launch keeps its place until then for its `run` to come back.
    pub expires_at: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The ledger has yet to be told.
    New,
    InLine,
    /// It has room, and starts when the container is idle, but not before this time.
    Granted(Nanos),
}

/// A person's change to what waits, which takes effect only once it is stored.
#[derive(Debug)]
pub struct Proposal {
    pub request: Request,
    /// What is to wait, and why. A cancellation has nothing.
    pub next: Option<(Pending, Wait)>,
    pub ticket: Ticket,
    pub deadline: Nanos,
}

#[derive(Debug, Default)]
pub struct Container {
    state: ContainerState,
    phase: Phase,
    inbox: VecDeque<Request>,
    waiting: Option<Waiting>,
    proposal: Option<Proposal>,
    last_version: u64,
    /// The limits that something else has written in place of the agent's.
    drift: Limits,
    /// When the agent last wrote to it. Older readings say nothing about other writers.
    written_at: Nanos,
    /// Its cgroup was removed during a write, whose end is still awaited.
    is_gone: bool,
}

impl Container {
    pub fn new(state: ContainerState) -> Self {
        Self { last_version: state.version, state, ..Self::default() }
    }

    pub fn state(&self) -> &ContainerState {
        &self.state
    }

    pub fn spec(&self) -> &Spec {
        &self.state.spec
    }

    pub fn key(&self, cgroup: &CgroupPath) -> Option<CgroupKey> {
        Some(CgroupKey { path: cgroup.clone(), id: self.state.cgroup_id? })
    }

    /// Whether it has been given a size. Until then it is managed only while a request lasts.
    pub fn is_sized(&self) -> bool {
        self.state.version > 0 && !self.is_gone && !self.state.is_released
    }

    pub fn is_released(&self) -> bool {
        self.state.is_released && !self.is_gone
    }

    pub fn limit(&self, resource: &Resource) -> Option<u64> {
        self.state.limit(resource)
    }

    pub fn next_version(&self) -> u64 {
        self.last_version + 1
    }

    pub fn note_version(&mut self, version: u64) {
        self.last_version = self.last_version.max(version);
    }

    pub fn drift(&self) -> &Limits {
        &self.drift
    }

    pub fn set_drift(&mut self, drift: Limits) {
        self.drift = drift;
    }

    pub fn set_own(&mut self, limits: &Resources) {
        self.state.own = self.state.own.iter().chain(limits.iter()).collect();
    }

    pub fn set_terms(&mut self, terms: Terms) {
        self.state.terms = Some(terms);
    }

    pub fn written_at(&self) -> Nanos {
        self.written_at
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone
    }

    pub fn mark_gone(&mut self) {
        self.is_gone = true;
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    /// Returns the phase that it leaves.
    pub fn enter(&mut self, phase: Phase) -> Phase {
        std::mem::replace(&mut self.phase, phase)
    }

    pub fn operation(&self) -> Option<&Operation> {
        match &self.phase {
            Phase::Planning(it)
            | Phase::Journalling(it, _)
            | Phase::Applying(it)
            | Phase::RollingBack(it) => Some(it),
            Phase::Idle | Phase::Unsettled(_) | Phase::Undoing { .. } => None,
        }
    }

    /// Ends the phase of the operation, and returns that.
    pub fn take_operation(&mut self) -> Option<Box<Operation>> {
        match self.enter(Phase::Idle) {
            Phase::Planning(it)
            | Phase::Journalling(it, _)
            | Phase::Applying(it)
            | Phase::RollingBack(it) => Some(it),
            other => {
                self.phase = other;
                None
            }
        }
    }

    /// Whether its files may be changing at this moment.
    pub fn is_writing(&self) -> bool {
        matches!(self.phase, Phase::Applying(_) | Phase::RollingBack(_) | Phase::Undoing { .. })
    }

    /// Whether a person has chosen its size, or waits to.
    pub fn is_manual(&self) -> bool {
        self.state.origin.is_manual() || self.waiting().is_some_and(|it| it.origin().is_manual())
    }

    /// Whether another request may start.
    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Unsettled(_)) && self.proposal.is_none()
    }

    /// Whether nothing is under way, and nothing is about to be.
    pub fn is_idle(&self) -> bool {
        let is_granted = self.waiting.as_ref().is_some_and(Waiting::is_granted);
        self.is_ready() && self.inbox.is_empty() && !is_granted
    }

    /// Whether there is no reason to keep it.
    pub fn is_unused(&self) -> bool {
        let is_settled = self.is_gone || matches!(self.phase, Phase::Idle);
        !self.is_sized()
            && !self.is_released()
            && self.is_idle()
            && self.waiting.is_none()
            && is_settled
    }

    pub fn has_room_in_inbox(&self) -> bool {
        self.inbox.len() < MAX_INBOX
    }

    pub fn push_request(&mut self, request: Request) {
        self.inbox.push_back(request);
    }

    /// Has a request that was put off go next.
    pub fn put_back(&mut self, request: Request) {
        self.inbox.push_front(request);
    }

    pub fn next_request(&self) -> Option<&Request> {
        self.inbox.front()
    }

    pub fn pop_request(&mut self) -> Option<Request> {
        self.inbox.pop_front()
    }

    pub fn waiting(&self) -> Option<&Waiting> {
        self.waiting.as_ref()
    }

    pub fn waiting_mut(&mut self) -> Option<&mut Waiting> {
        self.waiting.as_mut()
    }

    pub fn enqueue(&mut self, pending: Pending, caller: Option<CallerId>) -> &mut Waiting {
        self.note_version(pending.target.version);
        self.waiting.insert(Waiting { pending, caller, place: Place::New, expires_at: None })
    }

    pub fn take_waiting(&mut self) -> Option<Waiting> {
        self.waiting.take()
    }

    /// Whether the request in the queue is the one that is under way.
    pub fn is_serving_queue(&self) -> bool {
        self.operation().is_some_and(|operation| operation.request.is_none())
    }

    pub fn proposal(&self) -> Option<&Proposal> {
        self.proposal.as_ref()
    }

    pub fn propose(&mut self, proposal: Proposal) {
        if let Some((pending, _)) = &proposal.next {
            self.note_version(pending.target.version);
        }
        self.proposal = Some(proposal);
    }

    pub fn take_proposal(&mut self) -> Option<Proposal> {
        self.proposal.take()
    }

    /// The kernel has been seen to have `state`, of which `written` was just written.
    pub fn commit(&mut self, state: ContainerState, written: &Size, now: Nanos) {
        let old = std::mem::replace(&mut self.state, state);
        self.note_version(self.state.version);
        self.drift = self.drift.iter().filter(|(of, _)| written.limits.get(of).is_none()).collect();
        self.written_at = now;
        self.rebase(&old.spec);
    }

    /// Changes what the agent holds of it, with no write to the kernel.
    pub fn amend(&mut self, change: impl FnOnce(&mut Spec)) {
        let old = self.state.spec.clone();
        change(&mut self.state.spec);
        self.rebase(&old);
    }

    /// Makes the requests that wait follow a change, so that they wait for the room they really need.
    fn rebase(&mut self, old: &Spec) {
        let wanted = |it: &Self| Some(it.waiting()?.pending.target.spec.promised());
        let granted = wanted(self).filter(|_| !self.is_serving_queue());
        let waiting = self.waiting.as_mut().map(|it| &mut it.pending);
        let proposed = self.proposal.as_mut().and_then(|it| Some(&mut it.next.as_mut()?.0));
        for Pending { target, .. } in waiting.into_iter().chain(proposed) {
            target.rebase(old, &self.state.spec);
            if target.version <= self.state.version {
                self.last_version += 1;
                target.version = self.last_version;
            }
        }
        let has_grown = wanted(self).zip(granted).is_some_and(|(new, old)| !new.fits_in(&old));
        if let Some(waiting) = self.waiting.as_mut().filter(|it| has_grown && it.is_granted()) {
            waiting.place = Place::New;
        }
    }

    /// The times at which something about it falls due.
    pub fn deadlines(&self) -> impl Iterator<Item = Nanos> {
        let waiting = self.waiting.as_ref();
        let retry_at = waiting.and_then(|waiting| match waiting.place {
            Place::Granted(at) => Some(at),
            Place::New | Place::InLine => None,
        });
        let operation = self.operation().and_then(|it| it.deadline);
        let proposal = self.proposal.as_ref().map(|it| it.deadline);
        [operation, proposal, retry_at, waiting.and_then(|it| it.expires_at)].into_iter().flatten()
    }

    /// The queue that it is charged to. What it holds moves as soon as a move is accepted.
    pub fn charged_queue(&self) -> &QueueName {
        let is_move = |it: &&Operation| it.is_granted && it.target.origin != Origin::Autoscale;
        let granted = self.operation().filter(is_move).map(|it| &it.target);
        let target = granted.or(self.waiting.as_ref().map(|it| &it.pending.target));
        target.map_or(&self.state.spec.queue, |target| &target.spec.queue)
    }

    /// The other sizes that it may have or is about to get, by version.
    pub fn grants(&self) -> impl Iterator<Item = (u64, &Spec)> {
        let applying = self.operation().filter(|it| it.is_granted).map(|it| &it.target);
        let granted = self.waiting.as_ref().filter(|it| it.is_granted());
        let targets = applying.into_iter().chain(granted.map(|it| &it.pending.target));
        let unsettled = self.unsettled().map(|entry| (entry.after.version, &entry.after.spec));
        targets.map(|target| (target.version, &target.spec)).chain(unsettled)
    }

    pub fn is_unsettled(&self) -> bool {
        self.unsettled().is_some()
    }

    fn unsettled(&self) -> Option<&JournalEntry> {
        match &self.phase {
            Phase::Unsettled(entry) | Phase::Undoing { entry, .. } => Some(entry),
            _ => self.operation()?.unsettled.as_deref(),
        }
    }
}

impl Waiting {
    pub fn is_granted(&self) -> bool {
        matches!(self.place, Place::Granted(_))
    }

    pub fn origin(&self) -> Origin {
        self.pending.target.origin
    }
}
