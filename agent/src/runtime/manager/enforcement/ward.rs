//! A container as enforcement sees it, and what its surroundings allow.

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Resource};

use super::super::Node;
use crate::kernel::cgroupfs::{Control, Hierarchies, Version};
use crate::kernel::processes::{Process, may_police, sees_all_processes};
use crate::policy::Spec;
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::standing::{Obstacle, Obstacles, Standing};

/// Paths are reused, so the id is part of it.
pub type Key = (CgroupPath, u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ward {
    pub cgroup: CgroupPath,
    pub id: u64,
    pub spec: Spec,
}

impl Ward {
    pub fn key(&self) -> Key {
        (self.cgroup.clone(), self.id)
    }

    pub fn mode(&self) -> Mode {
        self.spec.conduct.enforcement.mode()
    }

    pub fn limit(&self) -> Option<Bytes> {
        self.spec.size.limits.get(&Resource::Memory)?.amount().map(Bytes)
    }

    /// Empty once it has gone.
    pub fn processes(&self, all: &Hierarchies) -> Vec<Process> {
        let pids = all.members(&self.cgroup).ok().filter(|_| all.holds(&self.cgroup, self.id));
        pids.into_iter().flatten().filter_map(|pid| Process::read(pid.as_raw_pid())).collect()
    }

    pub fn is_populated(&self, all: &Hierarchies) -> bool {
        all.members(&self.cgroup).is_ok_and(|pids| !pids.is_empty())
            && all.holds(&self.cgroup, self.id)
    }
}

impl Node {
    /// The containers that the agent may kill. While control is paused there are none.
    pub(super) fn wards(&self) -> Vec<Ward> {
        let state = self.state();
        let stored = state.containers.iter().map(|(cgroup, managed)| (cgroup, &managed.stored));
        stored
            .filter(|(_, it)| !state.paused && it.spec.conduct.enforcement.mode() != Mode::Strict)
            .filter_map(|(cgroup, it)| {
                Some(Ward { cgroup: cgroup.clone(), id: it.cgroup_id?, spec: it.spec.clone() })
            })
            .collect()
    }
}

/// The memory of `cgroup` that the kernel cannot simply drop.
pub fn pinned(all: &Hierarchies, cgroup: &CgroupPath) -> Option<Bytes> {
    let memory = Control::prospective(all, cgroup, &Resource::Memory)?;
    // Cache that comes or goes between two reads must not pass for pinned memory.
    let before = memory.memory_usage().ok()?;
    let cache = memory.memory_cache().ok()?;
    Some(before.min(memory.memory_usage().ok()?).saturating_sub(cache))
}

/// The memory limit that `cgroup` has in the kernel.
pub fn cap(all: &Hierarchies, cgroup: &CgroupPath) -> Option<Bytes> {
    let limit = Control::prospective(all, cgroup, &Resource::Memory)?.limit();
    limit.ok().and_then(Limit::amount).map(Bytes)
}

/// One look at the host, to judge any number of wards by.
pub struct Survey<'a> {
    all: &'a Hierarchies,
    /// The daemon's cgroup in each hierarchy.
    homes: Vec<CgroupPath>,
    handicap: Option<Obstacle>,
}

impl<'a> Survey<'a> {
    pub fn new(all: &'a Hierarchies) -> Self {
        let myself = Process::read(std::process::id().cast_signed());
        let homes = all.all().iter().filter_map(|it| myself.as_ref()?.cgroup(it)).collect();
        let blind = (!sees_all_processes()).then_some(Obstacle::HiddenProcesses);
        Self { all, homes, handicap: blind.or((!may_police()).then_some(Obstacle::Unprivileged)) }
    }

    pub fn standing(&self, ward: &Ward) -> Standing {
        let no_limit = ward.limit().is_none().then_some(Obstacle::NoLimit);
        let obstacles = match ward.mode() {
            Mode::Strict => Obstacles {
                to_strict: self.memory(ward).err().or(no_limit),
                ..Obstacles::default()
            },
            mode => Obstacles {
                to_strict: None,
                to_elastic: (mode == Mode::Elastic).then(|| self.parent(ward).err()).flatten(),
                to_poll: self.may_act_on(&ward.cgroup).err().or(no_limit),
            },
        };
        Standing::of(ward.mode(), obstacles)
    }

    /// The capped parent that an elastic container bursts into.
    pub fn parent(&self, ward: &Ward) -> Result<CgroupPath, Obstacle> {
        if self.memory(ward)?.version == Version::V1 {
            return Err(Obstacle::V1);
        }
        let above = ward.cgroup.ancestors().skip(1);
        let mut above = above.take_while(|it| it.is_within(self.all.subtree()));
        let parent =
            above.find(|it| cap(self.all, it).is_some()).ok_or(Obstacle::NoCappedParent)?;
        self.may_act_on(&parent).map(|()| parent)
    }

    fn memory(&self, ward: &Ward) -> Result<Control, Obstacle> {
        Control::find(self.all, &ward.cgroup, &Resource::Memory).ok_or(Obstacle::NoController)
    }

    /// The daemon neither kills nor throttles itself.
    fn may_act_on(&self, cgroup: &CgroupPath) -> Result<(), Obstacle> {
        if self.homes.iter().any(|home| home.is_within(cgroup)) {
            return Err(Obstacle::HoldsDaemon(cgroup.clone()));
        }
        self.handicap.clone().map_or(Ok(()), Err)
    }
}
