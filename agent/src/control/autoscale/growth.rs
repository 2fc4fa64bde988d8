//! Finding room in the ledger for a container that wants more, and asking for a new limit.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Nanos, Resource, Size};
use serde_json::json;

use crate::control::container::Container;
use crate::control::request::{Request, WhenFull};
use crate::control::{Controller, Manner, Origin};
use crate::event::EventKind;
use crate::policy::Change;
use crate::policy::autoscale::{Descent, Scaling, grain, rescaled, rescaled_roundly};
use crate::policy::queue::QueueName;
use crate::policy::vector::Vector;

/// For this long after it last wanted more, a queue's fair share and a step in line are kept.
pub const DEMAND_LASTS: Nanos = Nanos(10_000_000_000);

/// Why a container cannot grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    NoRoom,
    NodeFull,
    Outranked,
    CappedAbove,
    Disallowed,
    Eviction,
    Ceiling,
}

impl Denial {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoRoom => "the ledger has no room for it within its queue's fair share",
            Self::NodeFull => {
                "the node has no more memory free, beyond its reserve and its promises"
            }
            Self::Outranked => "the memory that is free goes to others first",
            Self::CappedAbove => "a cgroup above it allows no more",
            Self::Disallowed => "Kubernetes admits no more, as its last refusal says",
            Self::Eviction => "with more, the kubelet would soon evict a pod",
            Self::Ceiling => Scaling::CEILING_REACHED,
        }
    }
}

/// When each queue last wanted more of each resource. A container asks a step at a time, and
/// between two steps the ledger would think that it wants no more.
#[derive(Default)]
pub struct RecentDemand(BTreeMap<(Resource, QueueName), Nanos>);

impl RecentDemand {
    /// Notes that `queue` wants more, and returns the others that do.
    fn rivals(&mut self, resource: &Resource, queue: &QueueName, now: Nanos) -> Vec<QueueName> {
        self.0.retain(|_, at| now < *at + DEMAND_LASTS);
        self.0.insert((resource.clone(), queue.clone()), now);
        let rivals = self.0.keys().filter(|(of, other)| of == resource && other != queue);
        rivals.map(|(_, other)| other.clone()).collect()
    }
}

impl Controller {
    /// The request for as much of a `wanted` limit as a container can have now, if that is more than
    /// it has. When the node is full, a small step waits in its queue instead, so that launches do
    /// not take all that comes free. `room` is the highest limit that really free memory allows.
    pub(super) fn grow(
        &mut self,
        cgroup: &CgroupPath,
        resource: &Resource,
        wanted: u64,
        room: Option<(u64, Denial)>,
        cause: String,
    ) -> Option<Request> {
        let scaled = self.autoscaler.scaled.get(cgroup)?;
        let container = self.containers.get(cgroup)?;
        let (limit, own_ceiling) = (container.limit(resource)?, scaled.scaling.max.get(resource)?);
        let ceiling = scaled.ceiling(resource)?;
        let rivals = match limit < ceiling {
            true => self.autoscaler.demand.rivals(resource, container.charged_queue(), self.now),
            false => Vec::new(),
        };
        let (room, lack) = room.unwrap_or((u64::MAX, Denial::NoRoom));
        let grantable = self.grantable_limit(cgroup, resource, &rivals).max(limit);
        let granted =
            wanted.min(ceiling).min(room).min(grantable.max(self.assured_limit(cgroup, resource)));
        if granted > limit {
            self.autoscaler.scaled.get_mut(cgroup)?.denials.remove(resource);
            let mut request = self.limit_request(cgroup, resource, granted, cause)?;
            if granted > grantable {
                let size = container.spec().size.resolved();
                request.change.overrides.requests = rescaled(&size, resource, grantable).requests;
            }
            return Some(request);
        }

        if *resource == Resource::Cpu
            && !self.capabilities(cgroup).keeps_size
            && let Some(request) = self.borrow_idle_cpu(cgroup, wanted.min(ceiling), &cause)
        {
            return Some(request);
        }

        let denial = match limit {
            _ if limit < ceiling && room <= limit => lack,
            _ if limit < ceiling => Denial::NoRoom,
            _ if limit < own_ceiling && self.capabilities(cgroup).keeps_size => Denial::Disallowed,
            _ if limit < own_ceiling => Denial::CappedAbove,
            _ => Denial::Ceiling,
        };
        let may_wait = denial == Denial::NoRoom
            && self.is_daemon()
            && container.is_idle()
            && container.waiting().is_none()
            && self.grantable_limit(cgroup, resource, &[]) <= limit;
        let denials = &mut self.autoscaler.scaled.get_mut(cgroup)?.denials;
        if denials
            .insert(resource.clone(), (denial, self.now))
            .is_none_or(|(last, _)| last != denial)
        {
            let (amount, why) = (resource.spell(limit), denial.reason());
            let reason = format!("{cause}: cannot grow {cgroup} beyond {resource}={amount}: {why}");
            let readings = json!({ "resource": resource, "limit": limit, "wanted": wanted });
            self.report(EventKind::Refused, cgroup, reason, readings);
        }
        let step =
            (limit + limit.div_ceil(8)).next_multiple_of(grain(resource)).min(ceiling).min(room);
        let step = self.limit_request(cgroup, resource, step, cause).filter(|_| may_wait);
        let container = self.touch(cgroup)?;
        if let Some(step) = step {
            container
                .push_request(Request { when_full: WhenFull::Enqueue { wait: false }, ..step });
        }
        None
    }

