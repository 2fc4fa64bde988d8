//! Carrying out one grant: journal, write through the owner, and read back. All of it blocks.

use std::time::{Duration, Instant};

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Resource, Size};
use serde::{Deserialize, Serialize};

use super::{Decision, ManageError, Node};
use crate::kernel::cgroupfs::Controller;
use crate::kernel::host;
use crate::owner::{Failure, Owner, Plan, Writes};
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::elastic::Marks;
use crate::policy::{Refusal, Spec};
use crate::store::{Container, Origin, Request};

/// An owner gives up by itself at the deadline. One that is this much later is stuck in a write.
pub const STUCK_AFTER: Duration = Duration::from_secs(1);

/// What the journal holds: what a container is about to become, and how.
#[derive(Serialize, Deserialize)]
pub struct Intent {
    pub container: Container,
    pub writes: Writes,
}

/// One granted request, and its container as it is before it.
#[derive(Clone)]
pub struct Job {
    pub cgroup: CgroupPath,
    pub before: Container,
    pub request: Request,
    pub time: Duration,
}

impl Node {
    /// Returns the container as it is afterwards.
    pub fn carry_out(&self, job: &Job) -> Result<(Container, Decision), ManageError> {
        match job.before.cgroup_id {
            Some(id) if self.hierarchies().holds(&job.cgroup, id) => {
                self.undo_unsettled(&job.cgroup)?;
                self.resize(job, id)
            }
            Some(_) => Err(Failure::from(Refusal::Gone).into()),
            // Someone else has made it while this waited, so it is not ours to remove either.
            None if self.hierarchies().contains(&job.cgroup) => {
                Err(Failure::from(Refusal::NameTaken).into())
            }
            None => self.make(job).inspect_err(|_| {
                // If this fails, the next launch of the name says that it is taken.
                let _ = self.hierarchies().remove(&job.cgroup);
            }),
        }
    }

    /// A job writes only what differs from the stored size, so the files must hold that size first.
    fn undo_unsettled(&self, cgroup: &CgroupPath) -> Result<(), ManageError> {
        let unsettled = self.state().containers.get(cgroup).and_then(|it| it.unsettled.clone());
        let Some((version, writes)) = unsettled else { return Ok(()) };
        writes.undo().map_err(|undo| ManageError::Unsettled(undo.into()))?;
        let mut state = self.state();
        state.ledger.revoke(cgroup, version);
        state.containers.entry(cgroup.clone()).and_modify(|it| it.unsettled = None);
        Ok(())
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
                    let unsettled = Some((request.version, intent.writes));
                    let mut state = self.state();
                    state
                        .containers
                        .entry(cgroup.clone())
                        .and_modify(|it| it.unsettled = unsettled);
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

    /// Plans to give a cgroup `size`, unless that could get anything killed.
    pub fn plan(&self, cgroup: &CgroupPath, size: &Size) -> Result<Plan, Failure> {
        if Owner::of(cgroup) == Owner::Kubernetes {
            return self.plan_for_pod(cgroup, size);
        }
        let plan = Plan::new(self.hierarchies(), cgroup, size)?;
        let lowered = size.limits.get(&Resource::Memory).and_then(Limit::amount).map(Bytes);
        if let Some((footprint, limit)) = plan.footprint.zip(lowered)
            && self.has_elastic_below(cgroup)
            && footprint.unreclaimable() >= Marks::below(limit, host::cpus()).short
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
    pub fn was_acknowledged(&self) -> bool {
        self.before.pending.as_ref().is_some_and(|pending| pending.version == self.request.version)
    }

    pub fn decision(&self) -> Decision {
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
