//! What the controller keeps through a restart.

use std::collections::BTreeSet;

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Nanos, Resource, Resources, Size};

use super::Manner;
use crate::policy::Spec;
use crate::policy::autoscale::Brake;

/// One cgroup. Paths are reused, so the id is part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CgroupKey {
    pub path: CgroupPath,
    /// Its id in any one hierarchy.
    pub id: u64,
}

/// Who chose a container's size. A later one here overrules an earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    #[default]
    Rule,
    /// An annotation of its pod.
    Annotation,
    /// The autoscaler has moved on from one of those sizes.
    Autoscale,
    Run,
    Resize,
}

impl Origin {
    /// Whether a person asked. The agent's own requests are derived again, and never stored.
    pub fn is_manual(self) -> bool {
        self > Self::Autoscale
    }
}

/// A managed container, apart from what is under way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerState {
    /// A container of `run` has none until it is made.
    pub cgroup_id: Option<u64>,
    pub origin: Origin,
    /// The process id of the `run` that made it, if one did.
    pub launcher: Option<u32>,
    /// What the kernel has been seen to have.
    pub spec: Spec,
    /// The version of the request that gave it that, or 0 before the first.
    pub version: u64,
    /// What it had before.
    pub previous: Option<Spec>,
    /// The limits that it was given, of the types that the autoscaler has moved since. Whatever it has
    /// beyond those is only lent.
    pub own: Resources,
    /// The requests that went with those limits.
    pub own_requests: Resources,
    /// What it had before the agent sized it, of each type.
    pub first: Size,
    /// Absent until its owner has been asked.
    pub terms: Option<Terms>,
    /// It is no longer managed, and no rule is to take it back.
    pub is_released: bool,
}

/// What a container's owner expects of a brake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// The longest stall that its watchdog or its probes let pass.
    pub tolerance: Option<Nanos>,
    /// The `memory.high` to put back when the brake is lifted.
    pub high: Option<Bytes>,
}

impl Terms {
    /// How long a brake may hold it. Its tolerance, less the kernel's last delay, is split in two: one half
    /// for the agent, and one for the guardian if the agent then dies.
    fn max_stall(self) -> Option<Nanos> {
        Some(Nanos(self.tolerance?.saturating_sub(self.longest_delay()?).0 / 2))
    }

    /// A time for which to hold it back, cut to that.
    pub fn cap_stall(self, time: Nanos) -> Nanos {
        self.max_stall().map_or(time, |it| it.min(time))
    }

    /// The longest that the kernel may delay one allocation. Lifting the brake does not cut that short.
    pub fn longest_delay(self) -> Option<Nanos> {
        self.tolerance.map(|it| Nanos(it.0 / 2).min(Brake::MAX_DELAY))
    }
}

impl ContainerState {
    pub fn limit(&self, resource: &Resource) -> Option<u64> {
        self.spec.size.limits.get(resource).and_then(Limit::amount)
    }

    /// The limit that it would have without the autoscaler.
    pub fn own_limit(&self, resource: &Resource) -> Option<u64> {
        self.own.get(resource).or_else(|| self.limit(resource))
    }

    /// The request that goes with a lower `limit`. A limit that has risen alone has left the present
    /// one out of proportion, and that then stays for as long as it fits.
    pub fn request_under(&self, of: &Resource, limit: u64) -> Option<u64> {
        Some(self.spec.size.requests.get(of)?.min(self.request_in_proportion(of, limit)?))
    }

    /// The request that is to `limit` as its own request is to its own limit.
    pub fn request_in_proportion(&self, of: &Resource, limit: u64) -> Option<u64> {
        let request = u128::from(self.own_requests.get(of)?) * u128::from(limit);
        (request / u128::from(self.own.get(of)?.max(1))).try_into().ok()
    }

    /// What `own` becomes when the autoscaler moves these types.
    pub fn own_with(&self, types: impl IntoIterator<Item = Resource>) -> Resources {
        let moved = types.into_iter().filter_map(|of| Some((of.clone(), self.limit(&of)?)));
        moved.chain(self.own.iter()).collect()
    }
}

/// What a request makes of a container, in absolute terms.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub version: u64,
    pub spec: Spec,
    /// What was asked for by name. It is written even if it is believed to be in place.
    pub named: Size,
    /// The types that it changes.
    pub types: BTreeSet<Resource>,
    pub priority: i32,
    pub origin: Origin,
    /// Who asked, for people.
    pub cause: String,
    pub manner: Manner,
    /// Its own limits, where it begins with more because its workload has needed that.
    pub own: Resources,
    /// It ends the management, and writes only what is `named`.
    pub releases: bool,
}

impl Target {
    /// Follows a change from `old` to `new` in all that this request says nothing about.
    pub(super) fn rebase(&mut self, old: &Spec, new: &Spec) {
        fn follow<T: Clone + PartialEq>(own: &mut T, old: &T, new: &T) {
            if own == old {
                own.clone_from(new);
            }
        }
        let others = new.size.only(&(&new.size.types() - &self.types));
        self.spec.size = others.with(&self.spec.size.only(&self.types));
        follow(&mut self.spec.class, &old.class, &new.class);
        follow(&mut self.spec.queue, &old.queue, &new.queue);
        follow(&mut self.spec.policy, &old.policy, &new.policy);
        if !self.types.contains(&Resource::Memory) {
            follow(&mut self.spec.opening, &old.opening, &new.opening);
        }
    }
}

/// A request that waits for room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub target: Target,
    /// When it began to wait, which gives it back its place after a restart.
    pub since: Nanos,
}

/// An owner's own description of a change, from which it can make it, check it and undo it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Writes(pub serde_json::Value);

/// A change that has begun. One that is found after a restart was cut short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalEntry {
    /// What the container is about to become.
    pub after: ContainerState,
    /// The request that will still be waiting then.
    pub pending: Option<Pending>,
    pub writes: Writes,
}
