//! Finding the host's cgroup hierarchies: one on v2, several on v1, both on a hybrid host.

use std::fmt;
use std::path::PathBuf;

use cgwarden_common::model::CgroupPath;
use procfs::process::{MountInfo, Process};
use procfs::{ProcError, ProcessCGroup};
use serde::{Deserialize, Serialize};

use super::Dir;

/// The two cgroup interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    /// The hierarchies of cgroup v1
    V1,
    /// The unified hierarchy
    V2,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::V1 { "v1" } else { "v2" })
    }
}

/// The controllers that the agent uses, in the order in which it ranks their hierarchies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Controller {
    /// Counts CPU time. On v2 every cgroup does so without a controller.
    CpuAcct,
    Memory,
    Cpu,
    Pids,
    /// On v2 every cgroup can be frozen without a controller.
    Freezer,
}

impl Controller {
    const ALL: [Self; 5] = [Self::CpuAcct, Self::Memory, Self::Cpu, Self::Pids, Self::Freezer];

    pub const fn name(self) -> &'static str {
        match self {
            Self::CpuAcct => "cpuacct",
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Pids => "pids",
            Self::Freezer => "freezer",
        }
    }

    fn among(listed: impl Fn(&str) -> bool) -> Vec<Self> {
        Self::ALL.into_iter().filter(|controller| listed(controller.name())).collect()
    }
}

/// The part of the host's cgroups that the agent looks at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// Only the hierarchies of this version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hierarchy: Option<Version>,
    /// Only this cgroup and its descendants.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subtree: Option<CgroupPath>,
}

#[derive(Debug, thiserror::Error)]
pub enum HierarchyError {
    #[error("cannot find the cgroup mounts: {0}. Is /proc mounted?")]
    Proc(#[from] ProcError),
    #[error(
        "no cgroup filesystem is mounted. In a container, bind-mount the host's /sys/fs/cgroup"
    )]
    NoneMounted,
    #[error("this host has no cgroup {0} hierarchy. Leave out --hierarchy to use those it has")]
    NoneOfVersion(Version),
    #[error("there is no cgroup {0}. Give its path as /proc/PID/cgroup shows it")]
    Unknown(CgroupPath),
}

/// One mounted hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    pub version: Version,
    /// The kernel's number for it, as in `/proc/PID/cgroup`.
    pub id: u32,
    pub mount: PathBuf,
    pub controllers: Vec<Controller>,
}

impl Hierarchy {
    /// The directory that `cgroup` has, or would have, in this hierarchy.
    pub fn dir(&self, cgroup: &CgroupPath) -> Dir {
        Dir(cgroup.under(&self.mount))
    }

    pub fn has(&self, controller: Controller) -> bool {
        self.controllers.contains(&controller)
    }

    /// Whether there is anything to read from it.
    fn is_accounted(&self) -> bool {
        [Controller::CpuAcct, Controller::Memory, Controller::Cpu].into_iter().any(|c| self.has(c))
    }

    fn from_mount(mount: &MountInfo, memberships: &[ProcessCGroup]) -> Option<Self> {
        let path = mount.mount_point.clone();
        match mount.fs_type.as_str() {
            "cgroup2" => {
                let offered = Dir(path.clone()).read("cgroup.controllers").ok()?;
                let controllers = Controller::among(|name| {
                    matches!(name, "cpuacct" | "freezer")
                        || offered.split_whitespace().any(|offer| offer == name)
                });
                Some(Self { version: Version::V2, id: 0, mount: path, controllers })
            }
            "cgroup" => {
                let controllers = Controller::among(|name| mount.super_options.contains_key(name));
                let name = controllers.first()?.name();
                let id = memberships.iter().find(|m| m.controllers.iter().any(|c| c == name))?;
                let visible = Dir(path.clone()).has("tasks");
                visible.then_some(Self {
                    version: Version::V1,
                    id: id.hierarchy,
                    mount: path,
                    controllers,
                })
            }
            _ => None,
        }
    }
}

/// The hierarchies within a [`Scope`]. The accounted ones come first, and on a hybrid host those
/// of v1 before cgroup2, since they hold the limits.
#[derive(Clone, Debug)]
pub struct Hierarchies {
    all: Vec<Hierarchy>,
    subtree: CgroupPath,
}

impl Hierarchies {
    pub fn discover(scope: &Scope) -> Result<Self, HierarchyError> {
        let myself = Process::myself()?;
        let memberships = myself.cgroups()?.0;
        let mut mounts = myself.mountinfo()?.0;
        // Of several mounts of one hierarchy, prefer the one that shows the most of it: in a cgroup
        // namespace that is the host's, whose root reads `/../..`.
        mounts.sort_by_key(|mount| {
            let depth =
                |segment: &str| if segment == ".." { -1 } else { i32::from(!segment.is_empty()) };
            mount.root.split('/').map(depth).sum::<i32>()
        });
        let mut all: Vec<_> =
            mounts.iter().filter_map(|mount| Hierarchy::from_mount(mount, &memberships)).collect();
        all.retain(|found| scope.hierarchy.is_none_or(|version| version == found.version));
        all.sort_by_key(|found| {
            (
                !found.is_accounted(),
                found.version == Version::V2,
                found.controllers.first().copied(),
            )
        });
        all.dedup_by_key(|found| found.id);
        if !all.iter().any(Hierarchy::is_accounted) {
            return Err(scope
                .hierarchy
                .map_or(HierarchyError::NoneMounted, HierarchyError::NoneOfVersion));
        }
        let found = Self { all, subtree: scope.subtree.clone().unwrap_or_else(CgroupPath::root) };
        found.require(&found.subtree)?;
        Ok(found)
    }

    /// A folder that stands in for a cgroup2 mount.
    #[cfg(test)]
    pub(super) fn at(mount: &std::path::Path) -> Self {
        let (mount, controllers) = (mount.to_owned(), vec![Controller::CpuAcct]);
        let only = Hierarchy { version: Version::V2, id: 0, mount, controllers };
        Self { all: vec![only], subtree: CgroupPath::root() }
    }

    pub fn all(&self) -> &[Hierarchy] {
        &self.all
    }

    /// The hierarchies that readings come from. An index into these is a *slot*.
    pub fn accounted(&self) -> &[Hierarchy] {
        &self.all[..self.all.partition_point(Hierarchy::is_accounted)]
    }

    /// The first hierarchy that has `controller`.
    pub fn with(&self, controller: Controller) -> Option<&Hierarchy> {
        self.all.iter().find(|hierarchy| hierarchy.has(controller))
    }

    /// Whether there is a `memory.high`.
    pub fn can_brake(&self) -> bool {
        self.with(Controller::Memory).is_some_and(|it| it.version == Version::V2)
    }

    /// The top of what the agent looks at.
    pub fn subtree(&self) -> &CgroupPath {
        &self.subtree
    }

    /// The id of `cgroup` in the first hierarchy in which it exists, which is the one that a
    /// sample carries.
    pub fn require(&self, cgroup: &CgroupPath) -> Result<u64, HierarchyError> {
        let id = self.accounted().iter().find_map(|hierarchy| hierarchy.dir(cgroup).id());
        id.ok_or_else(|| HierarchyError::Unknown(cgroup.clone()))
    }
}
