//! The emergency stop. A pause takes hold at once, stored or not. Its end takes hold once stored.

use cgwarden_common::model::Nanos;
use serde_json::json;

use super::outbox::Ticket;
use super::replies::{REPLY_TIMEOUT, STORE_IS_SILENT, STORE_TIMEOUT};
use super::{CallerId, ControlError, Controller, Effect, Role, Timer};
use crate::event::{Event, EventKind};

#[derive(Default)]
pub struct Pause {
    /// On request.
    is_on: bool,
    pub is_configured: bool,
    /// In the order in which they asked.
    callers: Vec<PauseCaller>,
}

struct PauseCaller {
    caller: CallerId,
    wants_pause: bool,
    /// Whether storing it ends the pause: it is a resume, and no pause has come since.
    resumes: bool,
    since: Nanos,
    ticket: Ticket,
    stored: Option<Result<(), String>>,
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.is_on || self.is_configured
    }

    pub fn has_callers(&self) -> bool {
        !self.callers.is_empty()
    }
}

impl Controller {
    pub(super) fn set_paused(&mut self, caller: CallerId, wants_pause: bool) {
        if !wants_pause && self.pause.is_configured {
            return self
                .effects
                .push(Effect::ReplyToPause(caller, Err(ControlError::PauseConfigured)));
        } else if wants_pause {
            self.switch_pause(true);
            self.pause.callers.iter_mut().for_each(|it| it.resumes = false);
        }
        self.outbox.put_paused(wants_pause);
        let (resumes, since, ticket, stored) = (!wants_pause, self.now, self.outbox.ticket(), None);
        self.pause.callers.push(PauseCaller {
            caller,
            wants_pause,
            resumes,
            since,
            ticket,
            stored,
        });
    }

    /// Takes the stored pause, unless a daemon was paused before it could read the store.
    pub(super) fn load_pause(&mut self, is_stored: bool) {
        if self.host.role == Role::Command || !self.outbox.has_pause() {
            self.pause.is_on = is_stored;
            self.outbox.forget_pause();
        }
    }

    fn switch_pause(&mut self, is_on: bool) {
        let was_on = self.pause.is_on();
        self.pause.is_on = is_on;
        self.follow_pause(was_on, "on request");
    }

    pub(super) fn follow_configured_pause(&mut self) {
        let was_on = self.pause.is_on();
        self.pause.is_configured = self.config.pods.paused;
        self.follow_pause(was_on, "by the configuration");
    }

    fn follow_pause(&mut self, was_on: bool, how: &str) {
        let is_on = self.pause.is_on();
        if is_on == was_on {
            return;
        }
        let (kind, reason) = match is_on {
            true => (EventKind::Paused, format!("control was paused {how}")),
            false => (EventKind::Resumed, format!("control was resumed {how}")),
        };
        self.record(Event { kind, cgroup: None, reason, readings: json!({}) });
        self.follow_starts();
        self.touch_all();
        self.rules.start_over();
        if is_on {
            for cgroup in self.touched.clone() {
                self.put_off(&cgroup);
            }
        }
    }

    pub(super) fn pause_stored(&mut self, ticket: Ticket, result: &Result<(), String>) {
        for caller in self.pause.callers.iter_mut().filter(|it| it.ticket == ticket) {
            caller.stored = Some(result.clone());
        }
        if result.is_ok() && self.pause.callers.iter().any(|it| it.ticket == ticket && it.resumes) {
            self.switch_pause(false);
        }
    }

    /// A pause is acknowledged once nothing is being written any more.
    pub(super) fn release_pause_replies(&mut self) {
        if self.pause.callers.is_empty() {
            return;
        }
        let is_quiet = !self.is_writing()
            && self.brakes.is_at_rest()
            && !self.enforcer.is_signalling()
            && !self.autoscaler.is_killing;
        let mut callers = std::mem::take(&mut self.pause.callers);
        let mut resume_has_failed = false;
        let last = callers.last().map(|it| it.caller);
        callers.retain(|it| {
            let Some(reply) = self.pause_reply(it, is_quiet) else { return true };
            resume_has_failed |= Some(it.caller) == last && !it.wants_pause && reply.is_err();
            self.effects.push(Effect::ReplyToPause(it.caller, reply));
            false
        });
        self.pause.callers = callers;
        if resume_has_failed {
            self.outbox.put_paused(self.pause.is_on);
        }
    }

    /// The reply, or else a timer for when one is due.
    fn pause_reply(
        &mut self,
        it: &PauseCaller,
        is_quiet: bool,
    ) -> Option<Result<(), ControlError>> {
        let timeout = match (it.wants_pause, &it.stored) {
            (false, Some(stored)) => return Some(stored.clone().map_err(ControlError::Store)),
            (false, None) => STORE_TIMEOUT,
            (true, Some(stored)) if is_quiet || !self.pause.is_on => {
                return Some(stored.clone().map_err(|cause| self.pause_unstored(cause)));
            }
            (true, None) if is_quiet => REPLY_TIMEOUT,
            (true, _) => self.config.node.confirm_timeout.into(),
        };
        if self.now < it.since + timeout {
            self.timers.set(Timer::Sync, it.since + timeout);
            return None;
        }
        Some(Err(match it.wants_pause {
            false => ControlError::store_timeout(),
            true if is_quiet => self.pause_unstored(STORE_IS_SILENT.to_owned()),
            true => ControlError::StillWriting,
        }))
    }

    fn pause_unstored(&self, cause: String) -> ControlError {
        match self.host.role {
            // Only the store outlives a command.
            Role::Command => ControlError::Store(cause),
            Role::Daemon | Role::DryRunDaemon => ControlError::PauseUnstored(cause),
        }
    }
}
