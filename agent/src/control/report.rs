//! What can be asked of the controller without changing it.

use std::collections::BTreeMap;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Resource, Resources, Size, Snapshot};

use super::container::{Container, Phase};
use super::{CgroupKey, ContainerState, Controller, EnforcedContainer, PodName, Role};
use crate::policy::headroom::Headroom;
use crate::policy::ledger::QueueReport;
use crate::policy::queue::QueueName;
use crate::policy::vector::Vector;
use crate::policy::{Rule, Spec, select};

/// The state of control at a glance.
#[derive(Debug)]
pub struct Overview {
    pub paused: bool,
    pub containers: usize,
    pub queues: Vec<QueueReport>,
}

impl Controller {
    pub fn is_paused(&self) -> bool {
        self.pause.is_on()
    }

    pub fn overview(&self) -> Overview {
        let containers = self.containers.values().filter(|it| it.is_sized()).count();
        Overview { paused: self.is_paused(), containers, queues: self.ledger.report() }
    }

    /// The headroom by requests alone.
    pub fn allocation(&self) -> Headroom {
        let (capacity, free) = (self.ledger.capacity(), self.ledger.free());
        let (pending, wanted) = self.ledger.backlog();
        let millicores = if self.is_paused() { 0 } else { capacity.amount(&Resource::Cpu) };
        Headroom {
            capacity: capacity.clone(),
            unallocated: capacity.iter().map(|(of, _)| (of.clone(), free.amount(&of))).collect(),
            pending: pending.try_into().unwrap_or(u32::MAX),
            wanted,
            active_cores: millicores as f64 / 1e3,
            ..Headroom::default()
        }
    }

    pub fn state_of(&self, cgroup: &CgroupPath) -> Option<&ContainerState> {
        self.containers.get(cgroup).map(Container::state)
    }

    /// The queue and the requests of each container that is charged to one.
    pub fn charges(&self) -> BTreeMap<CgroupPath, (QueueName, Resources)> {
        let sized = self
            .containers
            .iter()
            .filter(|(_, it)| it.is_sized())
            .map(|(cgroup, it)| (cgroup, it.spec()));
        let charge = |(cgroup, it): (&CgroupPath, &Spec)| {
            (cgroup.clone(), (it.queue.clone(), it.size.resolved().requests))
        };
        self.pods.specs().chain(sized).map(charge).collect()
    }

    pub fn find_pod(&self, name: &PodName) -> Option<CgroupPath> {
        self.pods.find(&name.to_string())
    }

    /// The containers that `run` has made, each with the process id of its `run`.
    pub fn launched(&self) -> Vec<(CgroupKey, u32)> {
        let sized = self.containers.iter().filter(|(_, it)| it.is_sized() || it.is_released());
        sized.filter_map(|(cgroup, it)| it.key(cgroup).zip(it.state().launcher)).collect()
    }

    /// The managed containers with their versions, and those that a rule has yet to give a memory limit.
    pub fn containers(&self, snapshot: &Snapshot) -> Vec<(EnforcedContainer, Option<u64>)> {
        let is_listed = |it: &Container| it.is_sized() || it.waiting().is_some();
        let managed =
            self.containers.iter().filter(|(_, it)| is_listed(it)).filter_map(|(cgroup, it)| {
                let container = EnforcedContainer { key: it.key(cgroup)?, spec: it.spec().clone() };
                Some((container, it.is_sized().then_some(it.state().version)))
            });
        let unsized_yet =
            select(&self.config.rules, snapshot).into_iter().filter(|(sample, rule)| {
                rule.size.limits.get(&Resource::Memory).is_some()
                    && !self
                        .containers
                        .get(&sample.cgroup)
                        .is_some_and(|it| is_listed(it) || it.is_released())
            });
        let unsized_yet = unsized_yet.map(|(sample, rule)| {
            let Rule { class, queue, policy, .. } = rule.clone();
            let key = CgroupKey { path: sample.cgroup.clone(), id: sample.cgroup_id };
            (
                EnforcedContainer {
                    key,
                    spec: Spec { size: Size::default(), class, queue, policy, opening: None },
                },
                None,
            )
        });
        let mut all = Vec::from_iter(managed.chain(unsized_yet));
        all.sort_by(|(a, _), (b, _)| a.key.cmp(&b.key));
        all
    }

    /// The rules that select no cgroup of `snapshot`.
    pub fn unmatched_rules(&self, snapshot: &Snapshot) -> Vec<String> {
        let selected = select(&self.config.rules, snapshot);
        let is_idle = |rule: &&Rule| !selected.iter().any(|(_, it)| std::ptr::eq(*it, *rule));
        self.config.rules.iter().filter(is_idle).map(|it| it.selector.to_string()).collect()
    }

    /// How long each container's brake would hold a thread on every CPU.
    pub fn time_bought(&self) -> BTreeMap<CgroupPath, Nanos> {
        let bought = |(cgroup, container): (&CgroupPath, &Container)| {
            let high = self.brakes.in_force(cgroup)?;
            let limit = container.limit(&Resource::Memory)?;
            Some((cgroup.clone(), self.host.brake().time_bought(high, Bytes(limit))))
        };
        self.containers.iter().filter_map(bought).collect()
    }

    /// Whether what a crash left half applied is still being undone.
    pub fn is_recovering(&self) -> bool {
        self.containers
            .values()
            .any(|it| matches!(it.phase(), Phase::Undoing { after_restart: true, .. }))
    }

    /// Whether nothing is under way, and all is stored that can be.
    pub fn is_at_rest(&self) -> bool {
        self.outbox.is_at_rest()
            && self.brakes.is_at_rest()
            && !self.autoscaler.is_measuring()
            && self.replies.is_empty()
            && !self.pause.has_callers()
            && self.containers.values().all(Container::is_ready)
    }

    /// Whether the files of any container may be changing.
    pub fn is_writing(&self) -> bool {
        self.containers.values().any(Container::is_writing)
    }

    /// Whether this is a command that autoscales the container it has launched.
    pub fn autoscales_own_launch(&self) -> bool {
        self.host.role == Role::Command && self.autoscaler.has_launch()
    }

    /// Since when the oldest measurement for `elastic` or `poll` has been awaited.
    pub fn enforcement_waits_since(&self) -> Option<Nanos> {
        self.enforcer.waits_since()
    }
}
