//! Making a container for the command of `run`.

use cgwarden_common::model::{CgroupPath, Size};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use super::{Decision, ManageError, Manager, Name, Session};
use crate::kernel::cgroupfs::Controller;
use crate::owner::{Failure, check_ancestors};
use crate::policy::Refusal;
use crate::store::{Container, Origin};

const CAUSE: &str = "asked by `run`";

/// A request for a new, empty container. The caller starts its command in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub name: Name,
    pub size: Size,
    /// The caller's process id. The name is taken for as long as that process lives.
    pub launcher: u32,
    #[serde(default)]
    pub dry_run: bool,
}

impl Manager {
    pub async fn launch(&self, request: Launch) -> Result<Decision, ManageError> {
        self.in_session(request.dry_run, move |session| session.launch(&request)).await
    }
}

impl Session<'_> {
    fn launch(&self, request: &Launch) -> Result<Decision, ManageError> {
        let cgroup = request.name.cgroup(self.hierarchies);
        let mut decision = Decision::granted(&cgroup, &request.size, self.dry_run);
        let verdict = match self.admit(&cgroup, &request.size)? {
            Ok(()) if !self.dry_run => self.make(request, &mut decision)?,
            verdict => verdict,
        };
        if let Err(refusal) = &verdict {
            decision = decision.refused(refusal);
        }
        if verdict.is_err() || self.dry_run {
            self.store.record(decision.event(CAUSE))?;
        }
        Ok(decision)
    }

    /// The checks that need no cgroup.
    fn admit(&self, cgroup: &CgroupPath, size: &Size) -> Result<Result<(), Refusal>, ManageError> {
        if let Err(refusal) = self.permit(cgroup, size) {
            return Ok(Err(refusal));
        }
        if self.hierarchies.contains(cgroup) && !self.is_abandoned(cgroup)? {
            return Ok(Err(Refusal::NameTaken));
        }
        match check_ancestors(self.hierarchies, cgroup, size) {
            Ok(()) => Ok(Ok(())),
            Err(Failure::Refused(refusal)) => Ok(Err(refusal)),
            Err(failure) => Err(ManageError::Write(failure)),
        }
    }

    fn make(
        &self,
        request: &Launch,
        decision: &mut Decision,
    ) -> Result<Result<(), Refusal>, ManageError> {
        let cgroup = decision.cgroup.clone();
        self.hierarchies.remove(&cgroup)?;
        self.prune()?;
        let mut make = || {
            let needed: Vec<_> = request.size.types().iter().filter_map(Controller::of).collect();
            self.hierarchies.create(&cgroup, &needed)?;
            let target = Container {
                cgroup: cgroup.clone(),
                cgroup_id: self.hierarchies.require(&cgroup)?,
                origin: Origin::Run,
                launcher: Some(request.launcher),
                size: request.size.clone(),
            };
            self.give(&target, &request.size, decision, CAUSE)
        };
        let made = make();
        if !matches!(made, Ok(Ok(()))) {
            self.hierarchies.remove(&cgroup)?;
        }
        made
    }

    /// The process that made `cgroup` through `run`, if one did.
    pub(super) fn launcher(&self, cgroup: &CgroupPath) -> Result<Option<u32>, ManageError> {
        let Ok(id) = self.hierarchies.require(cgroup) else { return Ok(None) };
        Ok(self.store.container(cgroup, id)?.and_then(|known| known.launcher))
    }

    /// Whether `cgroup` is empty, and was left by a `run` that was killed.
    fn is_abandoned(&self, cgroup: &CgroupPath) -> Result<bool, ManageError> {
        let launcher = self.launcher(cgroup)?.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
        Ok(launcher.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
            && self.hierarchies.members(cgroup)?.is_empty())
    }
}
