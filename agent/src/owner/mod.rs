//! Who has the say over a cgroup's limits. A write behind an owner's back is undone sooner or
//! later, and until then the owner schedules on wrong numbers.

mod checks;
mod direct;
mod failure;
pub mod kubernetes;
mod plan;
mod shrink;
mod systemd;

use std::path::Path;

use cgwarden_common::model::{CgroupPath, Resource};

pub use self::checks::check_ancestors;
pub use self::failure::Failure;
pub use self::plan::{Plan, Writes};
use crate::kernel::cgroupfs::{Control, Hierarchies};

/// The kinds of systemd unit that have a cgroup.
const UNIT_SUFFIXES: [&str; 6] = [".slice", ".service", ".scope", ".socket", ".mount", ".swap"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Nobody else: the agent writes the files.
    Direct,
    Systemd,
    Kubernetes,
}

impl Owner {
    pub fn of(cgroup: &CgroupPath) -> Self {
        // The test that sd_booted(3) makes.
        Self::by_path(cgroup, Path::new("/run/systemd/system").is_dir())
    }

    /// The files through which this owner enforces `resource`, if it can.
    fn control(self, all: &Hierarchies, cgroup: &CgroupPath, of: &Resource) -> Option<Control> {
        match self {
            // Setting a property enables its controller.
            Self::Systemd => Control::prospective(all, cgroup, of),
            Self::Direct | Self::Kubernetes => Control::find(all, cgroup, of),
        }
    }

    fn by_path(cgroup: &CgroupPath, systemd_runs: bool) -> Self {
        let path = cgroup.as_path().to_string_lossy();
        // Units are at the top or inside other units, so `/cgwarden/backup.service` is none.
        let among_units = || {
            cgroup.parent().is_some_and(|parent| {
                parent.is_root() || parent.ancestors().any(|above| is_named_like_a_unit(&above))
            })
        };
        if path.split(['/', '-', '.']).any(|word| word == "kubepods") {
            Self::Kubernetes
        } else if systemd_runs && is_named_like_a_unit(cgroup) && among_units() {
            // What lies below a unit has been delegated, and systemd leaves it alone.
            Self::Systemd
        } else {
            Self::Direct
        }
    }
}

fn is_named_like_a_unit(cgroup: &CgroupPath) -> bool {
    let path = cgroup.as_path().to_string_lossy();
    UNIT_SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
}

/// Whether `cgroup` has the controller of `resource`, or its owner would enable that. Never blocks.
pub fn can_enforce(all: &Hierarchies, cgroup: &CgroupPath, resource: &Resource) -> bool {
    Owner::of(cgroup).control(all, cgroup, resource).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_its_owner() {
        for (path, systemd_runs, owner) in [
            ("/kubepods/burstable/pod1/abc", false, Owner::Kubernetes),
            ("/kubepods.slice/kubepods-pod1.slice/crio-abc.scope", true, Owner::Kubernetes),
            ("/kubelet.slice/kubelet-kubepods.slice", true, Owner::Kubernetes),
            ("/system.slice/nginx.service", true, Owner::Systemd),
            ("/system.slice/nginx.service", false, Owner::Direct),
            ("/system.slice/batch.service/job", true, Owner::Direct),
            ("/system.slice", true, Owner::Systemd),
            ("/cgwarden/backup.service", true, Owner::Direct),
            ("/cgwarden/job", true, Owner::Direct),
        ] {
            assert_eq!(Owner::by_path(&path.parse().unwrap(), systemd_runs), owner, "{path}");
        }
    }
}
