//! Sizing a cgroup by writing its files: all of them or none.
//!
//! The memory limit is written last, because on v2 it is the one write that cannot safely be taken
//! back. So a plan whose last step holds is complete, and any other can be undone.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Limits, Resource, Size};
use serde::{Deserialize, Serialize};

use crate::kernel::cgroupfs::{Control, FileError, Hierarchies, Step, Version};
use crate::policy::Refusal;
use crate::policy::shrink::{self, Footprint};

/// How long reclaim may go on before a shrink is refused.
const RECLAIM_TIME: Duration = Duration::from_secs(5);
/// The most that one write asks for, so that the deadline is looked at in between.
const RECLAIM_BATCH: Bytes = Bytes(256 << 20);

/// Why a cgroup was left as it was.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{} did not keep the value `{value}`; something else may be writing it", path.display())]
    Overwritten { path: PathBuf, value: String },
}

/// The writes that take a cgroup to a size. The journal stores this.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Writes {
    pub steps: Vec<Step>,
    /// The throttle that reclaim may set for a moment.
    throttle: Option<Step>,
}

impl Writes {
    /// Whether the last write was made, and so all of them.
    pub fn are_complete(&self) -> bool {
        self.steps.last().is_none_or(|step| step.holds().unwrap_or(false))
    }

    /// Takes back whichever of the writes were made.
    pub fn undo(&self) -> Result<(), FileError> {
        let steps = self.steps.iter().rev().chain(&self.throttle);
        // One that fails must not keep the others from being undone.
        steps.map(Step::undo).fold(Ok(()), Result::and)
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
}

#[derive(Debug)]
struct Shrink {
    memory: Control,
    limit: Bytes,
}

impl Plan {
    /// Plans to give `cgroup` the resources that `size` names.
    pub fn new(all: &Hierarchies, cgroup: &CgroupPath, size: &Size) -> Result<Self, Failure> {
        check_ancestors(all, cgroup, size)?;
        let size = size.resolved();
        let (mut plan, mut before) = (Self::default(), Vec::new());
        let mut types = Vec::from_iter(size.types());
        types.sort_by_key(|resource| *resource == Resource::Memory);
        for resource in types {
            let control = Control::find(all, cgroup, &resource)
                .ok_or_else(|| Refusal::NoController(resource.clone()))?;
            let old = control.limit()?;
            before.push((resource.clone(), old));
            if let Some(request) = size.requests.get(&resource) {
                plan.writes.steps.extend(control.request_step(request)?);
            }
            let Some(new) = size.limits.get(&resource) else { continue };
            plan.writes.steps.extend(control.limit_steps(new)?);
            let Limit::At(amount) = control.rounded(new) else { continue };
            if resource == Resource::Memory && Limit::At(amount) < old {
                plan.lower_memory(Shrink { memory: control, limit: Bytes(amount) })?;
            }
        }
        plan.before = before.into_iter().collect();
        Ok(plan)
    }

    fn lower_memory(&mut self, shrink: Shrink) -> Result<(), Failure> {
        let footprint = shrink.footprint()?;
        shrink::excess(footprint, shrink.limit)?;
        self.writes.throttle = shrink.memory.throttle_step(shrink::goal(shrink.limit))?;
        self.footprint = Some(footprint);
        self.shrink = Some(shrink);
        Ok(())
    }

    /// Makes the writes, and reads each back. This blocks while the kernel reclaims. After a
    /// failure the caller undoes [`Self::writes`].
    pub fn apply(&self) -> Result<(), Failure> {
        // Reclaim comes first, so that a shrink which is refused has most likely written nothing.
        self.make_room()?;
        for (index, step) in self.writes.steps.iter().enumerate() {
            if index + 1 == self.writes.steps.len() {
                self.make_room()?;
            }
            match (step.apply(), &self.shrink) {
                (Err(error), Some(shrink)) if error.errno() == Some(libc::EBUSY) => {
                    return Err(shrink.fell_short(shrink.footprint()?));
                }
                (written, _) => written?,
            }
            if !step.holds()? {
                return Err(Failure::Overwritten { path: step.path(), value: step.to.clone() });
            }
        }
        Ok(())
    }

    /// Reclaims until a fresh reading fits under the new memory limit.
    fn make_room(&self) -> Result<(), Failure> {
        let Some(shrink) = &self.shrink else { return Ok(()) };
        let deadline = Instant::now() + RECLAIM_TIME;
        loop {
            let footprint = shrink.footprint()?;
            let Some(excess) = shrink::excess(footprint, shrink.limit)? else { return Ok(()) };
            if Instant::now() > deadline {
                return Err(shrink.fell_short(footprint));
            }
            match (&self.writes.throttle, shrink.memory.version) {
                // v1 reclaims within the write of the limit, and fails it rather than kill.
                (_, Version::V1) => return Ok(()),
                (Some(throttle), _) => throttle.pulse()?,
                (None, _) => shrink.memory.reclaim(excess.min(RECLAIM_BATCH))?,
            }
            if shrink.memory.memory_usage()? >= footprint.usage {
                // Dirty pages need time to be written back.
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }
}

impl Shrink {
    fn footprint(&self) -> Result<Footprint, FileError> {
        let cache = self.memory.memory_cache()?;
        Ok(Footprint { usage: self.memory.memory_usage()?, cache })
    }

    fn fell_short(&self, footprint: Footprint) -> Failure {
        Refusal::NotReclaimed { limit: self.limit, footprint }.into()
    }
}

/// Checks that no cgroup above `cgroup`, which need not exist, has a limit tighter than `size`.
pub fn check_ancestors(all: &Hierarchies, cgroup: &CgroupPath, size: &Size) -> Result<(), Failure> {
    for (resource, wanted) in size.limits.iter().filter(|(_, limit)| *limit != Limit::Unlimited) {
        for ancestor in cgroup.ancestors().skip(1) {
            if let Some(control) = Control::find(all, &ancestor, &resource)
                && let Limit::At(limit) = control.limit()?
                && Limit::At(limit) < control.rounded(wanted)
            {
                return Err(Refusal::Ceiling { ancestor, resource, limit }.into());
            }
        }
    }
    Ok(())
}
