//! Finding room in the ledger for a container that wants more, and asking for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Limit, Nanos, Resource, Resources, Snapshot};
use serde_json::json;

use super::pace::Pace;
use crate::kernel::host;
use crate::owner::Owner;
use crate::policy::autoscale::{Scaling, Slack, rescaled};
use crate::policy::queue::QueueName;
use crate::policy::vector::Vector;
use crate::policy::{Change, Refusal};
use crate::runtime::manager::state::State;
use crate::runtime::manager::submission::{Patience, Submission};
use crate::runtime::manager::{Decision, Node, Outcome, Role};
use crate::store::{Event, EventKind, Origin};

/// For this long after it last wanted more, a queue's fair share is kept for it.
const HUNGER_LASTS: Nanos = Nanos(10_000_000_000);

const CAPPED: &str = "a cgroup above it allows no more";
const NO_ROOM: &str = "the ledger has no room for it within its queue's fair share";

/// When each queue last wanted more of each resource. A container asks a step at a time, and
/// between two steps the ledger would take it for sated.
#[derive(Default)]
pub struct Hunger(BTreeMap<(Resource, QueueName), Nanos>);

impl Hunger {
    /// Notes that `queue` is hungry, and returns the others that are.
    fn rivals(&mut self, resource: &Resource, queue: QueueName, now: Nanos) -> Vec<QueueName> {
        self.0.retain(|_, at| *at + HUNGER_LASTS > now);
        let rivals = self.0.keys().filter(|(of, other)| of == resource && *other != queue);
        let rivals = rivals.map(|(_, other)| other.clone()).collect();
        self.0.insert((resource.clone(), queue), now);
        rivals
    }
}

/// A container as the ledger's petitioner.
pub struct Subject {
    pub cgroup: CgroupPath,
    pub cgroup_id: Option<u64>,
    pub scaling: Scaling,
    /// Why it last got nothing, and when.
    denials: BTreeMap<Resource, (&'static str, Nanos)>,
    /// The tightest limits of the cgroups above it.
    caps: Resources,
    /// By type, and whether it is growth: a refused shrink must not hold up a rescue.
    paces: BTreeMap<(Resource, bool), Pace>,
}

impl Subject {
    pub fn new(cgroup: CgroupPath, cgroup_id: Option<u64>, scaling: Scaling) -> Self {
        let (denials, caps, paces) = Default::default();
        Self { cgroup, cgroup_id, scaling, denials, caps, paces }
    }

    /// Notes the limits above it ahead of need, so that a rescue has no files to read for them.
    pub fn look_up(&mut self, snapshot: &Snapshot) {
        // The kubelet raises a pod's own limits along with its containers'.
        if Owner::of(&self.cgroup) == Owner::Kubernetes {
            return;
        }
        let above =
            || self.cgroup.ancestors().skip(1).filter_map(|it| Some(snapshot.get(&it)?.readings));
        let cpu = above().filter_map(|it| Some(it.bandwidth?.limit.amount()?.0)).min();
        let memory = above().filter_map(|it| Some(it.memory?.limit?.amount()?.0)).min();
        let caps = [(Resource::Cpu, cpu), (Resource::Memory, memory)];
        self.caps = caps.into_iter().filter_map(|(of, cap)| Some((of, cap?))).collect();
    }

    pub fn denial(&self) -> Option<&'static str> {
        self.denials.get(&Resource::Memory).map(|&(why, _)| why)
    }

    /// How much of a `wanted` limit it can have now, if that is more than it has. When the node is
    /// full, a small step waits in its queue, so that launches do not take all that comes free.
    pub fn seek(
        &mut self,
        node: &Arc<Node>,
        hunger: &mut Hunger,
        resource: &Resource,
        wanted: u64,
        cause: &impl Fn() -> String,
    ) -> Option<u64> {
        let (now, own_ceiling) = (host::monotonic(), self.scaling.max.get(resource)?);
        let ceiling = own_ceiling.min(self.caps.get(resource).unwrap_or(u64::MAX));
        let state = node.state();
        let managed =
            state.containers.get(&self.cgroup).filter(|it| !it.is_changing_in(resource))?;
        let limit = managed.stored.spec.size.limits.get(resource)?.amount()?;
        let rivals = if limit < ceiling {
            hunger.rivals(resource, managed.stored.spec.queue.clone(), now)
        } else {
            Vec::new()
        };
        let granted = wanted.min(ceiling).min(state.most(&self.cgroup, resource, &rivals)?);
        if granted > limit {
            self.denials.remove(resource);
            return Some(granted);
        }
        let is_full = limit < ceiling
            && managed.waiting.is_none()
            && state.most(&self.cgroup, resource, &[]) <= Some(limit);
        drop(state);

        let why = match limit {
            _ if limit < ceiling => NO_ROOM,
            _ if limit < own_ceiling => CAPPED,
            _ => Scaling::CEILING_REACHED,
        };
        if self.denials.insert(resource.clone(), (why, now)).is_none_or(|(before, _)| before != why)
        {
            let reason = format!(
                "{}: cannot grow {} beyond {resource}={}: {why}",
                cause(),
                self.cgroup,
                resource.spell(limit)
            );
            let readings = json!({ "resource": resource, "limit": limit, "wanted": wanted });
            node.record_soon(Event {
                kind: EventKind::Refused,
                cgroup: Some(self.cgroup.clone()),
                reason,
                readings,
            });
        }
        if is_full && node.setup.role == Role::Daemon {
            self.submit(
                node,
                resource,
                (limit + limit.div_ceil(8)).min(ceiling),
                cause(),
                Patience::Queue,
            );
        }
        None
    }

