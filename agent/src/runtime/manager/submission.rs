//! A request for a size, and whether it may be made.

use cgwarden_common::model::{CgroupPath, Nanos, Resource, Resources, Size};
use serde::{Deserialize, Serialize};

use super::ManageError;
use super::state::{Managed, State};
use crate::owner::Owner;
use crate::policy::pod::PodRefusal;
use crate::policy::queue::{Class, QueueName};
use crate::policy::{Change, Refusal, Spec};
use crate::store::{Container, Origin, Request};

/// How many granted changes may line up behind one that is stuck in the kernel.
const MAX_UNDER_WAY: usize = 16;

/// What a person asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SizeRequest {
    pub profile: Option<String>,
    /// Overrides the profile.
    pub size: Size,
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
    pub window_ns: Option<Nanos>,
}

impl SizeRequest {
    pub(super) fn change(self, state: &State) -> Result<Change, ManageError> {
        let profile =
            self.profile.map(|name| state.config.catalog.profile(&name, state.ledger.capacity()));
        let base = profile.transpose().map_err(|error| ManageError::Mistake(error.into()))?;
        Ok(Change {
            base,
            overrides: self.size,
            class: self.class,
            queue: self.queue,
            conduct: None,
        })
    }
}

pub enum Goal {
    Change(Box<Change>),
    /// What the container had before its last change.
    Undo,
}

impl From<Change> for Goal {
    fn from(change: Change) -> Self {
        Self::Change(Box::new(change))
    }
}

/// What becomes of a request for which there is no room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Refuse,
    /// It stays in line, through restarts too, and the asker is told so.
    Queue,
    /// The same, but the asker waits for the outcome.
    Await,
    /// It stays in line only for as long as the asker waits.
    Attend,
}

pub struct Submission {
    pub cgroup: CgroupPath,
    /// `None` for a cgroup that is to be made.
    pub cgroup_id: Option<u64>,
    pub launcher: Option<u32>,
    pub goal: Goal,
    pub origin: Origin,
    pub cause: String,
    pub priority: i32,
    pub if_version: Option<u64>,
    pub patience: Patience,
    pub dry_run: bool,
    /// Whether a refusal goes unrecorded, because the asker has another way or has had it before.
    pub is_quiet: bool,
}

impl Submission {
    pub fn new(cgroup: CgroupPath, goal: Goal, origin: Origin, cause: &str) -> Self {
        Self {
            cgroup,
            cgroup_id: None,
            launcher: None,
            goal,
            origin,
            cause: cause.to_owned(),
            priority: 0,
            if_version: None,
            patience: Patience::Refuse,
            dry_run: false,
            is_quiet: false,
        }
    }

    /// Whether this is the agent's own idea, and a person has had their say since it was formed.
    fn would_overrule(&self, managed: &Managed, named: &Size) -> bool {
        let by_hand = |origin| origin > Origin::Autoscale;
        let waits = managed.waiting.as_ref().map(|order| order.request.origin);
        match self.origin {
            Origin::Rule => {
                let is_sized = !named.types().is_disjoint(&managed.stored.spec.size.types());
                waits.is_some_and(by_hand)
                    || managed.under_way().any(|request| by_hand(request.origin))
                    || by_hand(managed.stored.origin) && is_sized
            }
            Origin::Autoscale if self.patience == Patience::Queue => {
                waits.is_some_and(|origin| origin != Origin::Autoscale)
            }
            Origin::Autoscale => named.types().iter().any(|of| managed.is_changing_in(of)),
            _ => false,
        }
    }

    /// The container as it is expected to be, the request that this makes of it, and whether that
    /// may be made.
    pub(super) fn draft(
        &self,
        state: &State,
        top: &CgroupPath,
    ) -> (Container, Request, Result<(), Refusal>) {
        let tenant = state.tenancy.tenants.get(&self.cgroup);
        let new = Managed::new(Container {
            spec: tenant.map(|tenant| tenant.spec.clone()).unwrap_or_default(),
            cgroup_id: self.cgroup_id,
            launcher: self.launcher,
            ..Container::default()
        });
        let known = state.containers.get(&self.cgroup);
        let managed = known.filter(|_| self.cgroup_id.is_some()).unwrap_or(&new);
        let (expected, version) = managed.expected();
        let (target, named) = match &self.goal {
            Goal::Change(change) => (
                change.applied_to(&expected, &state.config.catalog, &state.config.queues),
                change.named(),
            ),
            Goal::Undo if managed.is_changing() => (Err(Refusal::Busy), Size::default()),
            Goal::Undo => {
                (managed.stored.previous.clone().ok_or(Refusal::NothingToUndo), Size::default())
            }
        };
        let changes_standing = |to: &Spec| to.class != expected.class || to.queue != expected.queue;
        let verdict = match self.if_version {
            _ if state.paused => Err(Refusal::Paused),
            _ if self.cgroup.is_root() => Err(Refusal::Root),
            _ if self.cgroup.is_too_deep() => Err(Refusal::TooDeep),
            _ if !self.cgroup.is_within(top) => Err(Refusal::OutOfScope(top.clone())),
            _ if self.cgroup_id.is_none() && known.is_some() => Err(Refusal::NameTaken),
            _ if self.origin == Origin::Rule && Owner::of(&self.cgroup) == Owner::Kubernetes => {
                Err(Refusal::Kubernetes)
            }
            _ if tenant.is_some() && target.as_ref().is_ok_and(changes_standing) => {
                Err(PodRefusal::Standing.into())
            }
            _ if managed.under_way().count() >= MAX_UNDER_WAY => Err(Refusal::Busy),
            _ if self.would_overrule(managed, &named) => Err(Refusal::Busy),
            Some(stated) if stated != version => Err(Refusal::StaleVersion { stated, version }),
            _ => target.as_ref().map(drop).map_err(Refusal::clone),
        };
        let target = target
            .unwrap_or_else(|_| Spec { size: expected.size.with(&named), ..expected.clone() });
        let differs = |of: &Resource| {
            [&target, &expected]
                .map(|spec| spec.size.only(&[of.clone()].into()))
                .windows(2)
                .any(|pair| pair[0] != pair[1])
        };
        let types = (&target.size.types() | &expected.size.types())
            .into_iter()
            .filter(differs)
            .chain(named.types())
            .collect();
        let request = Request {
            version: managed.last_version + 1,
            target,
            named,
            types,
            priority: self.priority,
            origin: self.origin,
            cause: self.cause.clone(),
        };
        (Container { spec: expected.clone(), ..managed.stored.clone() }, request, verdict)
    }
}
