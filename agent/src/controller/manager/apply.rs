//! Carrying out what the ledger has granted: journal, write through the owner, read back, confirm.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Resource, Size};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::state::{Order, State};
use super::{Decision, ManageError, Node};
use crate::kernel::cgroupfs::Controller;
use crate::kernel::host;
use crate::owner::{Failure, Owner, Plan, Writes};
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::elastic::Marks;
use crate::policy::{Refusal, Spec};
use crate::store::{Container, Event, EventKind, Origin, Request};

/// An owner gives up by itself at the deadline. One that is this much later is stuck in a write.
const STUCK_AFTER: Duration = Duration::from_secs(1);

const STORE_RETRY: Duration = Duration::from_secs(2);

/// What the journal holds: what a container is about to become, and how.
#[derive(Serialize, Deserialize)]
pub struct Intent {
    pub container: Container,
    pub writes: Writes,
}

/// One granted request, and its container as it is before it.
#[derive(Clone)]
struct Job {
    cgroup: CgroupPath,
    before: Container,
    request: Request,
    time: Duration,
}

impl Node {
    /// Grants what there is room for, and sets it going.
    pub fn dispatch(self: &Arc<Self>) {
        self.dispatch_in(&mut self.state());
    }

    pub fn dispatch_in(self: &Arc<Self>, state: &mut State) {
        for cgroup in state.schedule() {
            self.start_worker(cgroup);
        }
    }

    /// Call this with the state locked, so that a pause either prevents the work or waits for it.
    pub fn start_worker(self: &Arc<Self>, cgroup: CgroupPath) {
        let (node, writing) = (Arc::clone(self), self.writers.subscribe());
        tokio::spawn(async move {
            node.work(cgroup).await;
            drop(writing);
        });
    }

    /// A container's worker, which applies its grants in order.
    async fn work(self: Arc<Self>, cgroup: CgroupPath) {
        let mut next = self.state().next_job(&cgroup);
        while let Some((job, mut order)) = next {
            let (node, copy) = (Arc::clone(&self), job.clone());
            let mut attempt = spawn_blocking(move || node.carry_out(&copy));
            let result = match timeout(job.time + STUCK_AFTER, &mut attempt).await {
                Ok(result) => result,
                Err(_) => {
                    // Its room stays held, since the write may still land.
                    order.answer(Ok(job.decision().refused(&Refusal::Unconfirmed(job.time))));
                    attempt.await
                }
            };
            // What has been acknowledged is not given up because the disk is full for a while.
            if matches!(result, Ok(Err(ManageError::Store(_)))) && job.was_acknowledged() {
                sleep(STORE_RETRY).await;
                next = Some((job, order));
                continue;
            }
            let is_settled = !matches!(result, Ok(Err(ManageError::HalfApplied { .. })));
            let (answer, event) =
                self.conclude(&job, result.unwrap_or_else(|lost| Err(lost.into())));
            let path = cgroup.clone();
            let stored = self.transact(move |node, store| {
                node.save(store, &path)?;
                is_settled.then(|| store.end(&path)).transpose()?;
                store.record(event)
            });
            // The journal still has it, so the next start will settle it just as it is.
            stored.await.unwrap_or_else(
                |error| tracing::error!(%cgroup, "its new state is not stored: {error}"),
            );

            next = self.state().next_job(&cgroup);
            if !self.state().containers.contains_key(&cgroup) {
                let path = cgroup.clone();
                // A row without a size is dropped at the next start too.
                let _ = self.transact(move |node, store| node.save(store, &path)).await;
            }
            order.answer(answer);
        }
    }

