//! The way of every request into the ledger, whoever makes it.

use std::sync::Arc;

use cgwarden_common::model::CgroupPath;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::state::{Answer, Managed, Order};
use super::submission::{Patience, Submission};
use super::{Decision, ManageError, Node, Outcome, Role};
use crate::owner::{Failure, Plan, check_ancestors};
use crate::policy::Refusal;
use crate::policy::ledger::Wait;
use crate::store::{Container, Origin, Request};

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
                    self.changes.send_replace(());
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
            self.commit_soon(state.rebase_waiting(cgroup));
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
