//! What is written around an owner's own changes, whichever owner it is, and how the journal holds it all.

use std::time::Instant;

use cgwarden_common::model::{CgroupPath, Limit, Limits, Resource, Size};
use serde::{Deserialize, Serialize};

use super::{Failure, Owner, Owners, Shrink};
use crate::control::{Capabilities, Manner, Plan, Writes};
use crate::kernel::cgroupfs::{Control, FileError, Hierarchies, Step};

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
pub(super) trait AnyOwner: Send + Sync {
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
    fn finish_writes(&self, writes: &Writes) -> bool;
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
        Ok(inner.iter().try_for_each(raise_inner)?)
    }

    fn undo_writes(&self, writes: &Writes) -> Result<(), Failure> {
        let Journalled { changes, throttle, no_swap, inner, ahead, .. } =
            Journalled::deserialize(&writes.0)?;
        let own = inner.iter().rev().chain(&ahead).chain(&throttle).chain(&no_swap);
        let undone = own.map(Step::undo).fold(Ok(()), Result::and);
        self.undo(&changes)?;
        Ok(undone?)
    }

    fn finish_writes(&self, writes: &Writes) -> bool {
        Journalled::deserialize(&writes.0).is_ok_and(
            |Journalled { changes, no_swap, inner, .. }| {
                // A shrink that stands is not undone, so what it has left is put back here.
                _ = no_swap.as_ref().map(Step::undo);
                if !self.is_complete(&changes) {
                    return false;
                }
                // The parent's limit may have been in use for long, so it stands whatever a child does.
                for error in inner.iter().filter_map(|step| step.resume().err()) {
                    tracing::warn!("a limit has not followed its parent's: {error}");
                }
                true
            },
        )
    }
}

/// A child that has gone needs no higher limit. To fail for it would take back its parent's, which the
/// workload may be using by now.
fn raise_inner(step: &Step) -> Result<(), FileError> {
    step.apply().or_else(|error| if error.is_gone() { Ok(()) } else { Err(error) })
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use serde_json::{Value, json};

    use super::*;
    use crate::owner::direct::Direct;

    fn raise(dir: &Path) -> Value {
        json!({ "dir": dir.as_os_str(), "file": "memory.max", "from": "4096", "to": "8192" })
    }

    #[test]
    fn a_raise_does_not_fail_for_a_child_that_has_gone() {
        let parent = tempfile::tempdir().unwrap();
        let step = serde_json::from_value(raise(&parent.path().join("child"))).unwrap();
        assert!(raise_inner(&step).is_ok());
    }

    #[test]
    fn after_a_crash_a_raise_stands_and_the_children_that_nobody_has_changed_follow() {
        let parent = tempfile::tempdir().unwrap();
        let [left, changed, gone] = ["left", "changed", "gone"].map(|it| parent.path().join(it));
        for (dir, limit) in [(parent.path(), "8192"), (&left, "4096"), (&changed, "2048")] {
            fs::create_dir_all(dir).unwrap();
            fs::write(dir.join("memory.max"), limit).unwrap();
        }
        let inner = [&gone, &changed, &left].map(|it| raise(it));
        let writes = json!({ "steps": [raise(parent.path())], "throttle": null, "inner": inner });

        assert!(Direct.finish_writes(&Writes(writes)));

        let limits = [left, changed].map(|it| fs::read_to_string(it.join("memory.max")).unwrap());
        assert_eq!(limits, ["8192", "2048"]);
    }
}
