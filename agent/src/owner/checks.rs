//! Whether a size makes sense beside the limits that are already in the tree.

use cgwarden_common::model::{CgroupPath, Limit, Limits, Resource, Size};

use super::Failure;
use crate::kernel::cgroupfs::{Control, Controller, Hierarchies, Version};
use crate::policy::Refusal;

/// How an owner finds the files of a resource, such as [`Control::find`].
type Find = fn(&Hierarchies, &CgroupPath, &Resource) -> Option<Control>;

/// The files of each type in `size`, with memory last. Declared types are only counted, and have none.
pub fn controls(
    all: &Hierarchies,
    cgroup: &CgroupPath,
    size: &Size,
    find: Find,
) -> Result<Vec<(Resource, Control)>, Refusal> {
    let mut controls = Vec::new();
    for resource in size.types().into_iter().filter(|of| Controller::of(of).is_some()) {
        let control = find(all, cgroup, &resource);
        let has_memory = || Control::find(all, cgroup, &Resource::Memory).is_some();
        let refusal = || match resource {
            Resource::Swap if has_memory() => Refusal::NoSwapLimit,
            Resource::Swap => Refusal::NoController(Resource::Memory),
            _ => Refusal::NoController(resource.clone()),
        };
        controls.push((resource.clone(), control.ok_or_else(refusal)?));
    }
    controls.sort_by_key(|(resource, _)| *resource == Resource::Memory);
    Ok(controls)
}

/// Checks `size` against the limits above, in and below `cgroup`, and returns its own.
pub fn check(
    all: &Hierarchies,
    cgroup: &CgroupPath,
    controls: &[(Resource, Control)],
    size: &Size,
) -> Result<Limits, Failure> {
    check_ancestors(all, cgroup, size)?;
    check_swap(all, cgroup, size)?;
    let own = |(resource, control): &(Resource, Control)| {
        if !control.exists() {
            return Ok((resource.clone(), Limit::Unlimited));
        }
        check_own(cgroup, control, resource, size)?;
        Ok((resource.clone(), control.limit()?))
    };
    controls.iter().map(own).collect()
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

fn check_swap(all: &Hierarchies, cgroup: &CgroupPath, size: &Size) -> Result<(), Failure> {
    if let Some(Limit::At(_)) = size.limits.get(&Resource::Swap)
        && let Some(memory) = Control::find(all, cgroup, &Resource::Memory)
        && memory.version == Version::V1
        && size.limits.get(&Resource::Memory).unwrap_or(memory.limit()?) == Limit::Unlimited
    {
        return Err(Refusal::SwapNeedsMemory.into());
    }
    Ok(())
}

/// Checks what `size` says of one resource against the cgroup's own limit, and those below it.
fn check_own(
    cgroup: &CgroupPath,
    control: &Control,
    resource: &Resource,
    size: &Size,
) -> Result<(), Failure> {
    if let Some(wanted) = size.limits.get(resource)
        && let Some((below, limit)) = control.floor(cgroup)
        && wanted < Limit::At(limit)
    {
        return Err(Refusal::Floor { below, resource: resource.clone(), limit }.into());
    }
    if let (Some(request), None) = (size.requests.get(resource), size.limits.get(resource)) {
        let kept = control.limit()?;
        if control.rounded(Limit::At(request)) > kept {
            let requests = [(resource.clone(), request)].into_iter().collect();
            let limits = [(resource.clone(), kept)].into_iter().collect();
            Size { requests, limits }.check().map_err(Refusal::from)?;
        }
    }
    Ok(())
}
