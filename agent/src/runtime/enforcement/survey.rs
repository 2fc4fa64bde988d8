//! Which enforcement a container's surroundings allow.

use cgwarden_common::model::{CgroupPath, Resource};

use crate::control::{EnforcedContainer, Surveyed};
use crate::kernel::cgroupfs::{Control, Hierarchies, Version};
use crate::kernel::processes::{Process, may_police, sees_all_processes};
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::in_force::{InForce, Obstacle, Obstacles};

/// Leaves out the containers that have gone.
pub fn survey(all: &Hierarchies, containers: Vec<EnforcedContainer>) -> Vec<Surveyed> {
    let surroundings = Surroundings::new(all);
    let surveyed = containers.iter().map(|container| surroundings.survey(container));
    surveyed.filter(|it| all.holds(&it.key.path, it.key.id)).collect()
}

/// One look at the host, to judge any number of containers by.
pub struct Surroundings<'a> {
    all: &'a Hierarchies,
    /// The daemon's cgroup in each hierarchy.
    homes: Vec<CgroupPath>,
    /// What keeps the daemon from killing anything.
    obstacle: Option<Obstacle>,
}

impl<'a> Surroundings<'a> {
    pub fn new(all: &'a Hierarchies) -> Self {
        let myself = Process::read(std::process::id().cast_signed());
        let homes = all.all().iter().filter_map(|it| myself.as_ref()?.cgroup(it)).collect();
        let blind = (!sees_all_processes()).then_some(Obstacle::HiddenProcesses);
        Self { all, homes, obstacle: blind.or((!may_police()).then_some(Obstacle::Unprivileged)) }
    }

    pub fn survey(&self, container: &EnforcedContainer) -> Surveyed {
        let (cgroup, mode) = (&container.key.path, container.mode());
        let no_limit = container.limit().is_none().then_some(Obstacle::NoLimit);
        let parent = (mode == Mode::Elastic).then(|| self.parent(cgroup));
        let obstacles = match mode {
            Mode::Strict => Obstacles {
                to_strict: self.memory(cgroup).err().or(no_limit),
                ..Obstacles::default()
            },
            Mode::Elastic | Mode::Poll => Obstacles {
                to_strict: None,
                to_elastic: parent.clone().and_then(Result::err),
                to_poll: self.may_act_on(cgroup).err().or(no_limit),
            },
        };
        Surveyed {
            key: container.key.clone(),
            in_force: InForce::of(mode, obstacles),
            parent: parent.and_then(Result::ok),
        }
    }

    /// The capped parent that an elastic container bursts into.
    fn parent(&self, cgroup: &CgroupPath) -> Result<CgroupPath, Obstacle> {
        if self.memory(cgroup)?.version == Version::V1 {
            return Err(Obstacle::V1);
        }
        let mut above =
            cgroup.ancestors().skip(1).take_while(|it| it.is_within(self.all.subtree()));
        let parent = above
            .find(|it| super::memory_limit(self.all, it).is_some())
            .ok_or(Obstacle::NoCappedParent)?;
        self.may_act_on(&parent).map(|()| parent)
    }

    fn memory(&self, cgroup: &CgroupPath) -> Result<Control, Obstacle> {
        Control::find(self.all, cgroup, &Resource::Memory).ok_or(Obstacle::NoController)
    }

    /// The daemon neither kills nor brakes itself.
    fn may_act_on(&self, cgroup: &CgroupPath) -> Result<(), Obstacle> {
        if self.homes.iter().any(|home| home.is_within(cgroup)) {
            return Err(Obstacle::HoldsDaemon(cgroup.clone()));
        }
        self.obstacle.clone().map_or(Ok(()), Err)
    }
}
