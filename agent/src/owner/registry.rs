//! The owners of this node: which of them has a cgroup, and the checks before and after it sizes that.

use std::sync::Arc;
use std::time::Instant;

use cgwarden_common::model::{CgroupPath, Limit, Limits, Resource, Size};
use tokio::sync::watch;

use super::Failure;
use super::checks::check_ancestors;
use super::direct::Direct;
use super::engine::{ENGINES, Engine};
use super::kubernetes::{Cluster, Kubernetes};
use super::systemd::Systemd;
use super::writes::AnyOwner;
use crate::config::Config;
use crate::control::{self, Apply, ApplyError, Capabilities, Manner, Plan, Writes};
use crate::kernel::cgroupfs::{Control, Controller, Hierarchies, Step};
use crate::policy::Refusal;

pub struct Owners {
    pub(super) all: Hierarchies,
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

    /// After a crash, says whether the owner has done its part, and if so makes the writes that follow it.
    pub fn finish(&self, cgroup: &CgroupPath, writes: &Writes) -> bool {
        self.of_writes(cgroup, writes).finish_writes(writes)
    }

    /// The writes below `cgroup` that its higher limits take, and a warning if one will not tell.
    pub(super) fn plan_inner(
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
            let new = match (&of, new) {
                (Resource::Cpu, Limit::At(new)) => {
                    Limit::At(self.capabilities(cgroup).rounded_cpu(new))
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
