//! Kubernetes as an owner. The agent itself writes nothing in a pod but its brakes and `memory.reclaim`.

use std::sync::Arc;
use std::time::Instant;

use cgwarden_common::model::{CgroupPath, Limit, Limits, Qos, Resource, Role, Size};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Cluster;
use super::resize::{Files, PodChange};
use crate::config::Config;
use crate::control::{Capabilities, Manner, Terms};
use crate::identity;
use crate::kernel::cgroupfs::{Control, Hierarchies};
use crate::owner::{Failure, Owner, Shrink, checks};
use crate::policy::Refusal;
use crate::policy::pod::{Container, Pod, PodRefusal};

pub struct Kubernetes {
    /// Without one, pods are only kept from being resized behind the kubelet's back.
    cluster: Option<Cluster>,
    has_brakes: bool,
    config: watch::Receiver<Arc<Config>>,
}

#[derive(Serialize, Deserialize)]
pub struct PodChanges {
    /// Absent in the journal of release 0.1.0.
    pod: Option<PodChange>,
    #[serde(default, rename = "stops_pod")]
    is_stop: bool,
}

impl Kubernetes {
    pub fn new(
        cluster: Option<Cluster>,
        has_brakes: bool,
        config: watch::Receiver<Arc<Config>>,
    ) -> Self {
        Self { cluster, has_brakes, config }
    }
}

impl Owner for Kubernetes {
    type Changes = PodChanges;

    fn owns(&self, cgroup: &CgroupPath) -> bool {
        let path = cgroup.as_path().as_os_str().as_encoded_bytes();
        path.split(|byte| b"/-.".contains(byte)).any(|word| word == b"kubepods")
    }

    fn capabilities(&self, _: &Hierarchies, cgroup: &CgroupPath) -> Capabilities {
        let pod = identity::of(cgroup).and_then(|it| it.pod);
        Capabilities {
            brake: self.has_brakes,
            keeps_size: true,
            is_slow: true,
            ties_request: pod.is_none_or(|it| it.qos == Qos::Guaranteed),
            ..Capabilities::default()
        }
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
        let (uid, pod, container) = running_in(cluster, cgroup).ok_or(PodRefusal::Unknown)?;
        self.config.borrow().pods.check_namespace(&pod)?;
        let change = PodChange::plan(&uid, &pod, container, size)?;
        checks::controls(all, cgroup, size, Control::find)?;
        if manner.is_jump {
            cluster.block_on(cluster.check_quotas(&pod, &change)).transpose()?;
        }
        // More memory prevents a kill, which matters more than misleading an HPA.
        for of in
            change.changed_requests().filter(|_| manner.is_autoscaled && !change.grows_memory())
        {
            cluster.block_on(cluster.check_no_hpa(&pod, of)).transpose()?;
        }
        // The pod's spec says what it has, and the files only follow.
        Ok((PodChanges { pod: Some(change), is_stop: manner.is_stop }, Limits::default()))
    }

    fn terms(&self, changes: &PodChanges) -> Terms {
        Terms { tolerance: changes.pod.as_ref().and_then(|it| it.tolerance), high: None }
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
        let memory = |cgroup: &CgroupPath| Control::find(all, cgroup, &Resource::Memory);
        let pod_memory = || memory(&cgroup.parent()?);
        // The pod's cgroup holds what earlier runs have left, and the kubelet reclaims none of it.
        if let Some((pod, limit)) = pod_memory().zip(change.pod_limit(cluster, u64::max))
            && !changes.is_stop
            && let Some(shrink) = Shrink::plan(pod, Limit::At(limit))?
            // No journal would know of a `memory.high` there.
            && shrink.throttle.is_none()
        {
            shrink.make_room(deadline)?;
        }
        let changed = checks::controls(all, cgroup, &change.changed(), Control::prospective)?;
        let files = Files { changed, memory: memory(cgroup), pod_memory: pod_memory() };
        Ok(change.apply(cluster, &files, deadline)?)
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

/// The container that runs in `cgroup`, with its pod and the UID of that.
fn running_in(cluster: &Cluster, cgroup: &CgroupPath) -> Option<(String, Arc<Pod>, Container)> {
    let identity = identity::of(cgroup).filter(|it| it.role == Role::Container)?;
    let (uid, id) = (identity.pod?.uid, identity.container_id?);
    let pod = cluster.latest().by_uid.get(&uid).filter(|it| !it.is_over)?.clone();
    let container = pod.containers.iter().find(|it| it.running_id.as_ref() == Some(&id))?.clone();
    Some((uid, pod, container))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_whether_it_is_the_kubelet_s() {
        let kubernetes = Kubernetes::new(None, false, watch::channel(Arc::default()).1);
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
