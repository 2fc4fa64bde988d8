//! Resizing a container on request.

use cgwarden_common::model::Size;
use serde::{Deserialize, Serialize};

use super::{Decision, ManageError, Manager, Session, Target};
use crate::store::{Container, Origin};

const CAUSE: &str = "asked by `resize`";

/// A request to change a container's size.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    pub container: Target,
    /// What is to change. The rest stays.
    pub size: Size,
    #[serde(default)]
    pub dry_run: bool,
}

impl Manager {
    pub async fn resize(&self, request: Resize) -> Result<Decision, ManageError> {
        self.in_session(request.dry_run, move |session| session.resize(request)).await
    }
}

impl Session<'_> {
    fn resize(&self, request: Resize) -> Result<Decision, ManageError> {
        let cgroup = match request.container {
            Target::Path(cgroup) => cgroup,
            Target::Name(name) => Some(name.cgroup(self.hierarchies))
                .filter(|cgroup| self.hierarchies.contains(cgroup))
                .ok_or(ManageError::UnknownName(name))?,
        };
        let cgroup_id = self.hierarchies.require(&cgroup)?;
        let known = self.store.container(&cgroup, cgroup_id)?;
        let (launcher, old) = known.map(|known| (known.launcher, known.size)).unwrap_or_default();
        let size = old.with(&request.size);
        let mut decision = Decision::granted(&cgroup, &size, self.dry_run);
        decision.from = Some(old.resolved());

        let target = Container { cgroup, cgroup_id, origin: Origin::Resize, launcher, size };
        if let Err(refusal) = self.give(&target, &request.size, &mut decision, CAUSE)? {
            decision = decision.refused(&refusal);
            self.store.record(decision.event(CAUSE))?;
        }
        Ok(decision)
    }
}
