//! The measurements and the signals that `elastic` and `poll` need. All of it blocks.

mod kill;
mod report;
mod scan;
mod survey;

use cgwarden_common::model::{Bytes, CgroupPath};
use rustix::process::Pid;

pub use self::kill::signal;
pub use self::report::ContainerReport;
pub use self::scan::Scanner;
pub use self::survey::survey;
use super::room::{footprint, memory_limit};
use crate::control::{CgroupKey, ParentUsage};
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::processes::Process;

pub fn measure_parent(
    all: &Hierarchies,
    parent: &CgroupPath,
    members: Vec<CgroupKey>,
) -> Option<ParentUsage> {
    let populated = members.into_iter().filter(|member| pids(all, member).next().is_some());
    let need = |it: CgroupKey| Some((it.clone(), footprint(all, &it.path)?.need(Bytes(0))));
    let (members, own) = (populated.filter_map(need).collect(), footprint(all, parent)?);
    let (usage, charged) = (own.unreclaimable(), own.usage);
    Some(ParentUsage { limit: memory_limit(all, parent)?, usage, charged, members })
}

/// The processes in a cgroup. There are none once it has gone, even if another has its path.
pub fn pids(all: &Hierarchies, cgroup: &CgroupKey) -> impl Iterator<Item = Pid> {
    let pids = all.members(&cgroup.path).ok().filter(|_| all.holds(&cgroup.path, cgroup.id));
    pids.into_iter().flatten()
}

fn processes(all: &Hierarchies, cgroup: &CgroupKey) -> Vec<Process> {
    pids(all, cgroup).filter_map(|pid| Process::read(pid.as_raw_pid())).collect()
}
