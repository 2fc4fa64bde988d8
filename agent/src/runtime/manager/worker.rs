//! A container's worker, which takes its grants in order, and tells the ledger and the store how
//! each ended.

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::CgroupPath;
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::apply::{Job, STUCK_AFTER};
use super::state::{Order, State};
use super::{Decision, ManageError, Node};
use crate::kernel::host;
use crate::owner::Failure;
use crate::policy::Refusal;
use crate::store::{Container, Event, EventKind, Request};

const STORE_RETRY: Duration = Duration::from_secs(2);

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
            let is_settled =
                self.state().containers.get(&cgroup).is_none_or(|it| it.unsettled.is_none());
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