    /// Asks for a limit that there is room for, through the container's owner.
    pub fn request(&mut self, node: &Arc<Node>, resource: &Resource, limit: u64, cause: String) {
        self.submit(node, resource, limit, cause, Patience::Refuse);
    }

    pub fn give_back(
        &mut self,
        node: &Arc<Node>,
        resource: &Resource,
        slack: &mut Slack,
        limit: u64,
        now: Nanos,
    ) {
        if let Some(lower) = slack.give_back(now, limit, self.scaling.min.amount(resource)) {
            let window = self.scaling.window;
            self.request(
                node,
                resource,
                lower,
                format!("autoscaling, as its peaks over {window} have left {resource} unused"),
            );
        }
    }

    /// Takes back the step that waits in the queue, once the container has stopped wanting more.
    pub fn withdraw_if_sated(&mut self, node: &Arc<Node>, now: Nanos) {
        for (resource, _) in self.denials.extract_if(.., |_, (_, at)| *at + HUNGER_LASTS < now) {
            let cause = format!("autoscaling, as it no longer wants more {resource}");
            let withdrawn = node.state().withdraw_autoscaling(&self.cgroup, &resource);
            node.commit_soon(withdrawn.map(|decision| decision.event(&cause)));
            node.dispatch();
        }
    }

    fn submit(
        &mut self,
        node: &Arc<Node>,
        resource: &Resource,
        limit: u64,
        cause: String,
        patience: Patience,
    ) {
        let state = node.state();
        let Some(managed) = state.containers.get(&self.cgroup) else { return };
        let is_growth = managed.stored.spec.size.limits.get(resource) < Some(Limit::At(limit));
        let change = Change {
            overrides: rescaled(&managed.stored.spec.size, resource, limit),
            ..Change::default()
        };
        let new = Submission::new(self.cgroup.clone(), change.into(), Origin::Autoscale, &cause);
        let submission = Submission {
            cgroup_id: self.cgroup_id,
            patience,
            is_quiet: patience == Patience::Queue,
            ..new
        };
        let node = Arc::clone(node);
        self.paces.entry((resource.clone(), is_growth)).or_default().attempt(async move {
            let answer = node.submit(submission).await;
            let answer = answer.inspect_err(|error| tracing::warn!("cannot autoscale: {error}"));
            patience == Patience::Queue || answer.is_ok_and(|it| it.outcome != Outcome::Refused)
        });
    }
}

impl State {
    /// The highest limit that a container could be given now, in whole steps of the catalog. The
    /// `rivals` are queues whose fair shares are to be left for them.
    pub(super) fn most(
        &self,
        cgroup: &CgroupPath,
        resource: &Resource,
        rivals: &[QueueName],
    ) -> Option<u64> {
        let spec = &self.containers.get(cgroup)?.stored.spec;
        let (limit, charge) = (
            spec.size.limits.get(resource).and_then(Limit::amount)?,
            self.charge(cgroup, spec).amount(resource),
        );
        if charge == 0 {
            return Some(u64::MAX);
        }
        let bounds = self.config.catalog.bounds(resource).ok()?;
        let request = charge
            .saturating_add(self.ledger.room_for(cgroup, resource, rivals))
            .min(bounds.maximum.unwrap_or(u64::MAX));
        let request = bounds.step.map_or(request, |step| request - request % step);
        Some(
            (u128::from(request) * u128::from(limit) / u128::from(charge))
                .try_into()
                .unwrap_or(u64::MAX),
        )
    }

    pub(super) fn withdraw_autoscaling(
        &mut self,
        cgroup: &CgroupPath,
        resource: &Resource,
    ) -> Option<Decision> {
        let request = &self.containers.get(cgroup)?.waiting.as_ref()?.request;
        let is_step = request.origin == Origin::Autoscale && request.types.contains(resource);
        is_step.then(|| self.withdraw(cgroup, &Refusal::Cancelled))?
    }
}