    /// Lowers a limit of an idle container towards `needed`, if its slack is due to go back.
    pub(super) fn give_back(
        &mut self,
        cgroup: &CgroupPath,
        resource: &Resource,
        (needed, unnoticed): (u64, u64),
    ) -> Option<()> {
        let from = self.containers.get(cgroup).filter(|it| it.is_idle())?.limit(resource)?;
        let scaled = self.autoscaler.scaled.get_mut(cgroup)?;
        let (floor, window) = (scaled.scaling.min.amount(resource), scaled.scaling.window);
        let slack = match resource {
            Resource::Memory => &mut scaled.memory.as_mut()?.slack,
            _ => &mut scaled.cpu.as_mut()?.slack,
        };
        let lower = slack.give_back(self.now, Descent { from, needed, unnoticed, floor })?;
        let cause = format!("autoscaling, as its peaks over {window} have left {resource} unused");
        let request = self.limit_request(cgroup, resource, lower, cause)?;
        self.touch(cgroup)?.push_request(request);
        Some(())
    }

    /// Absent while such requests are backing off.
    pub(super) fn limit_request(
        &self,
        cgroup: &CgroupPath,
        resource: &Resource,
        limit: u64,
        cause: String,
    ) -> Option<Request> {
        let container = self.containers.get(cgroup)?;
        let is_growth = Some(limit) > container.limit(resource);
        let scaled = self.autoscaler.scaled.get(cgroup)?;
        if !scaled.may_ask(resource, is_growth, self.now) {
            return None;
        }
        let opens = (*resource == Resource::Memory && is_growth && self.opens_to_grow(cgroup))
            .then_some(true);
        let change = Change {
            overrides: self.with_limit((cgroup, container), resource, limit),
            ..Change::default()
        };
        let is_jump = opens.is_some() && container.spec().opening.is_none() && !scaled.scaling.open;
        let manner = Manner { is_jump, ..Manner::default() };
        Some(Request { opens, manner, ..Request::new(Origin::Autoscale, cause, change) })
    }

    /// The change that gives a container `limit`, and the request that goes with that.
    fn with_limit(
        &self,
        (cgroup, container): (&CgroupPath, &Container),
        of: &Resource,
        limit: u64,
    ) -> Size {
        let size = &container.spec().size;
        let scaled = rescaled(size, of, limit);
        if self.moves_limit_alone(cgroup, of) {
            let request =
                size.requests.get(of).filter(|it| *it > limit).map(|_| (of.clone(), limit));
            Size { requests: request.into_iter().collect(), ..scaled }
        } else if self.capabilities(cgroup).keeps_size {
            rescaled_roundly(size, of, limit)
        } else if Some(limit) <= container.limit(of)
            && let Some(request) = container.state().request_under(of, limit)
        {
            Size { requests: [(of.clone(), request)].into_iter().collect(), ..scaled }
        } else {
            scaled
        }
    }

    /// Gives a container that has begun without it the memory `limit` that its workload has needed.
    pub(in crate::control) fn give_late_head_start(
        &mut self,
        cgroup: &CgroupPath,
        limit: u64,
    ) -> Option<()> {
        self.sync_autoscaler(cgroup);
        // The ledger has no room for one that it does not know yet.
        self.sync_ledger(cgroup);
        let (of, cause) = (Resource::Memory, "starting it with what its workload has needed");
        let limit = limit.min(self.grantable_limit(cgroup, &of, &[]));
        let request = self.limit_request(cgroup, &of, limit, cause.to_owned())?;
        self.touch(cgroup).filter(|it| it.limit(&of) < Some(limit))?.push_request(Request {
            opens: None,
            manner: Manner::default(),
            ..request
        });
        Some(())
    }

    /// The limit that a container can have whatever the ledger holds: its own, which it would have
    /// without the agent. Only the request then falls short. A pod's follows Kubernetes' rules.
    pub(super) fn assured_limit(&self, cgroup: &CgroupPath, of: &Resource) -> u64 {
        let state = self.state_of(cgroup).filter(|_| !self.capabilities(cgroup).keeps_size);
        state.map_or(0, |it| it.own.amount(of))
    }

    /// The highest request that a container could be given now, in whole steps of the catalog. The
    /// `rivals` are queues whose fair shares are to be left for them.
    pub(super) fn grantable_request(
        &self,
        cgroup: &CgroupPath,
        resource: &Resource,
        rivals: &[QueueName],
    ) -> u64 {
        let bounds = self.config.catalog.bounds(resource).unwrap_or_default();
        let held = self.ledger.held(cgroup).amount(resource);
        let request = held
            .saturating_add(self.ledger.room_for(cgroup, resource, rivals))
            .min(bounds.maximum.unwrap_or(u64::MAX));
        bounds.step.map_or(request, |step| request - request % step)
    }

    /// The limit that goes with that.
    pub(super) fn grantable_limit(
        &self,
        cgroup: &CgroupPath,
        resource: &Resource,
        rivals: &[QueueName],
    ) -> u64 {
        let Some(container) = self.containers.get(cgroup) else { return 0 };
        let limit = container.limit(resource);
        let charge = self.charge(cgroup, container.spec()).amount(resource);
        if charge == 0 || self.moves_limit_alone(cgroup, resource) {
            return u64::MAX;
        }
        let request = self.grantable_request(cgroup, resource, rivals);
        // A request in proportion is rounded down, so the last unit of room would pay for step after step.
        let request = if request.saturating_sub(charge) == 1 { charge } else { request };
        let grain = if self.capabilities(cgroup).keeps_size { grain(resource) } else { 1 };
        let scaled = u128::from(request - request % grain) * u128::from(limit.unwrap_or(0))
            / u128::from(charge);
        scaled.try_into().map_or(u64::MAX, |it: u64| it - it % grain)
    }
}
