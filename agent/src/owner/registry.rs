//! The owners of this node, and what is the same whichever of them sizes a cgroup.

use std::sync::Arc;
use std::time::Instant;

use cgwarden_common::model::{CgroupPath, Limit, Limits, Resource, Size};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::checks::check_ancestors;
use super::direct::Direct;
use super::engine::{ENGINES, Engine};
use super::kubernetes::{Cluster, Kubernetes};
use super::systemd::Systemd;
use super::{Failure, Owner, Shrink};
use crate::config::Config;
use crate::control::{self, Apply, ApplyError, Capabilities, Manner, Plan, Writes};
use crate::kernel::cgroupfs::{Control, Controller, Hierarchies, Step};
use crate::policy::Refusal;

pub struct Owners {
    all: Hierarchies,
    /// The first that owns a cgroup has it.
    owners: Vec<Box<dyn AnyOwner>>,
    systemd: Systemd,
}

impl Owners {
    pub fn new(
        all: Hierarchies,
        cluster: Option<Cluster>,
        brakes_pods: bool,
        config: watch::Receiver<Arc<Config>>,
    ) -> Self {
        let ([docker, podman], systemd) =
            (ENGINES.map(|it| Engine::new(it, config.clone())), Systemd::detect());
        let owners: Vec<Box<dyn AnyOwner>> = vec![
            Box::new(Kubernetes::new(cluster, brakes_pods, config)),
            Box::new(docker),
            Box::new(podman),
            Box::new(systemd.clone()),
        ];
        Self { all, owners, systemd }
    }

    /// Follows what owners do unasked, for as long as the process lives.
    pub fn follow(&self) -> std::io::Result<()> {
        self.systemd.follow()
    }

    /// Whether a cgroup's limits may rise along with its parent's: no owner has it, and it is not
    /// among the `managed`, which have sizes of their own.
    pub fn may_follow(&self, cgroup: &CgroupPath, managed: &[CgroupPath]) -> bool {
        !managed.contains(cgroup) && !self.owners.iter().any(|owner| owner.has(cgroup))
    }

    fn of(&self, cgroup: &CgroupPath) -> &dyn AnyOwner {
        self.owners.iter().find(|owner| owner.has(cgroup)).map_or(&Direct, Box::as_ref)
    }

    /// An earlier release may have sized it through another.
    fn of_writes(&self, cgroup: &CgroupPath, writes: &Writes) -> &dyn AnyOwner {
        self.owners
            .iter()
            .find(|it| it.has(cgroup) && it.has_planned(writes))
            .map_or(&Direct, Box::as_ref)
    }

    pub fn capabilities(&self, cgroup: &CgroupPath) -> Capabilities {
        self.of(cgroup).can(&self.all, cgroup)
    }

    /// Plans a size for the cgroup with this id, or without one for a cgroup that is to be made.
    pub fn plan(
        &self,
        cgroup: &CgroupPath,
        id: Option<u64>,
        size: &Size,
        managed_below: &[CgroupPath],
        manner: Manner,
    ) -> Result<Plan, control::Failure> {
        self.check_identity(cgroup, id)?;
        let planned = match id {
            Some(_) => self.of(cgroup).plan_writes(self, cgroup, size, managed_below, manner),
            None => check_ancestors(&self.all, cgroup, size).map(|()| Plan::default()),
        };
        planned.map_err(|failure| self.explain(cgroup, id, failure))
    }

    /// Returns the cgroup's id.
    pub fn apply(&self, apply: Apply) -> Result<u64, ApplyError> {
        let (cgroup, deadline) = (&apply.operation.cgroup, Instant::now() + apply.timeout);
        self.check_identity(cgroup, apply.cgroup_id)?;
        match apply.cgroup_id {
            Some(id) => {
                let plan = match apply.plan {
                    Some(plan) if self.is_outdated(cgroup, &plan.before) => {
                        return Err(Refusal::Overtaken.into());
                    }
                    Some(plan) => plan,
                    None => self.plan(
                        cgroup,
                        Some(id),
                        &apply.size,
                        &apply.managed_below,
                        Manner::default(),
                    )?,
                };
                self.resize(cgroup, id, &apply.size, &plan, deadline)
            }
            None => self.make(cgroup, &apply.size, deadline).map_err(|error| {
                // If this fails, the next launch of the name says that it is taken.
                let _ = self.all.remove(cgroup);
                error.failure.into()
            }),
        }
    }

    fn make(&self, cgroup: &CgroupPath, size: &Size, deadline: Instant) -> Result<u64, ApplyError> {
        let needed = Vec::from_iter(size.types().iter().filter_map(Controller::of));
        let failed = |error: &dyn ToString| control::Failure::Error(error.to_string());
        self.all.create(cgroup, &needed).map_err(|error| failed(&error))?;
        let id = self.all.require(cgroup).map_err(|error| failed(&error))?;
        self.resize(
            cgroup,
            id,
            size,
            &self.plan(cgroup, Some(id), size, &[], Manner::default())?,
            deadline,
        )
    }