    /// Tells the ledger how a job ended.
    fn conclude(
        self: &Arc<Self>,
        job: &Job,
        result: Result<(Container, Decision), ManageError>,
    ) -> (Result<Decision, ManageError>, Event) {
        let Job { cgroup, request, .. } = job;
        let mut state = self.state();
        let managed = state.containers.entry(cgroup.clone()).or_default();
        managed.written_at = host::monotonic();
        let pending = managed.stored.pending.take().filter(|later| later.version > request.version);
        if let Ok((after, _)) = &result {
            // A rescue may have come in between.
            let (spec, version) =
                (request.onto(&managed.stored.spec), after.version.max(managed.stored.version));
            managed.stored = Container { spec, version, ..after.clone() };
        }
        managed.stored.pending = pending;
        // The worker is still there, but has nothing under way.
        let (target, version) = (managed.stored.spec.clone(), managed.stored.version);
        managed.applying = Some(Request { target, version, ..Request::default() });
        match result {
            Ok(_) => state.ledger.confirm(cgroup, request.version),
            // It may have either size, so it goes on holding room for both.
            Err(ManageError::HalfApplied { .. }) => {}
            Err(_) => state.ledger.revoke(cgroup, request.version),
        }
        state.recharge(cgroup);
        self.dispatch_in(&mut state);
        self.changes.send_replace(());

        let answer = match result {
            Ok((_, decision)) => Ok(decision),
            Err(ManageError::Write(Failure::Refused(refusal))) => {
                Ok(job.decision().refused(&refusal))
            }
            Err(error) => Err(error),
        };
        let event = answer.as_ref().map_or_else(
            |error| Event {
                kind: EventKind::Failed,
                cgroup: Some(cgroup.clone()),
                reason: format!("{}: {error}", request.cause),
                readings: json!({ "to": request.target.size.resolved(), "version": request.version }),
            },
            |decision| decision.event(&request.cause),
        );
        (answer, event)
    }

    /// Returns the container as it is afterwards. This blocks.
    fn carry_out(&self, job: &Job) -> Result<(Container, Decision), ManageError> {
        match job.before.cgroup_id {
            Some(id) if self.hierarchies().holds(&job.cgroup, id) => self.resize(job, id),
            Some(_) => Err(Failure::from(Refusal::Gone).into()),
            None => self.make(job).inspect_err(|_| {
                // If this fails, the next launch of the name says that it is taken.
                let _ = self.hierarchies().remove(&job.cgroup);
            }),
        }
    }

    fn make(&self, job: &Job) -> Result<(Container, Decision), ManageError> {
        // Stored first, so that a cgroup which a crash leaves behind is known to be ours.
        self.with_store(|store| store.save(&job.cgroup, Some(&job.before)))?;
        let needed: Vec<_> =
            job.request.target.size.types().iter().filter_map(Controller::of).collect();
        self.hierarchies().create(&job.cgroup, &needed)?;
        self.resize(job, self.hierarchies().require(&job.cgroup)?)
    }

    fn resize(&self, job: &Job, cgroup_id: u64) -> Result<(Container, Decision), ManageError> {
        let Job { cgroup, before, request, time } = job;
        let deadline = Instant::now() + *time;
        let plan = self.plan(cgroup, &request.target.writes_since(&before.spec, &request.named))?;
        // Limits that were there before the agent's are what an undo goes back to.
        let limits = plan
            .before
            .iter()
            .filter(|(_, limit)| limit.amount().is_some())
            .chain(before.spec.size.limits.iter());
        let previous = Spec {
            size: Size { limits: limits.collect(), ..before.spec.size.clone() },
            ..before.spec.clone()
        };
        let container = Container {
            cgroup_id: Some(cgroup_id),
            origin: before.origin.max(request.origin),
            launcher: before.launcher,
            spec: request.target.clone(),
            version: request.version,
            previous: before.cgroup_id.map(|_| previous.clone()),
            pending: None,
        };
        let intent = Intent { container, writes: plan.writes.clone() };
        // A rescue waits for no disk. After a crash, its limit is found in the cgroup.
        let is_rescue = request.origin == Origin::Autoscale
            && request.types.iter().eq([&Resource::Memory])
            && plan.footprint.is_none();
        let journal = || self.with_store(|store| store.begin(cgroup, &intent));
        if !is_rescue {
            journal()?;
        } else if Owner::of(cgroup) == Owner::Kubernetes {
            // This one takes seconds anyway, and a restart within them must leave a trace.
            journal().unwrap_or_else(|error| tracing::error!("{error}"));
        }
        if let Err(failure) = plan.apply(deadline) {
            return Err(match plan.writes.undo() {
                Err(undo) if self.hierarchies().holds(cgroup, cgroup_id) => {
                    ManageError::HalfApplied { failure: failure.into(), undo: undo.into() }
                }
                _ => failure.into(),
            });
        }
        if Instant::now() > deadline + STUCK_AFTER && self.roll_back(job, &previous) {
            return Err(Failure::from(Refusal::Unconfirmed(*time)).into());
        }
        let mut decision = job.decision();
        decision.learn_from(&plan);
        Ok((intent.container, decision))
    }

