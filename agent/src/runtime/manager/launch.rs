//! Making a container for the command of `run`.

use cgwarden_common::model::CgroupPath;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::submission::{Patience, Submission};
use super::{Autoscale, Decision, ManageError, Manager, Name, Role, SizeRequest};
use crate::kernel::cgroupfs::Hierarchies;
use crate::policy::AutoPolicy;
use crate::policy::autoscale::Scaling;
use crate::store::{Container, Origin};

/// A request for a new, empty container. The caller starts its command in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub name: Name,
    #[serde(flatten)]
    pub wish: SizeRequest,
    #[serde(default)]
    pub autoscale: Option<Autoscale>,
    /// The caller's process id. The name is taken for as long as that process lives.
    pub launcher: u32,
    /// Wait in the queue when there is no room. The place is kept while the connection lasts.
    #[serde(default)]
    pub wait: bool,
    #[serde(default)]
    pub dry_run: bool,
}

impl Manager {
    pub async fn launch(&self, request: Launch) -> Result<Decision, ManageError> {
        let node = self.node().await?;
        let cgroup = request.name.cgroup(node.hierarchies());
        let earlier = node
            .state()
            .containers
            .get(&cgroup)
            .filter(|it| it.stored.cgroup_id.is_some())
            .map(|it| it.stored.clone());
        let is_real = !request.dry_run && self.setup.role != Role::DryRunDaemon;
        if let Some(earlier) = earlier.filter(|_| is_real) {
            let (setup, path) = (self.setup.clone(), cgroup.clone());
            spawn_blocking(move || clear_if_abandoned(&setup.hierarchies, &path, &earlier)).await?;
            node.forget_if_gone(&cgroup).await;
        }

        let priority = request.wish.priority;
        let mut change = request.wish.change(&node.state())?;
        change.base.get_or_insert_with(|| node.state().config.catalog.default_profile());
        if let Some(Autoscale { min, max, window_ns }) = request.autoscale {
            let scaling = Scaling::new(
                &change.named(),
                &min,
                max,
                window_ns.map_or(Scaling::USUAL_WINDOW, Into::into),
            )?;
            change.conduct = Some(AutoPolicy { autoscale: Some(scaling), ..AutoPolicy::default() });
        }
        let submission = Submission {
            launcher: Some(request.launcher),
            priority,
            patience: if request.wait { Patience::Attend } else { Patience::Refuse },
            dry_run: request.dry_run,
            ..Submission::new(cgroup, change.into(), Origin::Run, "asked by `run`")
        };
        node.submit(submission).await
    }
}

/// Whether a container is empty, and was left by a `run` that was killed or never got it.
pub(super) fn is_abandoned(
    hierarchies: &Hierarchies,
    cgroup: &CgroupPath,
    container: &Container,
) -> bool {
    let Some(launcher) = container.launcher.and_then(|pid| Pid::from_raw(pid.try_into().ok()?))
    else {
        return false;
    };
    let is_unwanted = container.cgroup_id.is_none_or(|id| {
        hierarchies.holds(cgroup, id) && test_kill_process(launcher) == Err(Errno::SRCH)
    });
    is_unwanted && hierarchies.members(cgroup).is_ok_and(|members| members.is_empty())
}

/// Removes the cgroup of an abandoned container, and says whether it did. This blocks.
pub(super) fn clear_if_abandoned(
    hierarchies: &Hierarchies,
    cgroup: &CgroupPath,
    container: &Container,
) -> bool {
    is_abandoned(hierarchies, cgroup, container) && hierarchies.remove(cgroup).is_ok()
}
