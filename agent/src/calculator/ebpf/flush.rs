//! Has cgroup2 add its CPU time up the tree, which it does only when a `cpu.stat` is read.

use std::fs;

use cgwarden_common::model::CgroupPath;

use crate::kernel::cgroupfs::{Hierarchies, Hierarchy, Meter, ROOT_ID, Version};

/// Further files are opened for each read.
const MOST_HELD: usize = 64;

/// One read covers a subtree, and visits only what has run. The real root's own file covers nothing.
#[derive(Default)]
pub struct Flush(Option<Vec<Meter>>);

impl Flush {
    /// To be called when a cgroup has come or gone.
    pub fn forget_tops(&mut self) {
        self.0 = None;
    }

    pub fn all(&mut self, hierarchies: &Hierarchies) {
        let Some(unified) = unified(hierarchies) else { return };
        let tops = self.0.get_or_insert_with(|| tops(unified, hierarchies.subtree()));
        for (index, meter) in tops.iter_mut().enumerate() {
            meter.cpu_time();
            if index >= MOST_HELD {
                meter.close();
            }
        }
    }

    pub fn within(hierarchies: &Hierarchies, root: &CgroupPath) {
        unified(hierarchies).and_then(|it| Meter::new(it, root).cpu_time());
    }
}

fn unified(hierarchies: &Hierarchies) -> Option<&Hierarchy> {
    hierarchies.accounted().iter().find(|it| it.version == Version::V2)
}

fn tops(unified: &Hierarchy, top: &CgroupPath) -> Vec<Meter> {
    let dir = unified.dir(top);
    if dir.id() != Some(ROOT_ID) {
        return vec![Meter::new(unified, top)];
    }
    let entries = fs::read_dir(dir.path()).into_iter().flatten().flatten();
    let children = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    children.map(|it| Meter::new(unified, &top.child(it.file_name()))).collect()
}
