//! Telling the outcome of a request: to the log, to whichever part of the agent asked, and to the
//! caller, whose reply waits until the outcome is stored.

use cgwarden_common::model::Nanos;
use serde_json::json;

use super::outbox::Ticket;
use super::request::Request;
use super::{CallerId, ControlError, Controller, Decision, Effect, Origin, Role, Target, Timer};
use crate::event::EventKind;
use crate::policy::Refusal;
use crate::policy::ledger::Wait;

/// How long a change waits for the store before it is given up. SQLite itself waits ten seconds for
/// another connection.
pub const STORE_TIMEOUT: Nanos = Nanos(15_000_000_000);

/// How long a reply waits for the store before it says that it is not stored.
pub const REPLY_TIMEOUT: Nanos = Nanos(5_000_000_000);

pub const STORE_IS_SILENT: &str = "the state folder's disk does not answer";

/// How a request has ended, or that it waits.
#[derive(Clone, Debug)]
pub enum Answer {
    Applied,
    Pending(Wait),
    Refused(Refusal),
    Failed(ControlError),
}

/// What an answer needs to know of whoever asked.
#[derive(Clone, Copy, Default)]
pub struct Requester {
    pub caller: Option<CallerId>,
    dry_run: bool,
    /// For a rescue, when its alarm was raised.
    alarm_at: Option<Nanos>,
}

impl Requester {
    pub(super) fn of(request: &Request) -> Self {
        let alarm_at = request.rescue.and_then(|rescue| rescue.alarm_at);
        Self { caller: request.caller, dry_run: request.dry_run, alarm_at }
    }

    /// Of a request in the queue, which is never a dry run and has no alarm to answer.
    pub fn queued(caller: Option<CallerId>) -> Self {
        Self { caller, ..Self::default() }
    }
}

pub struct HeldReply {
    caller: CallerId,
    reply: Result<Decision, ControlError>,
    /// The batch that it waits for, until that has ended.
    ticket: Option<Ticket>,
    /// Whether the store says something else until then.
    needs_store: bool,
    deadline: Nanos,
}

impl ControlError {
    /// What was sent to the store may land all the same.
    pub(super) fn store_timeout() -> Self {
        let error = Box::new(Self::Store(format!("it could not be stored within {STORE_TIMEOUT}")));
        Self::Unstored { error, cause: STORE_IS_SILENT.to_owned() }
    }
}

impl HeldReply {
    fn note_stored(&mut self, result: Result<(), &str>) {
        let (Some(_), Err(cause), true) = (self.ticket.take(), result, self.needs_store) else {
            return;
        };
        match &mut self.reply {
            Ok(decision) => {
                let earlier = decision.warning.take().map(|it| it + ". And ").unwrap_or_default();
                decision.warning = Some(format!(
                    "{earlier}this is not stored yet, so a crash may change it: {cause}"
                ));
            }
            Err(ControlError::Store(_) | ControlError::Unstored { .. }) => {}
            Err(error) => {
                *error = ControlError::Unstored {
                    error: Box::new(error.clone()),
                    cause: cause.to_owned(),
                };
            }
        }
    }
}

impl Controller {
    pub(super) fn refuse(
        &mut self,
        request: &Request,
        target: &Target,
        decision: Decision,
        why: Refusal,
    ) {
        self.conclude(Requester::of(request), target, decision, Answer::Refused(why), false);
    }

    /// `needs_store` says whether the store knows of the request, and so must learn of its end.
    pub(super) fn conclude(
        &mut self,
        requester: Requester,
        target: &Target,
        decision: Decision,
        answer: Answer,
        needs_store: bool,
    ) {
        let cgroup = decision.cgroup.clone();
        let is_news = match target.origin {
            Origin::Rule => self.rule_answered(&cgroup, &answer),
            Origin::Annotation => self.pods.answered(&cgroup, &answer, self.now),
            Origin::Autoscale => self.autoscale_answered(&cgroup, target, &answer),
            Origin::Run | Origin::Resize => !matches!(answer, Answer::Refused(Refusal::Replaced)),
        };
        let mut reply = match answer {
            Answer::Applied => Ok(decision),
            Answer::Pending(wait) => Ok(decision.pending(wait)),
            Answer::Refused(why) if why.is_mistake() => Err(ControlError::Mistake(why)),
            Answer::Refused(why) => Ok(decision.refused(&why)),
            Answer::Failed(error) => Err(error),
        };
        if requester.dry_run || self.host.role == Role::DryRunDaemon {
            reply = reply.map(Decision::planned);
        }
        match &reply {
            _ if !is_news => {}
            Ok(decision) => {
                let mut event = decision.event(&target.cause);
                if let Some(alarm_at) = requester.alarm_at {
                    event.readings["alarm_to_limit_ns"] = json!(self.now.saturating_sub(alarm_at));
                }
                self.record(event);
            }
            Err(ControlError::Mistake(_)) if requester.caller.is_some() => {}
            Err(error) => {
                let readings =
                    json!({ "to": target.spec.size.resolved(), "version": target.version });
                self.report(
                    EventKind::Failed,
                    &cgroup,
                    format!("{}: {error}", target.cause),
                    readings,
                );
            }
        }
        if let Some(caller) = requester.caller {
            self.reply(caller, reply, needs_store);
        }
    }

    /// Replies once all that this step changes is stored, or has failed to be.
    pub(super) fn reply(
        &mut self,
        caller: CallerId,
        reply: Result<Decision, ControlError>,
        needs_store: bool,
    ) {
        let (ticket, deadline) = (Some(self.outbox.ticket()), self.now + REPLY_TIMEOUT);
        self.replies.push(HeldReply { caller, reply, ticket, needs_store, deadline });
    }

    pub(super) fn reply_now(&mut self, caller: CallerId, reply: Result<Decision, ControlError>) {
        self.effects.push(Effect::Reply(caller, reply));
    }

    pub(super) fn stored(&mut self, result: Result<(), String>) {
        let (ticket, waiters) = self.outbox.finish(self.now, result.is_ok());
        for held in self.replies.iter_mut().filter(|held| held.ticket == Some(ticket)) {
            held.note_stored(result.as_ref().copied().map_err(String::as_str));
        }
        self.pause_stored(ticket, &result);
        for cgroup in waiters {
            self.proposal_stored(&cgroup, ticket, &result);
            self.journalled(&cgroup, ticket, &result);
        }
    }

    /// A reply also waits for its container's brake, since a `run` starts its command at once.
    pub(super) fn release_replies(&mut self) {
        for mut held in std::mem::take(&mut self.replies) {
            let is_arming =
                held.reply.as_ref().is_ok_and(|it| self.brakes.is_being_set(&it.cgroup));
            if held.deadline <= self.now || held.ticket.is_none() && !is_arming {
                held.note_stored(Err(STORE_IS_SILENT));
                self.reply_now(held.caller, held.reply);
            } else {
                self.timers.set(Timer::Sync, held.deadline);
                self.replies.push(held);
            }
        }
    }
}
