//! The fake owners. Like the real ones they write one file at a time, the memory limit last.
//!
//! `/unit/*` behaves as systemd does, `/v1/*` as it does without a brake, `/kubepods/*` as Kubernetes,
//! and the rest as plain cgroups.

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Resource, Size};
use serde::{Deserialize, Serialize};

use super::kernel::{Cgroup, Kernel};
use crate::control::{Capabilities, CgroupKey, Failure, Plan, Writes};
use crate::policy::{Refusal, shrink};

pub fn capabilities(cgroup: &CgroupPath) -> Capabilities {
    let (path, none) = (cgroup.as_path().as_os_str().as_encoded_bytes(), Capabilities::default());
    if path.starts_with(b"/unit/") || path.starts_with(b"/v1/") {
        Capabilities { brake: path.starts_with(b"/unit/"), cpu_step: Some(10), ..none }
    } else if path.starts_with(b"/kubepods") {
        let ties_request = !path.starts_with(b"/kubepods/burstable");
        Capabilities { brake: true, keeps_size: true, is_slow: true, ties_request, ..none }
    } else {
        Capabilities { brake: true, instant_raise: true, ..none }
    }
}

/// One write, which knows what it replaces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub resource: Resource,
    pub is_limit: bool,
    from: Limit<u64>,
    pub to: Limit<u64>,
    /// It is made whatever is in use.
    pub is_stop: bool,
}

impl Step {
    pub fn all_in(writes: &Writes) -> Vec<Self> {
        Vec::deserialize(&writes.0).unwrap()
    }

    pub fn holds(&self, cgroup: &Cgroup) -> bool {
        read(cgroup, &self.resource, self.is_limit) == self.to
    }

    pub fn apply(&self, cgroup: &mut Cgroup) {
        self.write(cgroup, self.to);
    }

    pub fn undo(&self, cgroup: &mut Cgroup) {
        if self.holds(cgroup) {
            self.write(cgroup, self.from);
        }
    }

    fn write(&self, cgroup: &mut Cgroup, value: Limit<u64>) {
        match self.is_limit {
            true => cgroup.set_limit(&self.resource, value),
            false => cgroup.set_request(&self.resource, value.amount().unwrap()),
        }
    }
}

fn read(cgroup: &Cgroup, resource: &Resource, is_limit: bool) -> Limit<u64> {
    if is_limit {
        cgroup.limit(resource)
    } else {
        Limit::At(cgroup.requests.get(resource).unwrap_or(0))
    }
}

pub fn plan(
    kernel: &mut Kernel,
    path: &CgroupPath,
    id: Option<u64>,
    size: &Size,
    is_stop: bool,
) -> Result<Plan, Failure> {
    let Some(id) = id else {
        return if kernel.cgroups.contains_key(path) {
            Err(Refusal::NameTaken.into())
        } else {
            Ok(Plan::default())
        };
    };
    let cgroup = kernel.get(&CgroupKey { path: path.clone(), id }).ok_or(Refusal::Gone)?;
    let types = [Resource::Cpu, Resource::Pids, Resource::Memory].into_iter();
    let types = Vec::from_iter(
        types.filter(|of| size.requests.get(of).is_some() || size.limits.get(of).is_some()),
    );
    if cgroup.lacks_memory_controller && types.contains(&Resource::Memory) {
        return Err(Refusal::NoController(Resource::Memory).into());
    }
    cgroup.admission.map_or(Ok(()), |admit| admit(size)).map_err(Refusal::from)?;
    if !is_stop {
        check_shrink(cgroup, size)?;
    }

    let (capabilities, mut steps) = (capabilities(path), Vec::new());
    for of in &types {
        let limit = size.limits.get(of).map(|limit| match (of, limit) {
            (Resource::Cpu, Limit::At(it)) => {
                Limit::At(it.next_multiple_of(capabilities.cpu_step.unwrap_or(1)))
            }
            (Resource::Memory, Limit::At(it)) => Limit::At(it - it % Kernel::PAGE_SIZE),
            _ => limit,
        });
        for (is_limit, to) in [(false, size.requests.get(of).map(Limit::At)), (true, limit)] {
            let from = read(cgroup, of, is_limit);
            steps.extend(to.filter(|to| *to != from).map(|to| Step {
                resource: of.clone(),
                is_limit,
                from,
                to,
                is_stop,
            }));
        }
    }
    let before = types
        .iter()
        .filter(|_| !capabilities.keeps_size)
        .map(|of| (of.clone(), cgroup.limit(of)))
        .collect();
    let footprint = lowered_limit(cgroup, size).filter(|_| !is_stop).map(|_| cgroup.footprint());
    Ok(Plan {
        writes: Writes(serde_json::to_value(steps).unwrap()),
        before,
        requests_before: types
            .iter()
            .map(|of| (of.clone(), cgroup.requests.get(of).unwrap_or(0)))
            .collect(),
        terms: cgroup.terms,
        footprint_if_open: Some(cgroup.footprint()),
        footprint,
        warning: None,
        suspends_swap: false,
    })
}

fn lowered_limit(cgroup: &Cgroup, size: &Size) -> Option<Bytes> {
    let limit =
        size.limits.get(&Resource::Memory).filter(|it| *it < cgroup.limit(&Resource::Memory));
    limit?.amount().map(Bytes)
}

pub fn check_shrink(cgroup: &Cgroup, size: &Size) -> Result<(), Refusal> {
    lowered_limit(cgroup, size).map_or(Ok(()), |limit| shrink::check(cgroup.footprint(), limit))
}

pub fn is_complete(cgroup: &Cgroup, writes: &Writes) -> bool {
    Step::all_in(writes).last().is_some_and(|step| step.holds(cgroup))
}

pub fn undo(cgroup: &mut Cgroup, steps: &[Step]) {
    steps.iter().rev().for_each(|step| step.undo(cgroup));
}
