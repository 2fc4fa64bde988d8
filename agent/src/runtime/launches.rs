//! Clearing away the containers of `run`s that were killed.

use std::collections::BTreeSet;
use std::time::Duration;

use cgwarden_common::model::CgroupPath;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use tokio::task::spawn_blocking;

use super::{AgentError, ControlHandle};
use crate::control::{CgroupKey, Controller, Input};
use crate::kernel::cgroupfs::Hierarchies;

/// How often the containers of `run` are looked over.
const PATROL_INTERVAL: Duration = Duration::from_secs(5);

pub fn has_ended(pid: u32) -> bool {
    let pid = pid.try_into().ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

fn is_empty(all: &Hierarchies, cgroup: &CgroupPath) -> bool {
    all.members(cgroup).is_ok_and(|members| members.is_empty())
}

/// Says whether the cgroup was removed. This blocks.
pub fn remove_if_empty(all: &Hierarchies, cgroup: &CgroupPath) -> bool {
    is_empty(all, cgroup) && all.remove(cgroup).is_ok()
}

impl ControlHandle {
    /// Frees a name whose cgroup has gone, or is empty and has lost its `run`.
    pub(super) async fn clear_if_abandoned(
        &self,
        cgroup: CgroupKey,
        launcher: Option<u32>,
    ) -> Result<(), AgentError> {
        let control = self.clone();
        let clear = move || {
            let all = &control.setup().hierarchies;
            if !all.holds(&cgroup.path, cgroup.id)
                || launcher.is_some_and(has_ended) && remove_if_empty(all, &cgroup.path)
            {
                control.send(Input::Gone(cgroup));
            }
        };
        Ok(spawn_blocking(clear).await?)
    }

    /// Goes on for good. A container is cleared away when it has been found abandoned twice, since a
    /// launcher in another pid namespace always looks dead.
    pub async fn patrol(self) {
        let mut suspects = BTreeSet::new();
        loop {
            tokio::time::sleep(PATROL_INTERVAL).await;
            let launched = self.peek(Controller::launched).await.unwrap_or_default();
            let earlier = std::mem::take(&mut suspects);
            for (cgroup, launcher) in
                launched.into_iter().filter(|(_, launcher)| has_ended(*launcher))
            {
                if earlier.contains(&cgroup) {
                    _ = self.clear_if_abandoned(cgroup, Some(launcher)).await;
                } else if is_empty(&self.setup().hierarchies, &cgroup.path) {
                    suspects.insert(cgroup);
                }
            }
        }
    }
}
