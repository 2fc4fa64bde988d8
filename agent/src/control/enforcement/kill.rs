//! A kill: SIGTERM, the grace period, then SIGKILL of the whole cgroup.

use cgwarden_common::model::{Bytes, CgroupPath, Nanos};
use serde::Serialize;
use serde_json::{Value, json};

use crate::control::{CgroupKey, Controller, Effect, Role, Signal, Timer};
use crate::event::EventKind;
use crate::policy::enforcement::{Excess, Mode};

/// How often a victim is looked at during its grace, and when it has been left alive.
const GRACE_POLL_INTERVAL: Nanos = Nanos(20_000_000);
const SPARED_POLL_INTERVAL: Nanos = Nanos(1_000_000_000);

/// Why a container is killed.
#[derive(Debug, Serialize)]
pub struct Verdict {
    #[serde(skip)]
    pub reason: String,
    pub mode: Mode,
    pub memory: Excess,
    /// The cgroup whose limit and usage these are.
    pub limiting_cgroup: CgroupPath,
    pub limit_bytes: Bytes,
    pub usage_bytes: Bytes,
    /// The victim's own figures, where the others are its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_usage_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_request_bytes: Option<Bytes>,
}

/// The processes that a signal found.
#[derive(Debug, Default)]
pub struct Signalled {
    pub count: usize,
    /// The largest of them as a tree, if they were to be listed.
    pub processes: Value,
}

#[derive(Debug)]
pub enum KillState {
    Terminating(Box<Verdict>),
    Grace {
        until: Nanos,
    },
    Killing,
    /// A dry run would have killed it. Like the next, it is left alone until it is empty.
    Pretended,
    /// It could not be killed.
    Survived,
}

impl KillState {
    pub fn is_dying(&self) -> bool {
        !matches!(self, Self::Pretended | Self::Survived)
    }
}

impl Controller {
    pub(super) fn start_kill(&mut self, victim: &CgroupKey, verdict: Verdict) {
        if let Some(enforced) = self.enforcer.get_mut(victim).filter(|it| it.kill.is_none()) {
            enforced.kill = Some(KillState::Terminating(Box::new(verdict)));
            self.signal(victim.clone(), Signal::Terminate);
        }
    }

    fn signal(&mut self, victim: CgroupKey, signal: Signal) {
        self.enforcer.signals_in_flight += 1;
        self.effects.push(Effect::Kill(victim, signal));
    }

    /// The next look at the victim sends SIGKILL.
    pub(super) fn end_grace(&mut self, victim: &CgroupKey) {
        let now = self.now;
        if let Some(KillState::Grace { until }) =
            self.enforcer.get_mut(victim).and_then(|it| it.kill.as_mut())
        {
            *until = now;
        }
    }

    pub(in crate::control) fn continue_kill(&mut self, cgroup: &CgroupPath) {
        let Some(enforced) = self.enforcer.containers.get_mut(cgroup) else { return };
        let signal = match enforced.kill {
            Some(KillState::Grace { until }) if until <= self.now => {
                enforced.kill = Some(KillState::Killing);
                Signal::Kill
            }
            Some(KillState::Grace { .. } | KillState::Pretended | KillState::Survived) => {
                Signal::Probe
            }
            Some(KillState::Terminating(_) | KillState::Killing) | None => return,
        };
        let victim = enforced.container.key.clone();
        self.signal(victim, signal);
    }

    pub(in crate::control) fn signalled(
        &mut self,
        victim: &CgroupKey,
        result: Result<Signalled, String>,
    ) {
        self.enforcer.signals_in_flight -= 1;
        let Some(enforced) = self.enforcer.get_mut(victim) else { return };
        let grace = enforced.container.spec.policy.enforcement.grace().unwrap_or_default();
        let Some(state) = enforced.kill.take() else { return };
        let cgroup = &victim.path;
        let next = match (state, result) {
            (_, Ok(Signalled { count: 0, .. })) | (KillState::Killing, Ok(_)) => None,
            (KillState::Terminating(verdict), Ok(found)) => {
                Some(self.report_kill(victim, &verdict, found, grace.into()))
            }
            (state, Ok(_)) => Some(state),
            (state, Err(error)) if state.is_dying() => {
                let readings = if let KillState::Terminating(verdict) = state {
                    json!(verdict)
                } else {
                    json!({})
                };
                self.report(
                    EventKind::Failed,
                    cgroup,
                    format!("cannot kill {cgroup}: {error}"),
                    readings,
                );
                Some(KillState::Survived)
            }
            (state, Err(_)) => Some(state),
        };
        match &next {
            Some(state) => {
                let interval =
                    if state.is_dying() { GRACE_POLL_INTERVAL } else { SPARED_POLL_INTERVAL };
                self.timers.set(Timer::Victim(cgroup.clone()), self.now + interval);
            }
            None => self.enforcer.last_kill_ended = self.now,
        }
        if let Some(enforced) = self.enforcer.get_mut(victim) {
            enforced.kill = next;
        }
    }

    fn report_kill(
        &mut self,
        victim: &CgroupKey,
        verdict: &Verdict,
        found: Signalled,
        grace: Nanos,
    ) -> KillState {
        let (cgroup, status) = (&victim.path, verdict.memory.status());
        let mut readings = json!(verdict);
        readings["status"] = json!(status);
        readings["cgroup_id"] = json!(victim.id);
        readings["process_count"] = json!(found.count);
        readings["processes"] = found.processes;
        let why = format!("{cgroup} with status {status}: {}", verdict.reason);
        if self.host.role == Role::DryRunDaemon {
            self.report(EventKind::DryRun, cgroup, format!("would kill {why}"), readings);
            return KillState::Pretended;
        }
        self.report(EventKind::Killed, cgroup, format!("killed {why}"), readings);
        KillState::Grace { until: self.now + grace }
    }
}