    /// Plans to give a cgroup `size`, unless that could get anything killed. This blocks.
    pub fn plan(&self, cgroup: &CgroupPath, size: &Size) -> Result<Plan, Failure> {
        if Owner::of(cgroup) == Owner::Kubernetes {
            return self.plan_for_pod(cgroup, size);
        }
        let plan = Plan::new(self.hierarchies(), cgroup, size)?;
        let lowered = size.limits.get(&Resource::Memory).and_then(Limit::amount).map(Bytes);
        if let Some((footprint, limit)) = plan.footprint.zip(lowered)
            && self.has_elastic_below(cgroup)
            && footprint.pinned() >= Marks::below(limit, host::cpu_capacity().0 / 1_000).short
        {
            return Err(Refusal::InUse { limit, footprint }.into());
        }
        Ok(plan)
    }

    /// Such containers are killed before `parent` reaches its limit.
    fn has_elastic_below(&self, parent: &CgroupPath) -> bool {
        self.state().containers.iter().any(|(cgroup, managed)| {
            cgroup != parent
                && cgroup.is_within(parent)
                && managed.stored.spec.conduct.enforcement.mode() == Mode::Elastic
        })
    }

    /// Takes back a change that landed too late, unless that could kill. Says whether it did.
    fn roll_back(&self, job: &Job, previous: &Spec) -> bool {
        let writes = previous.writes_since(&job.request.target, &Size::default());
        let attempt = || {
            let plan = self.plan(&job.cgroup, &writes)?;
            plan.apply(Instant::now() + job.time)
                .or_else(|failure| plan.writes.undo().and(Err(failure)))
        };
        attempt()
            .inspect_err(|why| tracing::warn!(cgroup = %job.cgroup, "a late resize stands: {why}"))
            .is_ok()
    }
}

impl Job {
    fn was_acknowledged(&self) -> bool {
        self.before.pending.as_ref().is_some_and(|pending| pending.version == self.request.version)
    }

    fn decision(&self) -> Decision {
        Decision::on(&self.cgroup, &self.before, &self.request)
    }
}

impl Decision {
    /// Takes from a plan what the files said before it.
    pub(super) fn learn_from(&mut self, plan: &Plan) {
        self.footprint = plan.footprint;
        if let Some(from) = &mut self.from {
            from.limits = from.limits.iter().chain(plan.before.iter()).collect();
        }
    }
}

impl State {
    /// The worker's next job. With none, the worker is done.
    fn next_job(&mut self, cgroup: &CgroupPath) -> Option<(Job, Order)> {
        let managed = self.containers.get_mut(cgroup)?;
        let mut order = managed.granted.pop_front();
        order
            .iter_mut()
            .for_each(|order| order.request.target = order.request.onto(&managed.stored.spec));
        managed.applying = order.as_ref().map(|order| order.request.clone());
        let (before, time) = (managed.stored.clone(), self.config.node.confirm_timeout);
        self.forget_if_unsized(cgroup);
        order.map(|order| {
            (Job { cgroup: cgroup.clone(), before, request: order.request.clone(), time }, order)
        })
    }
}