    fn resize(
        &self,
        cgroup: &CgroupPath,
        id: u64,
        size: &Size,
        plan: &Plan,
        deadline: Instant,
    ) -> Result<u64, ApplyError> {
        let Err(failure) =
            self.of(cgroup).apply_writes(&self.all, cgroup, size, &plan.writes, deadline)
        else {
            return Ok(id);
        };
        let undo = self.undo(cgroup, id, &plan.writes).err();
        Err(ApplyError { failure: self.explain(cgroup, Some(id), failure), undo })
    }

    /// Takes back whichever of the writes were made. A cgroup that has gone has none left.
    pub fn undo(&self, cgroup: &CgroupPath, id: u64, writes: &Writes) -> Result<(), String> {
        let is_there = || self.all.holds(cgroup, id);
        match is_there().then(|| self.of_writes(cgroup, writes).undo_writes(writes)) {
            Some(Err(failure)) if is_there() => Err(failure.to_string()),
            _ => Ok(()),
        }
    }

    pub fn is_complete(&self, cgroup: &CgroupPath, writes: &Writes) -> bool {
        self.of_writes(cgroup, writes).are_complete(writes)
    }

    /// The writes below `cgroup` that its higher limits take, and a warning if one will not tell.
    fn plan_inner(
        &self,
        cgroup: &CgroupPath,
        before: &Limits,
        size: &Size,
        managed: &[CgroupPath],
    ) -> Result<(Vec<Step>, Option<String>), Failure> {
        let (mut steps, mut warning) = (Vec::new(), None);
        for (of, new) in size.limits.iter() {
            let Some((control, old)) = Control::find(&self.all, cgroup, &of).zip(before.get(&of))
            else {
                continue;
            };
            let new = match (&of, new, self.capabilities(cgroup).cpu_step) {
                (Resource::Cpu, Limit::At(new), Some(step)) => {
                    Limit::At(new.next_multiple_of(step))
                }
                _ => new,
            };
            let may_follow = |child: &CgroupPath| self.may_follow(child, managed);
            let inner = control.inner(cgroup, (old, new), &size.limits, may_follow)?;
            steps.extend(inner.steps);
            warning = warning.or(inner.tighter.map(|(child, limit)| {
                let limit = of.spell(limit);
                format!("its child {child} keeps its own limit of {of}={limit}. Resize that too")
            }));
        }
        Ok((steps, warning))
    }

    /// Whether a limit has changed while the plan waited for the journal.
    fn is_outdated(&self, cgroup: &CgroupPath, before: &Limits) -> bool {
        before.iter().any(|(of, limit)| {
            let control = Control::prospective(&self.all, cgroup, &of);
            control.and_then(|it| it.limit().ok()).is_some_and(|found| found != limit)
        })
    }

    fn check_identity(&self, cgroup: &CgroupPath, id: Option<u64>) -> Result<(), Refusal> {
        match id {
            Some(id) if !self.all.holds(cgroup, id) => Err(Refusal::Gone),
            None if self.all.contains(cgroup) => Err(Refusal::NameTaken),
            _ => Ok(()),
        }
    }

    /// Whatever fails in a cgroup that has just been removed fails for that reason.
    fn explain(&self, cgroup: &CgroupPath, id: Option<u64>, failure: Failure) -> control::Failure {
        match failure {
            _ if id.is_some_and(|id| !self.all.holds(cgroup, id)) => Refusal::Gone.into(),
            Failure::Refused(refusal) => refusal.into(),
            other => control::Failure::Error(other.to_string()),
        }
    }
}

/// What [`Writes`] holds.
#[derive(Serialize, Deserialize)]
struct Journalled<C> {
    #[serde(flatten)]
    changes: C,
    /// The `memory.high` that reclaim may set for a moment.
    throttle: Option<Step>,
    /// What keeps reclaim from swapping meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    no_swap: Option<Step>,
    /// The limits below it that rise along, once the owner has done its part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inner: Vec<Step>,
    /// A stop's memory limit, which is written ahead of the owner. That wipes the brake first, and a limit
    /// that lands below the usage kills more processes than one that is run into.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ahead: Vec<Step>,
    /// No room is made for its memory limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_stop: bool,
}

/// An [`Owner`] whose changes are opaque, with the shrink that cannot kill around it.
trait AnyOwner: Send + Sync {
    fn has(&self, cgroup: &CgroupPath) -> bool;
    fn has_planned(&self, writes: &Writes) -> bool;
    fn can(&self, all: &Hierarchies, cgroup: &CgroupPath) -> Capabilities;
    fn plan_writes(
        &self,
        owners: &Owners,
        cgroup: &CgroupPath,
        size: &Size,
        managed_below: &[CgroupPath],
        manner: Manner,
    ) -> Result<Plan, Failure>;
    fn apply_writes(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
        writes: &Writes,
        deadline: Instant,
    ) -> Result<(), Failure>;
    fn undo_writes(&self, writes: &Writes) -> Result<(), Failure>;
    fn are_complete(&self, writes: &Writes) -> bool;
}

