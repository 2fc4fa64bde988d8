//! Carrying out what the ledger has granted: journal, write through the owner, read back, confirm.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cgwarden_common::model::{CgroupPath, Size};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::state::{Order, State};
use super::{Decision, ManageError, Node};
use crate::kernel::cgroupfs::Controller;
use crate::kernel::host;
use crate::owner::{Failure, Plan, Writes};
use crate::policy::{Refusal, Spec};
use crate::store::{Container, Event, EventKind, Request};

/// An owner gives up by itself at the deadline. One that is this much later is stuck in a write.
const STUCK_AFTER: Duration = Duration::from_secs(1);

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
            tokio::spawn(Arc::clone(self).work(cgroup));
        }
    }

    /// A container's worker, which applies its grants in order.
    async fn work(self: Arc<Self>, cgroup: CgroupPath) {
        let _writing = self.writers.read().await;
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
            let (answer, event) =
                self.conclude(&job, result.unwrap_or_else(|lost| Err(lost.into())));
            let path = cgroup.clone();
            let stored = self.transact(move |node, store| {
                node.save(store, &path)?;
                store.end(&path)?;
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
            managed.stored =
                Container { spec: request.onto(&managed.stored.spec), ..after.clone() };
        }
        managed.stored.pending = pending;
        // The worker is still there, but has nothing under way.
        let (target, version) = (managed.stored.spec.clone(), managed.stored.version);
        managed.applying = Some(Request { target, version, ..Request::default() });
        match result {
            Ok(_) => state.ledger.confirm(cgroup, request.version),
            Err(_) => state.ledger.revoke(cgroup, request.version),
        }
        state.recharge(cgroup);
        self.dispatch_in(&mut state);
        self.changes.notify_one();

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
        if self.state().paused {
            return Err(Failure::from(Refusal::Paused).into());
        }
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
        let plan = Plan::new(
            self.hierarchies(),
            cgroup,
            &request.target.writes_since(&before.spec, &request.named),
        )?;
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
        self.with_store(|store| store.begin(cgroup, &intent))?;
        if let Err(failure) = plan.apply(deadline) {
            plan.writes.undo()?;
            return Err(failure.into());
        }
        if Instant::now() > deadline + STUCK_AFTER && self.roll_back(job, &previous) {
            return Err(Failure::from(Refusal::Unconfirmed(*time)).into());
        }
        let mut decision = job.decision();
        decision.learn_from(&plan);
        Ok((intent.container, decision))
    }

    /// Takes back a change that landed too late, unless that could kill. Says whether it did.
    fn roll_back(&self, job: &Job, previous: &Spec) -> bool {
        let writes = previous.writes_since(&job.request.target, &Size::default());
        let attempt = || {
            let plan = Plan::new(self.hierarchies(), &job.cgroup, &writes)?;
            plan.apply(Instant::now() + job.time)
                .or_else(|failure| plan.writes.undo().and(Err(failure)))
        };
        attempt()
            .inspect_err(|why| tracing::warn!(cgroup = %job.cgroup, "a late resize stands: {why}"))
            .is_ok()
    }
}

impl Job {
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
