//! What `stat` reads from procfs itself: the tree under a pid, and the members of cgroups.

use std::io;

use anyhow::{Context, Result};
use cgwarden_common::model::{CgroupPath, Health, Printable, Sample, Snapshot};

use crate::calculator::procfs::{DumpRow, ProcessTree, parents_first};
use crate::cli::output;
use crate::cli::output::Column::{Number, Text};
use crate::kernel::cgroupfs::{Controller, Hierarchies};
use crate::kernel::host::Moment;
use crate::kernel::processes::{Members, Process};

/// The processes under a pid, shown under the cgroup that it was first in.
pub struct PidTree {
    tree: ProcessTree,
    sample: Sample,
    pub members: Vec<Process>,
}

impl PidTree {
    pub fn of(pid: i32, hierarchies: &Hierarchies) -> Result<Self> {
        let root = Process::read(pid).with_context(|| format!("there is no process {pid}"))?;
        let hierarchy = hierarchies.with(Controller::CpuAcct).or(hierarchies.accounted().first());
        let cgroup = hierarchy.and_then(|hierarchy| root.cgroup(hierarchy));
        let cgroup = cgroup
            .with_context(|| format!("the cgroup of process {pid} cannot be seen from here"))?;
        let sample = Sample::new(cgroup.clone(), hierarchies.require(&cgroup)?);
        Ok(Self { tree: ProcessTree::under(&root), sample, members: Vec::new() })
    }

    pub fn measure(&mut self) -> Snapshot {
        let scan = parents_first(Process::all(), Process::read);
        (self.members, self.sample.readings) = self.tree.refresh(scan);
        let Moment { wall, monotonic } = Moment::now();
        Snapshot {
            taken_at: wall,
            monotonic,
            cgroups: vec![self.sample.clone()],
            health: Health::default(),
        }
    }
}

/// The processes in `cgroup` itself. It reads only those, and does not scan `/proc`.
pub fn members(hierarchies: &Hierarchies, cgroup: &CgroupPath) -> Vec<Process> {
    let home =
        hierarchies.accounted().iter().find(|hierarchy| hierarchy.dir(cgroup).id().is_some());
    home.map(|hierarchy| Members::read(hierarchy, cgroup).processes).unwrap_or_default()
}

pub fn print_dump(cgroup: &CgroupPath, rows: &[DumpRow]) -> io::Result<()> {
    output::line(format_args!("\n{cgroup}"))?;
    let numbers = ["PID", "PPID", "PGID", "SID", "USER", "SYSTEM", "RSS", "VIRTUAL"];
    let columns = std::array::from_fn(|index| {
        numbers.get(index).map_or(Text("COMMAND"), |name| Number(name))
    });
    let rows = rows.iter().map(|row| {
        let name = format!("[{}]", row.name);
        let command = if row.command_line.is_empty() { &name } else { &row.command_line };
        [
            row.pid.to_string(),
            row.parent_pid.to_string(),
            row.group_id.to_string(),
            row.session_id.to_string(),
            row.cpu_user_ns.to_string(),
            row.cpu_system_ns.to_string(),
            row.rss_bytes.to_string(),
            row.virtual_bytes.to_string(),
            format!("{}{}", "  ".repeat(row.depth), Printable::from(command.as_str())),
        ]
    });
    output::table(columns, rows)
}
