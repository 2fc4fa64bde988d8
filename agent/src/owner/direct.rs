//! Sizing a cgroup by writing its files.

use std::time::Instant;

use cgwarden_common::model::{Resource, Size};

use super::Failure;
use super::shrink::Shrink;
use crate::kernel::cgroupfs::{Control, FileError, Step};

/// The writes that give one resource what `size` says of it.
pub fn steps(control: &Control, resource: &Resource, size: &Size) -> Result<Vec<Step>, FileError> {
    let mut steps = Vec::new();
    if let Some(request) = size.requests.get(resource) {
        steps.extend(control.request_step(request)?);
    }
    if let Some(limit) = size.limits.get(resource) {
        steps.extend(control.limit_steps(limit)?);
    }
    Ok(steps)
}

/// Makes the writes, and reads each back.
pub fn apply(steps: &[Step], shrink: Option<&Shrink>, deadline: Instant) -> Result<(), Failure> {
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
