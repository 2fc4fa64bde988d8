//! Which mode is really in force, when the one that was asked for cannot be.

use cgwarden_common::model::CgroupPath;

use super::Mode;

/// What keeps a mode from working.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it has no memory controller. Enable that, or use `poll`")]
    NoController,
    #[error("it has no memory limit")]
    NoLimit,
    #[error("cgroup v1 has no memory.high")]
    V1,
    #[error("no cgroup above it has a memory limit. Give its parent one")]
    NoCappedParent,
    #[error("the daemon runs inside {0}. Move the daemon out")]
    HoldsDaemon(CgroupPath),
    #[error("the daemon cannot see its processes. Run it in the host's pid namespace")]
    HiddenProcesses,
    #[error("the daemon may not weigh and kill processes. Give it CAP_SYS_PTRACE and CAP_KILL")]
    Unprivileged,
    #[error("no daemon runs")]
    NoDaemon,
    #[error("the daemon only makes a dry run")]
    DryRun,
    #[error("control is paused")]
    Paused,
}

/// What stands in the way of each mode, for one container.
#[derive(Debug, Default)]
pub struct Obstacles {
    pub to_strict: Option<Obstacle>,
    pub to_elastic: Option<Obstacle>,
    pub to_poll: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InForce {
    /// Absent when nothing holds the container to a memory limit.
    pub mode: Option<Mode>,
    /// Why that is not the mode that was asked for.
    pub obstacle: Option<Obstacle>,
}

impl InForce {
    /// `elastic` falls back to `poll`, which holds the limit and needs no write. `strict` does not,
    /// since nobody has allowed the agent to kill there.
    pub fn of(asked: Mode, Obstacles { to_strict, to_elastic, to_poll }: Obstacles) -> Self {
        let (obstacle, fallback) = match asked {
            Mode::Strict => (to_strict, None),
            Mode::Elastic => (to_elastic, to_poll.is_none().then_some(Mode::Poll)),
            Mode::Poll => (to_poll, None),
        };
        Self { mode: if obstacle.is_none() { Some(asked) } else { fallback }, obstacle }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_elastic_has_a_fallback() {
        let in_force = |asked, to_poll| {
            let (to_strict, to_elastic) = (Some(Obstacle::NoController), Some(Obstacle::V1));
            InForce::of(asked, Obstacles { to_strict, to_elastic, to_poll }).mode
        };
        assert_eq!(in_force(Mode::Strict, None), None);
        assert_eq!(in_force(Mode::Poll, None), Some(Mode::Poll));
        assert_eq!(in_force(Mode::Elastic, None), Some(Mode::Poll));
        assert_eq!(in_force(Mode::Elastic, Some(Obstacle::NoLimit)), None);
    }
}
