//! What the manager answers to a request for a size.

use std::fmt;

use cgwarden_common::model::{CgroupPath, Size};
use serde::{Deserialize, Serialize};

use crate::policy::Refusal;
use crate::policy::shrink::Footprint;
use crate::store::{Event, EventKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The kernel has the new size, and has been seen to.
    Applied,
    /// It would have been applied, but this was a dry run.
    Planned,
    Refused,
}

/// A decision on a container's size, with what it rests on. Sizes have every request stated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub cgroup: CgroupPath,
    pub outcome: Outcome,
    pub dry_run: bool,
    /// Why it was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The size before, unless the container is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Size>,
    /// The size that was asked for.
    pub to: Size,
    /// The memory in use, where that mattered.
    #[serde(flatten)]
    pub footprint: Option<Footprint>,
}

impl Decision {
    pub(super) fn granted(cgroup: &CgroupPath, to: &Size, dry_run: bool) -> Self {
        Self {
            cgroup: cgroup.clone(),
            outcome: if dry_run { Outcome::Planned } else { Outcome::Applied },
            dry_run,
            reason: None,
            from: None,
            to: to.resolved(),
            footprint: None,
        }
    }

    pub(super) fn refused(self, refusal: &Refusal) -> Self {
        let (reason, footprint) = (Some(refusal.to_string()), refusal.footprint());
        Self { outcome: Outcome::Refused, reason, footprint, ..self }
    }

    /// The record of it. `cause` says who asked.
    pub(super) fn event(&self, cause: &str) -> Event {
        let kind = match self.outcome {
            _ if self.dry_run => EventKind::DryRun,
            Outcome::Refused => EventKind::Refused,
            _ if self.from.is_none() => EventKind::Launched,
            _ => EventKind::Resized,
        };
        let (cgroup, reason) = (Some(self.cgroup.clone()), format!("{cause}: {self}"));
        Event { kind, cgroup, reason, readings: serde_json::json!(self) }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cgroup, to, dry_run, .. } = self;
        match (&self.reason, &self.from) {
            (Some(reason), Some(_)) => write!(f, "cannot resize {cgroup}: {reason}"),
            (Some(reason), None) => write!(f, "cannot make {cgroup}: {reason}"),
            (None, Some(from)) if *dry_run => {
                write!(f, "would resize {cgroup} from {from} to {to}")
            }
            (None, Some(from)) => write!(f, "resized {cgroup} from {from} to {to}"),
            (None, None) if *dry_run => write!(f, "would make {cgroup} with {to}"),
            (None, None) => write!(f, "made {cgroup} with {to}"),
        }
    }
}
