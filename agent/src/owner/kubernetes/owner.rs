//! Kubernetes as an owner. The agent itself writes nothing in a pod but `memory.reclaim`.

use std::sync::Arc;
use std::time::Instant;

use cgwarden_common::model::{CgroupPath, Limits, Role, Size};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Cluster;
use super::resize::PodChange;
use crate::config::Config;
use crate::control::{Capabilities, Manner};
use crate::identity;
use crate::kernel::cgroupfs::{Control, Hierarchies};
use crate::owner::{Failure, Owner, Shrink, checks};
use crate::policy::Refusal;
use crate::policy::pod::PodRefusal;

pub struct Kubernetes {
    /// Without one, pods are only kept from being resized behind the kubelet's back.
    cluster: Option<Cluster>,
    config: watch::Receiver<Arc<Config>>,
}

#[derive(Serialize, Deserialize)]
pub struct PodChanges {
    /// Absent in the journal of release 0.1.0.
    pod: Option<PodChange>,
}

impl Kubernetes {
    pub fn new(cluster: Option<Cluster>, config: watch::Receiver<Arc<Config>>) -> Self {
        Self { cluster, config }
    }
}

impl Owner for Kubernetes {
    type Changes = PodChanges;

    fn owns(&self, cgroup: &CgroupPath) -> bool {
        let path = cgroup.as_path().as_os_str().as_encoded_bytes();
        path.split(|byte| b"/-.".contains(byte)).any(|word| word == b"kubepods")
    }

    fn capabilities(&self, _: &Hierarchies, _: &CgroupPath) -> Capabilities {
        Capabilities { keeps_size: true, is_slow: true, ..Capabilities::default() }
    }

    fn plan(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
        manner: Manner,
    ) -> Result<(PodChanges, Limits), Failure> {
        if manner.persists {
            return Err(Refusal::CannotPersist.into());
        }
        let cluster = self.cluster.as_ref().ok_or(Refusal::Kubernetes)?;
        if !self.config.borrow().pods.control {
            return Err(PodRefusal::Observing.into());
        }
        let (uid, container) = running_in(cluster, cgroup).ok_or(PodRefusal::Unknown)?;
        let pod = Some(PodChange::plan(cluster, &uid, &container, size)?);
        checks::controls(all, cgroup, size, Control::find)?;
        // The pod's spec says what it has, and the files only follow.
        Ok((PodChanges { pod }, Limits::default()))
    }

    fn apply(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        changes: &PodChanges,
        _: Option<&Shrink>,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let (cluster, change) =
            self.cluster.as_ref().zip(changes.pod.as_ref()).ok_or(Refusal::Kubernetes)?;
        let controls = checks::controls(all, cgroup, &change.changed(), Control::prospective)?;
        Ok(change.apply(cluster, &controls, deadline)?)
    }

    /// A request that fails has already been taken back, as far as that is safe.
    fn undo(&self, _: &PodChanges) -> Result<(), Failure> {
        Ok(())
    }

    /// Whatever the pod's spec says by now stands.
    fn is_complete(&self, _: &PodChanges) -> bool {
        true
    }
}

/// The UID of the pod and the name of the container that runs in `cgroup`.
fn running_in(cluster: &Cluster, cgroup: &CgroupPath) -> Option<(String, String)> {
    let identity = identity::of(cgroup).filter(|it| it.role == Role::Container)?;
    let (uid, id, pods) = (identity.pod?.uid, identity.container_id?, cluster.latest());
    let container =
        pods.by_uid.get(&uid)?.containers.iter().find(|it| it.running_id.as_ref() == Some(&id))?;
    Some((uid, container.name.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_whether_it_is_the_kubelet_s() {
        let kubernetes = Kubernetes::new(None, watch::channel(Arc::default()).1);
        for (path, is_owned) in [
            ("/kubepods/burstable/pod1/abc", true),
            ("/kubepods.slice/kubepods-pod1.slice/crio-abc.scope", true),
            ("/kubelet.slice/kubelet-kubepods.slice", true),
            ("/system.slice/kubelet.service", false),
        ] {
            assert_eq!(kubernetes.owns(&path.parse().unwrap()), is_owned, "{path}");
        }
    }
}
