//! The managed containers and the ledger, kept in step. Nothing here waits for anything.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Limits, Nanos, Resource, Resources};
use tokio::sync::oneshot;

use super::pods::Tenancy;
use super::{Decision, ManageError};
use crate::config::Config;
use crate::kernel::host;
use crate::owner::Writes;
use crate::policy::ledger::{Ask, Infeasible, Ledger};
use crate::policy::queue::QueueName;
use crate::policy::{Refusal, Spec};
use crate::store::{Container, Event, Request};

pub type Answer = Result<Decision, ManageError>;

/// A request, and whoever waits for its outcome.
pub struct Order {
    pub request: Request,
    pub asker: Option<oneshot::Sender<Answer>>,
}

impl Order {
    /// Only the first answer is heard, and the asker may have left.
    pub fn answer(&mut self, answer: Answer) {
        if let Some(asker) = self.asker.take() {
            let _ = asker.send(answer);
        }
    }
}

#[derive(Default)]
pub struct Managed {
    pub stored: Container,
    /// The request that waits for room.
    pub waiting: Option<Order>,
    /// Those that have room, and wait for the worker.
    pub granted: VecDeque<Order>,
    /// The request that the worker is applying, if there is a worker.
    pub applying: Option<Request>,
    pub last_version: u64,
    /// The version and the writes of a resize that failed, and could not be undone.
    pub unsettled: Option<(u64, Writes)>,
    /// When the agent last wrote to it. Older readings say nothing about other writers.
    pub written_at: Nanos,
    /// The limits of another writer that have been reported.
    pub drift: Limits,
    /// When it was first seen to be empty with its `run` gone.
    pub abandoned_at: Option<Nanos>,
}

impl Managed {
    pub fn new(stored: Container) -> Self {
        let last_version =
            stored.pending.as_ref().map_or(0, |request| request.version).max(stored.version);
        Self { stored, last_version, ..Self::default() }
    }

    /// What it will have once all that has been granted is applied, with its version.
    pub fn expected(&self) -> (Spec, u64) {
        let now = (self.stored.spec.clone(), self.stored.version);
        self.under_way().fold(now, |(spec, _), request| (request.onto(&spec), request.version))
    }

    pub fn under_way(&self) -> impl Iterator<Item = &Request> {
        self.applying.iter().chain(self.granted.iter().map(|order| &order.request))
    }

    pub fn is_changing_in(&self, resource: &Resource) -> bool {
        let class = self.stored.spec.class;
        self.under_way().any(|it| it.types.contains(resource) || it.target.class != class)
    }

    pub fn is_changing(&self) -> bool {
        self.applying.is_some() || !self.granted.is_empty()
    }
}

pub struct State {
    pub config: Arc<Config>,
    pub ledger: Ledger,
    pub containers: BTreeMap<CgroupPath, Managed>,
    pub paused: bool,
    pub tenancy: Tenancy,
    /// Whether the ledger has the node's allocatable and all its pods.
    pub knows_pods: bool,
}

/// What the configuration states, or else what the kubelet gives to pods, or else what there is.
pub fn capacity(config: &Config, allocatable: &Resources) -> Resources {
    let measured =
        [(Resource::Cpu, host::cpu_capacity().0), (Resource::Memory, host::memory_capacity().0)];
    measured.into_iter().chain(allocatable.iter()).chain(config.node.capacity.iter()).collect()
}

impl State {
    pub fn new(config: Arc<Config>, paused: bool) -> Self {
        Self {
            ledger: Ledger::new(capacity(&config, &Resources::default()), &config.queues),
            config,
            containers: BTreeMap::new(),
            paused,
            tenancy: Tenancy::default(),
            knows_pods: false,
        }
    }

    /// What a container with `spec` is charged. One inside another is paid for by the outer one.
    pub fn charge(&self, cgroup: &CgroupPath, spec: &Spec) -> Resources {
        let outer =
            cgroup.ancestors().skip(1).filter_map(|ancestor| self.containers.get(&ancestor));
        let paid: Vec<_> = outer
            .flat_map(|outer| outer.stored.spec.promised().iter().collect::<Vec<_>>())
            .collect();
        let is_paid =
            |resource: &Resource| paid.iter().any(|(of, amount)| of == resource && *amount > 0);
        spec.promised().iter().filter(|(resource, _)| !is_paid(resource)).collect()
    }

    /// Tells the ledger what the containers at and below `top` have.
    pub fn recharge(&mut self, top: &CgroupPath) {
        let within =
            self.containers.range(top.clone()..).take_while(|(cgroup, _)| cgroup.is_within(top));
        let charges: Vec<_> = within
            .map(|(cgroup, managed)| {
                (
                    cgroup.clone(),
                    (managed.waiting.as_ref()).map_or_else(
                        || managed.expected().0.queue,
                        |it| it.request.target.queue.clone(),
                    ),
                    self.charge(cgroup, &managed.stored.spec),
                )
            })
            .collect();
        for (cgroup, queue, charge) in charges {
            self.hold(&cgroup, &queue, &charge);
        }
    }

