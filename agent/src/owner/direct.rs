//! Sizing a cgroup that nobody else owns, by writing its files.

use std::time::Instant;

use cgwarden_common::model::{CgroupPath, Limits, Size};
use serde::{Deserialize, Serialize};

use super::{Failure, Owner, Shrink, checks};
use crate::control::{Capabilities, Manner};
use crate::kernel::cgroupfs::{Control, Hierarchies, Step};
use crate::policy::Refusal;

pub struct Direct;

#[derive(Serialize, Deserialize)]
pub struct FileChanges {
    steps: Vec<Step>,
}

impl Owner for Direct {
    type Changes = FileChanges;

    fn owns(&self, _: &CgroupPath) -> bool {
        true
    }

    fn capabilities(&self, all: &Hierarchies, _: &CgroupPath) -> Capabilities {
        Capabilities { brake: all.can_brake(), instant_raise: true, ..Capabilities::default() }
    }

    fn plan(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
        manner: Manner,
    ) -> Result<(FileChanges, Limits), Failure> {
        if manner.persists {
            return Err(Refusal::CannotPersist.into());
        }
        let controls = checks::controls(all, cgroup, size, Control::find)?;
        let (before, mut steps) = (checks::check(all, cgroup, &controls, size)?, Vec::new());
        for (resource, control) in &controls {
            if let Some(request) = size.requests.get(resource) {
                steps.extend(control.request_step(request)?);
            }
            if let Some(limit) = size.limits.get(resource) {
                steps.extend(control.high_step(control.limit()?, limit)?);
                steps.extend(control.limit_steps(limit, &size.limits)?);
            }
        }
        Ok((FileChanges { steps }, before))
    }

    /// Makes the writes, and reads each back.
    fn apply(
        &self,
        _: &Hierarchies,
        _: &CgroupPath,
        FileChanges { steps }: &FileChanges,
        shrink: Option<&Shrink>,
        deadline: Instant,
    ) -> Result<(), Failure> {
        for (index, step) in steps.iter().enumerate() {
            if let Some(shrink) = shrink.filter(|_| index + 1 == steps.len()) {
                shrink.make_room(deadline)?;
            }
            match (step.apply(), shrink) {
                (Err(error), Some(shrink)) if error.errno() == Some(libc::EBUSY) => {
                    return Err(shrink.fell_short());
                }
                (written, _) => written?,
            }
            if !step.holds()? {
                return Err(Failure::Overwritten { path: step.path(), value: step.to.clone() });
            }
        }
        Ok(())
    }

    fn undo(&self, changes: &FileChanges) -> Result<(), Failure> {
        // One that fails must not keep the others from being undone.
        Ok(changes.steps.iter().rev().map(Step::undo).fold(Ok(()), Result::and)?)
    }

    fn is_complete(&self, changes: &FileChanges) -> bool {
        changes.steps.last().is_some_and(|step| step.holds().unwrap_or(false))
    }
}
