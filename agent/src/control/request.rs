//! Requests: as the API takes them, and the one form in which the controller handles them.

use cgwarden_common::model::{Limits, Nanos, Resources, Size};
use serde::{Deserialize, Serialize};

use super::{CallerId, ContainerRef, Manner, Name, Origin};
use crate::policy::Change;
use crate::policy::queue::{Class, QueueName};
use crate::policy::relative::{Relative, RelativeSize};
use crate::policy::shrink::Footprint;

/// The size that a person asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SizeRequest {
    pub profile: Option<String>,
    /// Overrides the profile.
    pub size: Size,
    /// Overrides that too, in terms of the profile or else of what the container has.
    #[serde(skip_serializing_if = "RelativeSize::is_empty")]
    pub relative: RelativeSize,
    pub queue: Option<QueueName>,
    pub class: Option<Class>,
    /// Within a queue, a smaller number is served first.
    pub priority: i32,
}

/// The bounds within which a new container's limits are to move.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Autoscale {
    pub min: Resources,
    pub max: Resources,
    /// The same in terms of its first limits.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub relative_min: Resources<Relative>,
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub relative_max: Resources<Relative>,
    pub window_ns: Option<Nanos>,
    /// Keep the memory limit at its ceiling, and move only the brake.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub open: bool,
}

/// A request for a new, empty container. The caller starts its command in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub name: Name,
    #[serde(flatten)]
    pub size: SizeRequest,
    #[serde(default)]
    pub autoscale: Option<Autoscale>,
    /// The caller's process id. The name is taken for as long as that process lives.
    pub launcher: u32,
    /// Wait in the queue when there is no room. The place is kept while the connection lasts.
    #[serde(default)]
    pub wait: bool,
    /// This repeats a launch whose connection was lost, and takes up its place or its container.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resume: bool,
    /// For its record: the command line, and whom root runs it as.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Change what the request names, and keep the rest.
    #[default]
    Change,
    /// Go back to the size before the last change.
    Undo,
    /// Withdraw the pending request.
    Cancel,
    /// End the management, forget the workload, and leave the limits as they are.
    Release,
    /// The same, but put back the size that it had before.
    Restore,
}

impl Action {
    pub fn releases(self) -> bool {
        matches!(self, Self::Release | Self::Restore)
    }
}

/// A request to change a container's size. It replaces one that is pending.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    pub container: ContainerRef,
    #[serde(default)]
    pub action: Action,
    #[serde(flatten)]
    pub size: SizeRequest,
    /// Refuse unless the container's size is still that of this version.
    #[serde(default)]
    pub if_version: Option<u64>,
    /// Answer only once it is no longer pending.
    #[serde(default)]
    pub wait: bool,
    /// Have its owner keep the size through a reboot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub persist: bool,
    #[serde(default)]
    pub dry_run: bool,
}

/// What becomes of a request for which there is no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum WhenFull {
    #[default]
    Reject,
    /// With `wait`, the caller hears only the outcome, and not that it is pending.
    Enqueue { wait: bool },
}

/// A request to one container, whoever makes it.
#[derive(Clone, Debug, Default)]
pub(super) struct Request {
    pub action: Action,
    pub change: Change,
    /// The part of the change that depends on what the container has when its turn comes.
    pub relative: RelativeSize,
    /// The limits that were in its files when this was asked for.
    pub found: Limits,
    pub origin: Origin,
    /// Who asked, for people.
    pub cause: String,
    pub caller: Option<CallerId>,
    pub priority: i32,
    pub if_version: Option<u64>,
    pub when_full: WhenFull,
    pub dry_run: bool,
    pub rescue: Option<Rescue>,
    /// It takes lent memory back for another's rescue, and so waits for no disk either.
    pub is_take_back: bool,
    pub manner: Manner,
    /// Whether the autoscaler wants it open afterwards, unless that is to stay as it is.
    pub opens: Option<bool>,
    /// Its own limits, where the change gives it a head start beyond them.
    pub own: Resources,
}

/// What makes a request a rescue, which goes ahead of others and waits for no disk.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rescue {
    pub footprint: Footprint,
    pub alarm_at: Option<Nanos>,
}

impl Request {
    pub fn new(origin: Origin, cause: impl Into<String>, change: Change) -> Self {
        Self { origin, cause: cause.into(), change, ..Self::default() }
    }
}