impl<O: Owner> AnyOwner for O {
    fn has(&self, cgroup: &CgroupPath) -> bool {
        self.owns(cgroup)
    }

    fn has_planned(&self, writes: &Writes) -> bool {
        Journalled::<O::Changes>::deserialize(&writes.0).is_ok()
    }

    fn can(&self, all: &Hierarchies, cgroup: &CgroupPath) -> Capabilities {
        self.capabilities(all, cgroup)
    }

    fn plan_writes(
        &self,
        owners: &Owners,
        cgroup: &CgroupPath,
        size: &Size,
        managed_below: &[CgroupPath],
        manner: Manner,
    ) -> Result<Plan, Failure> {
        let all = &owners.all;
        let (changes, before) = self.plan(all, cgroup, size, manner)?;
        let (terms, is_stop) = (self.terms(&changes), manner.is_stop);
        let request =
            |of: Resource| Some((of.clone(), Control::find(all, cgroup, &of)?.request()?));
        let requests_before = size.types().into_iter().filter_map(request).collect();
        let (inner, warning) = owners.plan_inner(cgroup, &before, size, managed_below)?;
        let shrink = if is_stop { None } else { plan_shrink(all, cgroup, size)? };
        let footprint = shrink.as_ref().map(|shrink| shrink.planned_at);
        // Turning swap on again would undo a limit of none.
        let may_swap = size.limits.get(&Resource::Swap) != Some(Limit::At(0));
        let no_swap =
            shrink.as_ref().filter(|_| may_swap).map_or(Ok(None), Shrink::no_swap_step)?;
        let (throttle, suspends_swap) = (shrink.and_then(|it| it.throttle), no_swap.is_some());
        let stopped =
            Control::find(all, cgroup, &Resource::Memory).zip(size.limits.get(&Resource::Memory));
        let stopped = stopped.filter(|_| is_stop && !self.capabilities(all, cgroup).keeps_size);
        let ahead = stopped
            .map_or(Ok(Vec::new()), |(it, limit)| it.limit_steps(limit, &Limits::default()))?;
        let writes =
            serde_json::to_value(Journalled { changes, throttle, no_swap, inner, ahead, is_stop })?;
        Ok(Plan {
            writes: Writes(writes),
            before,
            requests_before,
            footprint_if_open: Control::find(all, cgroup, &Resource::Memory)
                .filter(|_| manner.opens)
                .and_then(|it| it.memory_state())
                .map(Into::into),
            terms,
            footprint,
            warning,
            suspends_swap,
        })
    }

    fn apply_writes(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
        writes: &Writes,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let Journalled { changes, throttle, no_swap, inner, ahead, is_stop } =
            Journalled::deserialize(&writes.0)?;
        let mut shrink = if is_stop { None } else { plan_shrink(all, cgroup, size)? };
        no_swap.iter().try_for_each(Step::apply)?;
        // Reclaim comes first, so that a shrink which is refused has most likely changed nothing.
        if let Some(shrink) = &mut shrink {
            shrink.throttle = throttle.or(shrink.throttle.take());
            shrink.make_room(deadline)?;
        }
        // Under the lower limit a burst must be able to swap, as before.
        if !shrink.as_ref().is_some_and(Shrink::reclaims_in_write) {
            no_swap.iter().try_for_each(Step::undo)?;
        }
        ahead.iter().try_for_each(Step::apply)?;
        self.apply(all, cgroup, &changes, shrink.as_ref(), deadline)?;
        no_swap.iter().try_for_each(Step::undo)?;
        Ok(inner.iter().try_for_each(Step::apply)?)
    }

    fn undo_writes(&self, writes: &Writes) -> Result<(), Failure> {
        let Journalled { changes, throttle, no_swap, inner, ahead, .. } =
            Journalled::deserialize(&writes.0)?;
        let own = inner.iter().rev().chain(&ahead).chain(&throttle).chain(&no_swap);
        let undone = own.map(Step::undo).fold(Ok(()), Result::and);
        self.undo(&changes)?;
        Ok(undone?)
    }

    fn are_complete(&self, writes: &Writes) -> bool {
        Journalled::deserialize(&writes.0).is_ok_and(
            |Journalled { changes, no_swap, inner, .. }| {
                // A shrink that stands is not undone, so what it has left is put back here.
                _ = no_swap.as_ref().map(Step::undo);
                self.is_complete(&changes) && inner.iter().all(|step| step.holds().unwrap_or(false))
            },
        )
    }
}

fn plan_shrink(
    all: &Hierarchies,
    cgroup: &CgroupPath,
    size: &Size,
) -> Result<Option<Shrink>, Failure> {
    let Some(limit @ Limit::At(_)) = size.limits.get(&Resource::Memory) else { return Ok(None) };
    Control::find(all, cgroup, &Resource::Memory)
        .map_or(Ok(None), |memory| Shrink::plan(memory, limit))
}
