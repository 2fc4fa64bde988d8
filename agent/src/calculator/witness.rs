//! Gathers the evidence that a calculator is checked against: the cgroup files and procfs.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Sample};

use crate::diff::{Files, Processes};
use crate::kernel::cgroupfs::{Controller, Hierarchies, Hierarchy, Meter, ROOT_ID};
use crate::kernel::processes::Members;

/// The hierarchy from which a sample of `cgroup` takes what `controller` counts. The real root
/// has none here, since its files are another measure altogether.
fn source<'a>(
    hierarchies: &'a Hierarchies,
    cgroup: &CgroupPath,
    controller: Controller,
) -> Option<&'a Hierarchy> {
    let mut candidates =
        hierarchies.accounted().iter().filter(|hierarchy| hierarchy.has(controller));
    let (hierarchy, id) =
        candidates.find_map(|hierarchy| Some((hierarchy, hierarchy.dir(cgroup).id()?)))?;
    (id != ROOT_ID).then_some(hierarchy)
}

/// What the files say of `sample`'s cgroup now, unless its path has passed to another.
pub fn files(hierarchies: &Hierarchies, sample: &Sample) -> Files {
    let meter = |controller| {
        source(hierarchies, &sample.cgroup, controller).map(|h| Meter::new(h, &sample.cgroup))
    };
    let files = Files {
        cpu: meter(Controller::CpuAcct).and_then(|mut meter| meter.cpu_time()),
        memory: meter(Controller::Memory).and_then(|mut meter| meter.memory_usage()),
    };
    if hierarchies.require(&sample.cgroup).is_ok_and(|id| id == sample.cgroup_id) {
        files
    } else {
        Files::default()
    }
}

/// Finds the processes in cgroups and their descendants, reading each cgroup's members only once.
pub struct Roster<'a> {
    hierarchies: &'a Hierarchies,
    /// By hierarchy id and path.
    members: BTreeMap<(u32, CgroupPath), Members>,
}

impl<'a> Roster<'a> {
    pub fn new(hierarchies: &'a Hierarchies) -> Self {
        Self { hierarchies, members: BTreeMap::new() }
    }

    /// The processes whose use of `controller` counts towards `cgroup`.
    pub fn processes(&mut self, cgroup: &CgroupPath, controller: Controller) -> Option<Processes> {
        let hierarchy = source(self.hierarchies, cgroup, controller)?;
        let top = (hierarchy.id, cgroup.clone());
        if !self.members.contains_key(&top) {
            for (path, _) in hierarchy.walk(cgroup) {
                let members = Members::read(hierarchy, &path);
                self.members.insert((hierarchy.id, path), members);
            }
        }
        let subtree = self
            .members
            .range(top..)
            .take_while(|((id, path), _)| *id == hierarchy.id && path.is_within(cgroup));
        let mut all = Processes::default();
        for (_, members) in subtree {
            all.partial |= members.partial;
            all.by_id.extend(members.processes.iter().map(|process| (process.id, process.clone())));
        }
        Some(all)
    }
}
