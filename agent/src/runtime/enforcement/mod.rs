//! The measurements and the signals that `elastic` and `poll` need. All of it blocks.

mod kill;
mod report;
mod scan;
mod survey;

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Resource};

pub use self::kill::signal;
pub use self::report::ContainerReport;
pub use self::scan::Scanner;
pub use self::survey::survey;
use crate::control::{CgroupKey, ParentUsage};
use crate::kernel::cgroupfs::{Control, Hierarchies};
use crate::kernel::processes::Process;

pub fn measure_parent(
    all: &Hierarchies,
    parent: &CgroupPath,
    members: Vec<CgroupKey>,
) -> Option<ParentUsage> {
    let populated = members.into_iter().filter(|member| is_populated(all, member));
    let members =
        populated.filter_map(|it| Some((it.clone(), unreclaimable(all, &it.path)?))).collect();
    Some(ParentUsage {
        limit: memory_limit(all, parent)?,
        usage: unreclaimable(all, parent)?,
        members,
    })
}

/// The memory of `cgroup` that the kernel cannot simply drop.
fn unreclaimable(all: &Hierarchies, cgroup: &CgroupPath) -> Option<Bytes> {
    let memory = Control::prospective(all, cgroup, &Resource::Memory)?;
    // Cache that comes or goes between two reads must not be taken for anything else.
    let before = memory.memory_usage().ok()?;
    let cache = memory.memory_cache().ok()?;
    Some(before.min(memory.memory_usage().ok()?).saturating_sub(cache))
}

fn memory_limit(all: &Hierarchies, cgroup: &CgroupPath) -> Option<Bytes> {
    let limit = Control::prospective(all, cgroup, &Resource::Memory)?.limit();
    limit.ok().and_then(Limit::amount).map(Bytes)
}

/// Empty once it has gone.
fn processes(all: &Hierarchies, cgroup: &CgroupKey) -> Vec<Process> {
    let pids = all.members(&cgroup.path).ok().filter(|_| all.holds(&cgroup.path, cgroup.id));
    pids.into_iter().flatten().filter_map(|pid| Process::read(pid.as_raw_pid())).collect()
}

fn is_populated(all: &Hierarchies, cgroup: &CgroupKey) -> bool {
    all.members(&cgroup.path).is_ok_and(|pids| !pids.is_empty())
        && all.holds(&cgroup.path, cgroup.id)
}