    pub fn hold(&mut self, cgroup: &CgroupPath, queue: &QueueName, charge: &Resources) {
        if let Err(error) = self.ledger.adopt(cgroup, queue, charge) {
            tracing::error!(%cgroup, "it cannot be charged: {error}");
        }
    }

    pub fn ask(&self, cgroup: &CgroupPath, request: &Request) -> Ask {
        Ask {
            version: request.version,
            target: self.charge(cgroup, &request.target),
            priority: request.priority,
        }
    }

    /// Puts an order in line, in place of the container's pending one.
    pub fn enqueue(&mut self, cgroup: &CgroupPath, order: Order) -> Result<(), Infeasible> {
        self.ledger.ask(cgroup, &order.request.target.queue, self.ask(cgroup, &order.request))?;
        let managed = self.containers.entry(cgroup.clone()).or_default();
        managed.last_version = order.request.version;
        managed.stored.pending = None;
        if let Some(mut replaced) = managed.waiting.replace(order) {
            replaced.answer(Ok(Decision::on(cgroup, &managed.stored, &replaced.request)
                .refused(&Refusal::Replaced)));
        }
        Ok(())
    }

    /// Sets going an order that there is room for, and leaves the container's pending one in line.
    /// Says whether the container now needs a worker. [`Self::rebase_waiting`] must follow.
    pub fn overtake(&mut self, cgroup: &CgroupPath, order: Order) -> bool {
        self.ledger.grant_aside(cgroup, &self.ask(cgroup, &order.request));
        let managed = self.containers.entry(cgroup.clone()).or_default();
        let is_first = !managed.is_changing();
        managed.last_version = order.request.version;
        managed.granted.push_back(order);
        is_first
    }

    /// Makes a pending request follow a change that has overtaken it, and so wait for the room that
    /// it really needs. If there can never be that much, returns the news that it is dropped.
    #[must_use]
    pub fn rebase_waiting(&mut self, cgroup: &CgroupPath) -> Option<Event> {
        let managed = self.containers.get_mut(cgroup)?;
        let (expected, _) = managed.expected();
        let request = &mut managed.waiting.as_mut()?.request;
        managed.last_version += 1;
        (request.version, request.target) = (managed.last_version, request.onto(&expected));
        let request = request.clone();
        managed.stored.pending.iter_mut().for_each(|pending| pending.clone_from(&request));
        let why = self.ledger.revise(cgroup, self.ask(cgroup, &request)).err()?;
        Some(self.withdraw(cgroup, &why.into())?.event(&request.cause))
    }

    /// Takes a container's pending request out of the line, and returns the decision on it.
    pub fn withdraw(&mut self, cgroup: &CgroupPath, why: &Refusal) -> Option<Decision> {
        let managed = self.containers.get_mut(cgroup)?;
        let mut order = managed.waiting.take()?;
        let decision = Decision::on(cgroup, &managed.stored, &order.request).refused(why);
        order.answer(Ok(decision.clone()));
        managed.stored.pending = None;
        self.ledger.cancel(cgroup);
        self.recharge(cgroup);
        self.forget_if_unsized(cgroup);
        Some(decision)
    }

    /// Grants what there is room for. Returns the containers that now need a worker.
    pub fn schedule(&mut self) -> Vec<CgroupPath> {
        let grants = if self.paused { Vec::new() } else { self.ledger.schedule() };
        let needs_worker = |(cgroup, _): (CgroupPath, u64)| {
            let managed = self.containers.get_mut(&cgroup)?;
            let is_first = !managed.is_changing();
            managed.granted.extend(managed.waiting.take());
            is_first.then_some(cgroup)
        };
        grants.into_iter().filter_map(needs_worker).collect()
    }

    /// Ends the management of a container, unless it is being changed. Says whether it did.
    pub fn forget(&mut self, cgroup: &CgroupPath) -> bool {
        if self.containers.get(cgroup).is_some_and(Managed::is_changing) {
            return false;
        }
        self.withdraw(cgroup, &Refusal::Gone);
        self.containers.remove(cgroup);
        self.ledger.remove(cgroup);
        self.mirror(cgroup);
        self.recharge(cgroup);
        true
    }

    /// A cgroup whose first request has come to nothing is not managed after all.
    pub fn forget_if_unsized(&mut self, cgroup: &CgroupPath) {
        if self
            .containers
            .get(cgroup)
            .is_some_and(|it| it.stored.version == 0 && it.waiting.is_none())
        {
            self.forget(cgroup);
        }
    }
}
