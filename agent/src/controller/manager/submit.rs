//! The way of every request into the ledger, whoever makes it.

use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Nanos, Resource, Resources, Size};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::state::{Answer, Managed, Order, State};
use super::{Decision, ManageError, Node, Outcome, Role};
use crate::owner::{Failure, Owner, Plan, check_ancestors};
use crate::policy::ledger::Wait;
use crate::policy::pod::PodRefusal;
use crate::policy::queue::{Class, QueueName};
use crate::policy::{Change, Refusal, Spec};
use crate::store::{Container, Origin, Request};

/// What a person asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wish {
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

impl Wish {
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
    fn draft(&self, state: &State, top: &CgroupPath) -> (Container, Request, Result<(), Refusal>) {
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
            _ if !self.cgroup.is_within(top) => Err(Refusal::OutOfScope(top.clone())),
            _ if self.cgroup_id.is_none() && known.is_some() => Err(Refusal::NameTaken),
            _ if self.origin == Origin::Rule && Owner::of(&self.cgroup) == Owner::Kubernetes => {
                Err(Refusal::Kubernetes)
            }
            _ if tenant.is_some() && target.as_ref().is_ok_and(changes_standing) => {
                Err(PodRefusal::Standing.into())
            }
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

impl Node {
    pub async fn submit(self: &Arc<Self>, mut submission: Submission) -> Answer {
        submission.dry_run |= self.setup.role == Role::DryRunDaemon;
        if self.setup.role == Role::Command {
            submission.patience = Patience::Refuse;
        }
        let (stored, request, verdict) =
            submission.draft(&self.state(), self.hierarchies().subtree());
        let mut decision = Decision::on(&submission.cgroup, &stored, &request);
        decision.dry_run = submission.dry_run;

        // What the owner would refuse must not take the place of a pending request, nor wait itself.
        let rehearsed = match verdict {
            Ok(()) => self.rehearse(&submission.cgroup, &stored, &request).await?,
            Err(refusal) => Err(refusal),
        };
        let entered = rehearsed.and_then(|plan| {
            decision.learn_from(&plan);
            self.enter(&submission, &mut decision)
        });
        let decision = match entered {
            Ok(Some(outcome)) => return self.follow(&submission, decision, outcome).await,
            Ok(None) => decision,
            Err(mistake) if mistake.is_mistake() => return Err(ManageError::Mistake(mistake)),
            Err(refusal) => decision.refused(&refusal),
        };
        if !(submission.is_quiet && decision.outcome == Outcome::Refused) {
            self.record(decision.event(&submission.cause)).await;
        }
        Ok(decision)
    }

    async fn rehearse(
        self: &Arc<Self>,
        cgroup: &CgroupPath,
        stored: &Container,
        request: &Request,
    ) -> Result<Result<Plan, Refusal>, ManageError> {
        let (node, cgroup, exists) = (Arc::clone(self), cgroup.clone(), stored.cgroup_id.is_some());
        let writes = request.target.writes_since(&stored.spec, &request.named);
        let planned = spawn_blocking(move || match node.hierarchies() {
            _ if exists => node.plan(&cgroup, &writes),
            all if all.contains(&cgroup) => Err(Refusal::NameTaken.into()),
            all => check_ancestors(all, &cgroup, &writes).map(|()| Plan::default()),
        });
        match planned.await? {
            Err(Failure::Refused(refusal)) => Ok(Err(refusal)),
            planned => Ok(Ok(planned?)),
        }
    }

    /// Puts the request in the ledger, and notes in `decision` if it has to wait. Returns where its
    /// outcome will arrive, unless this is a dry run.
    fn enter(
        self: &Arc<Self>,
        submission: &Submission,
        decision: &mut Decision,
    ) -> Result<Option<oneshot::Receiver<Answer>>, Refusal> {
        let Submission { cgroup, patience, dry_run, .. } = submission;
        let mut state = self.state();
        // The state may have moved on during the rehearsal.
        let (stored, request, verdict) = submission.draft(&state, self.hierarchies().subtree());
        verdict?;
        let no_room =
            |wait: Wait| Refusal::NoRoom { wait, has_daemon: self.setup.role != Role::Command };
        if *dry_run || *patience == Patience::Refuse {
            match state.ledger.preview(
                cgroup,
                &request.target.queue,
                state.ask(cgroup, &request),
            )? {
                Some(wait) if *patience == Patience::Refuse => return Err(no_room(wait)),
                Some(wait) => *decision = decision.clone().pending(wait),
                None if *dry_run => decision.outcome = Outcome::Planned,
                None => {}
            }
            if *dry_run {
                // A daemon that only pretends goes on from its own decisions, as it really would.
                if decision.outcome == Outcome::Planned && request.origin <= Origin::Autoscale {
                    let (spec, version, origin) =
                        (request.target, request.version, stored.origin.max(request.origin));
                    state.containers.insert(
                        cgroup.clone(),
                        Managed::new(Container { spec, version, origin, ..stored }),
                    );
                    state.recharge(cgroup);
                    self.changes.notify_one();
                }
                return Ok(None);
            }
        }

        let (asker, outcome) = oneshot::channel();
        let is_new = !state.containers.contains_key(cgroup);
        decision.version = request.version;
        let order = Order { request: request.clone(), asker: Some(asker) };
        let waiting = state.containers.get(cgroup).and_then(|managed| managed.waiting.as_ref());
        if request.origin == Origin::Autoscale
            && waiting.is_some_and(|other| other.request.origin != Origin::Autoscale)
        {
            if state.overtake(cgroup, order) {
                self.start_worker(cgroup.clone());
            }
            return Ok(Some(outcome));
        }
        state.enqueue(cgroup, order)?;
        if is_new {
            state.containers.entry(cgroup.clone()).or_default().stored = stored;
        }
        self.dispatch_in(&mut state);
        if let Some(wait) = state.ledger.wait(cgroup) {
            if *patience == Patience::Refuse {
                state.withdraw(cgroup, &Refusal::Cancelled);
                self.dispatch_in(&mut state);
                return Err(no_room(wait));
            }
            *decision = decision.clone().pending(wait);
            if *patience != Patience::Attend {
                state.containers.entry(cgroup.clone()).or_default().stored.pending = Some(request);
            }
        }
        Ok(Some(outcome))
    }

    /// Waits for as much of a request's fate as its asker wants to hear.
    async fn follow(
        self: &Arc<Self>,
        submission: &Submission,
        decision: Decision,
        outcome: oneshot::Receiver<Answer>,
    ) -> Answer {
        if decision.outcome == Outcome::Pending {
            let mut place =
                Place { node: self, cgroup: &submission.cgroup, version: Some(decision.version) };
            let (cgroup, event) = (decision.cgroup.clone(), decision.event(&submission.cause));
            let is_durable = submission.patience != Patience::Attend;
            self.transact(move |node, store| {
                is_durable.then(|| node.save(store, &cgroup)).transpose()?;
                store.record(event)
            })
            .await?;
            match submission.patience {
                Patience::Attend => {
                    return outcome.await.unwrap_or_else(|_| Ok(decision.refused(&Refusal::Gone)));
                }
                Patience::Await => place.version = None,
                Patience::Queue | Patience::Refuse => {
                    place.version = None;
                    return Ok(decision);
                }
            }
        }
        outcome.await.unwrap_or_else(|_| Ok(decision.refused(&Refusal::Gone)))
    }
}

/// A place in line that is given up on drop, unless its `version` has been cleared.
struct Place<'a> {
    node: &'a Arc<Node>,
    cgroup: &'a CgroupPath,
    version: Option<u64>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.node.state();
        let waiting =
            state.containers.get(self.cgroup).and_then(|managed| managed.waiting.as_ref());
        if waiting.is_some_and(|order| Some(order.request.version) == self.version) {
            state.withdraw(self.cgroup, &Refusal::Cancelled);
            self.node.dispatch_in(&mut state);
        }
    }
}
