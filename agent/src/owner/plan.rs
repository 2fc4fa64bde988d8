//! Taking a cgroup to a size, through its owner: wholly or not at all.
//!
//! The memory limit is set last, because on v2 it is the one change that cannot safely be taken
//! back. So a plan whose last change holds is complete, and any other can be undone.

use std::time::Instant;

use cgwarden_common::model::{CgroupPath, Limit, Limits, Resource, Size};
use serde::{Deserialize, Serialize};

use super::checks::{check_ancestors, check_own};
use super::kubernetes::PodChange;
use super::shrink::Shrink;
use super::{Failure, Owner, direct, systemd};
use crate::kernel::cgroupfs::{Control, Controller, Hierarchies, Step};
use crate::policy::Refusal;
use crate::policy::shrink::Footprint;

/// The changes that take a cgroup to a size. The journal stores this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Writes {
    /// What is written directly.
    steps: Vec<Step>,
    /// What is asked of systemd.
    unit: Option<systemd::Changes>,
    /// The throttle that reclaim may set for a moment.
    throttle: Option<Step>,
}

impl Writes {
    /// Whether the last change was made, and so all of them. This may block.
    pub fn are_complete(&self) -> bool {
        self.steps.last().is_none_or(|step| step.holds().unwrap_or(false))
            && self.unit.as_ref().is_none_or(systemd::Changes::are_complete)
    }

    /// Takes back whichever of the changes were made. This blocks.
    pub fn undo(&self) -> Result<(), Failure> {
        let steps = self.steps.iter().rev().chain(&self.throttle);
        // One that fails must not keep the others from being undone.
        let written = steps.map(Step::undo).fold(Ok(()), Result::and);
        self.unit.as_ref().map_or(Ok(()), systemd::Changes::undo)?;
        Ok(written?)
    }
}

/// A resize that has passed every check that needs no write.
#[derive(Debug, Default)]
pub struct Plan {
    pub writes: Writes,
    /// The limits that the files hold now.
    pub before: Limits,
    /// The memory in use, if its limit is to be lowered.
    pub footprint: Option<Footprint>,
    shrink: Option<Shrink>,
    /// What is asked of Kubernetes, and the files that will show it.
    pod: Option<(PodChange, Vec<(Resource, Control)>)>,
}

impl Plan {
    /// Plans to give `cgroup` exactly the requests and limits that `size` names. Declared types are
    /// only counted, and so are left out. This may block on the owner's answer.
    pub fn new(all: &Hierarchies, cgroup: &CgroupPath, size: &Size) -> Result<Self, Failure> {
        let owner = Owner::of(cgroup);
        let size = &match owner {
            Owner::Kubernetes => return Err(Refusal::Kubernetes.into()),
            Owner::Systemd => systemd::rounded(size),
            Owner::Direct => size.clone(),
        };
        let mut controls = Vec::new();
        for resource in size.types().into_iter().filter(|of| Controller::of(of).is_some()) {
            let control = owner.control(all, cgroup, &resource);
            controls.push((resource.clone(), control.ok_or(Refusal::NoController(resource))?));
        }
        controls.sort_by_key(|(resource, _)| *resource == Resource::Memory);

        let (mut plan, mut before) = (Self::default(), Vec::new());
        if owner == Owner::Systemd {
            plan.writes.unit = systemd::Changes::plan(cgroup, &controls, size)?;
        }
        check_ancestors(all, cgroup, size)?;
        for (resource, control) in controls {
            if !control.exists() {
                before.push((resource, Limit::Unlimited));
                continue;
            }
            check_own(cgroup, &control, &resource, size)?;
            before.push((resource.clone(), control.limit()?));
            if owner == Owner::Direct {
                plan.writes.steps.extend(direct::steps(&control, &resource, size)?);
            }
            if let (Resource::Memory, Some(limit)) = (&resource, size.limits.get(&resource)) {
                plan.shrink = Shrink::plan(control, limit)?;
            }
        }
        plan.before = before.into_iter().collect();
        if let Some(shrink) = &plan.shrink {
            plan.footprint = Some(shrink.planned_at);
            plan.writes.throttle.clone_from(&shrink.throttle);
        }
        Ok(plan)
    }

    /// Plans for the kubelet to make `change`. The agent itself writes nothing but `memory.reclaim`.
    pub fn for_pod(
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
        change: PodChange,
    ) -> Result<Self, Failure> {
        let control = |of: Resource| match Control::find(all, cgroup, &of) {
            Some(control) => Ok((of, control)),
            None => Err(Refusal::NoController(of)),
        };
        let controls: Vec<_> = size.types().into_iter().map(control).collect::<Result<_, _>>()?;
        let memory = controls.iter().find(|(of, _)| *of == Resource::Memory);
        let shrink = match memory.zip(size.limits.get(&Resource::Memory)) {
            Some(((_, control), limit)) => Shrink::plan(control.clone(), limit)?,
            None => None,
        };
        let footprint = shrink.as_ref().map(|shrink| shrink.planned_at);
        // Where reclaim would take a write to `memory.high`, it is left to the kubelet.
        let shrink = shrink.filter(|shrink| shrink.throttle.is_none());
        Ok(Self { footprint, shrink, pod: Some((change, controls)), ..Self::default() })
    }

    /// Makes the changes, and reads each back. This blocks while the kernel reclaims and the owner
    /// acts, until about `deadline`. After a failure the caller undoes [`Self::writes`].
    pub fn apply(&self, deadline: Instant) -> Result<(), Failure> {
        // Reclaim comes first, so that a shrink which is refused has most likely changed nothing.
        if let Some(shrink) = &self.shrink {
            shrink.make_room(deadline)?;
        }
        match (&self.pod, &self.writes.unit) {
            (Some((change, controls)), _) => Ok(change.apply(controls, deadline)?),
            (_, Some(changes)) => changes.apply(self.shrink.as_ref(), deadline),
            _ => direct::apply(&self.writes.steps, self.shrink.as_ref(), deadline),
        }
    }
}
