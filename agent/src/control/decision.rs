//! The answer to a request for a size.

use std::fmt;

use cgwarden_common::model::{CgroupPath, Resource, Size};
use serde::{Deserialize, Serialize};

use super::{ContainerState, Plan, Target};
use crate::event::{Event, EventKind};
use crate::policy::queue::{Class, QueueName};
use crate::policy::shrink::Footprint;
use crate::policy::{Refusal, Spec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The kernel has the new size, and has been seen to.
    Applied,
    /// It would have been applied, but this was a dry run.
    Planned,
    /// It waits for room, or in a dry run would.
    Pending,
    /// It was pending, and has been withdrawn on request.
    Cancelled,
    Refused,
    /// It is no longer managed, and has been given what `to` names, if anything.
    Released,
}

/// A decision on a container's size, with what it rests on. Sizes have every request stated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub cgroup: CgroupPath,
    pub outcome: Outcome,
    pub dry_run: bool,
    /// The request's number among its container's.
    pub version: u64,
    /// Why it was refused, or waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Present if the outcome could not be stored, or if the workload may not feel it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The size before, unless the container is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Size>,
    /// The size that was asked for.
    pub to: Size,
    pub class: Class,
    pub queue: QueueName,
    /// The memory in use, where that mattered.
    #[serde(flatten)]
    pub footprint: Option<Footprint>,
}

impl Decision {
    /// The decision to take a container from `state` to `target`.
    pub(super) fn new(cgroup: &CgroupPath, state: &ContainerState, target: &Target) -> Self {
        Self {
            cgroup: cgroup.clone(),
            outcome: if target.releases { Outcome::Released } else { Outcome::Applied },
            dry_run: false,
            version: target.version,
            reason: None,
            warning: None,
            from: state.cgroup_id.map(|_| state.spec.size.resolved()),
            to: if target.releases { target.named.clone() } else { target.spec.size.resolved() },
            class: target.spec.class,
            queue: target.spec.queue.clone(),
            footprint: None,
        }
    }

    /// Adds what the kernel's files said when the change was planned. Those of a container that
    /// `stays_open` have its ceiling, from which any size would read as a shrink.
    pub(super) fn with_readings(mut self, plan: &Plan, stays_open: bool) -> Self {
        (self.footprint, self.warning) = (plan.footprint, plan.warning.clone());
        if let Some(from) = &mut self.from {
            let found = plan.before.iter().filter(|(of, _)| !stays_open || *of != Resource::Memory);
            from.limits = from.limits.iter().chain(found).collect();
        }
        self
    }

    pub(super) fn refused(self, refusal: &Refusal) -> Self {
        let outcome =
            if *refusal == Refusal::Cancelled { Outcome::Cancelled } else { Outcome::Refused };
        Self { outcome, reason: Some(refusal.to_string()), footprint: refusal.footprint(), ..self }
    }

    pub(super) fn planned(self) -> Self {
        let outcome =
            if self.outcome == Outcome::Applied { Outcome::Planned } else { self.outcome };
        Self { outcome, dry_run: true, ..self }
    }

    pub(super) fn pending(self, why: impl ToString) -> Self {
        Self { outcome: Outcome::Pending, reason: Some(why.to_string()), ..self }
    }

    /// The event that reports it. `cause` says who asked.
    pub(super) fn event(&self, cause: &str) -> Event {
        let kind = match self.outcome {
            _ if self.dry_run => EventKind::DryRun,
            Outcome::Refused => EventKind::Refused,
            Outcome::Pending => EventKind::Queued,
            Outcome::Released => EventKind::Released,
            Outcome::Cancelled => EventKind::Cancelled,
            Outcome::Applied | Outcome::Planned if self.from.is_none() => EventKind::Launched,
            Outcome::Applied | Outcome::Planned => EventKind::Resized,
        };
        let (cgroup, reason) = (Some(self.cgroup.clone()), format!("{cause}: {self}"));
        Event { kind, cgroup, reason, readings: serde_json::json!(self) }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cgroup, reason) = (&self.cgroup, self.reason.as_deref().unwrap_or_default());
        let to = Spec {
            size: self.to.clone(),
            class: self.class,
            queue: self.queue.clone(),
            ..Spec::default()
        };
        match (self.outcome, &self.from) {
            // As when a rule brings only a policy.
            (Outcome::Applied | Outcome::Planned, Some(from))
                if from.to_string() == to.to_string() =>
            {
                let verb = if self.dry_run { "would keep" } else { "kept" };
                write!(f, "{verb} {cgroup} at {to}")
            }
            (Outcome::Applied, Some(from)) => write!(f, "resized {cgroup} from {from} to {to}"),
            (Outcome::Applied, None) => write!(f, "made {cgroup} with {to}"),
            (Outcome::Planned, Some(from)) => {
                write!(f, "would resize {cgroup} from {from} to {to}")
            }
            (Outcome::Planned, None) => write!(f, "would make {cgroup} with {to}"),
            (Outcome::Pending, _) if self.dry_run => {
                write!(f, "would queue {cgroup} for {to}: {reason}")
            }
            (Outcome::Pending, _) => write!(f, "{cgroup} waits for {to}: {reason}"),
            (Outcome::Cancelled, _) if self.dry_run => {
                write!(f, "would cancel the resize of {cgroup} to {to}")
            }
            (Outcome::Cancelled, _) => write!(f, "cancelled the resize of {cgroup} to {to}"),
            (Outcome::Released, _) => {
                let verb = if self.dry_run { "would release" } else { "released" };
                match self.to.is_empty() {
                    true => write!(f, "{verb} {cgroup}, which keeps its limits"),
                    false => write!(f, "{verb} {cgroup}, with {} as before", self.to.limits),
                }
            }
            (Outcome::Refused, Some(_)) => write!(f, "cannot resize {cgroup}: {reason}"),
            (Outcome::Refused, None) => write!(f, "cannot make {cgroup}: {reason}"),
        }
    }
}
