//! The node's pods in the ledger, and in the way of a resize.
//!
//! Every running container of a pod has a line in the ledger, whether or not it is managed. The API
//! server has the last word on its size, which the stored one only mirrors.

mod annotations;

use std::collections::BTreeMap;
use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Resources, Role, Size, Snapshot};

pub use self::annotations::Annotations;
use super::Node;
use super::state::State;
use crate::owner::kubernetes::PodChange;
use crate::owner::{Failure, Plan};
use crate::policy::pod::{Container, Pod, PodRefusal, Pods};
use crate::policy::queue::QueueName;
use crate::policy::vector::Vector;
use crate::policy::{Refusal, Spec};
use crate::store::Event;

/// The pods as the ledger has them.
#[derive(Default, PartialEq)]
pub struct Tenancy {
    pub tenants: BTreeMap<CgroupPath, Tenant>,
    /// What pods hold besides their running containers, under paths that no cgroup has.
    remainders: BTreeMap<CgroupPath, (QueueName, Resources)>,
}

/// A running container of a pod.
#[derive(Clone, PartialEq)]
pub struct Tenant {
    pub cgroup_id: u64,
    /// The pod's key among the [`Pods`].
    uid: String,
    pod: Arc<Pod>,
    container: Container,
    pub spec: Spec,
}

impl Tenancy {
    pub fn find(&self, name: &str) -> Option<CgroupPath> {
        self.tenants.iter().find(|(_, it)| it.name() == name).map(|(cgroup, _)| cgroup.clone())
    }
}

impl Tenant {
    /// As in `namespace/pod/container`.
    fn name(&self) -> String {
        format!("{}/{}/{}", self.pod.namespace, self.pod.name, self.container.name)
    }
}

impl Node {
    /// Brings the ledger up to date with the pods.
    pub(super) fn house_pods(self: &Arc<Self>, snapshot: &Snapshot, has_allocatable: bool) {
        let Some(cluster) = &self.setup.cluster else { return };
        let mut state = self.state();
        // Read under the lock, so that it is no older than any resize that has been confirmed.
        let pods = cluster.latest();
        let new = state.tenancy_of(&pods, snapshot);
        let is_mirrored = |(cgroup, tenant): (&CgroupPath, &Tenant)| {
            state.containers.get(cgroup).is_none_or(|it| it.stored.spec.size == tenant.spec.size)
        };
        let is_first = !state.knows_pods && pods.is_listed && has_allocatable;
        if !is_first && new == state.tenancy && new.tenants.iter().all(is_mirrored) {
            return;
        }
        let old = std::mem::replace(&mut state.tenancy, new);

        let left = old.tenants.keys().chain(old.remainders.keys());
        for key in left {
            let Tenancy { tenants, remainders, .. } = &state.tenancy;
            if !tenants.contains_key(key)
                && !remainders.contains_key(key)
                && !state.containers.contains_key(key)
            {
                state.ledger.remove(key);
            }
        }
        for (key, (queue, held)) in state.tenancy.remainders.clone() {
            state.hold(&key, &queue, &held);
        }
        for cgroup in Vec::from_iter(state.tenancy.tenants.keys().cloned()) {
            state.mirror(&cgroup);
        }
        if is_first {
            state.knows_pods = true;
            self.commit_soon(state.requeue_pods());
        }
        self.dispatch_in(&mut state);
        self.changes.send_replace(());
    }

    /// Plans to resize a container of a pod. This blocks.
    pub(super) fn plan_for_pod(&self, cgroup: &CgroupPath, size: &Size) -> Result<Plan, Failure> {
        let cluster = self.setup.cluster.as_ref().ok_or(Refusal::Kubernetes)?;
        let change = {
            let state = self.state();
            let tenant = state.tenancy.tenants.get(cgroup).ok_or(PodRefusal::Unknown);
            let tenant = state.config.pods.control.then_some(tenant).ok_or(PodRefusal::Observing);
            tenant
                .flatten()
                .and_then(|it| PodChange::plan(cluster, &it.uid, &it.container.name, size))
        };
        Plan::for_pod(self.hierarchies(), cgroup, size, change?)
    }
}

impl State {
    fn tenancy_of(&self, pods: &Pods, snapshot: &Snapshot) -> Tenancy {
        let queue_of = |pod| self.config.pods.queue_of(pod, &self.config.queues);
        let tenants = snapshot.cgroups.iter().filter_map(|sample| {
            let identity = sample.identity.as_ref().filter(|it| it.role == Role::Container)?;
            let (uid, id) = (&identity.pod.as_ref()?.uid, identity.container_id.as_ref()?);
            let pod = pods.by_uid.get(uid).filter(|pod| !pod.is_over)?;
            let container = pod.containers.iter().find(|it| it.running_id.as_ref() == Some(id))?;
            let size = pod.size_of(container).clone();
            let tenant = Tenant {
                cgroup_id: sample.cgroup_id,
                uid: uid.clone(),
                pod: Arc::clone(pod),
                container: container.clone(),
                spec: Spec { size, queue: queue_of(pod), ..Spec::default() },
            };
            Some((sample.cgroup.clone(), tenant))
        });
        let tenants: BTreeMap<_, _> = tenants.collect();
        let mut by_pod: BTreeMap<&str, Vec<&Tenant>> = BTreeMap::new();
        tenants.values().for_each(|it| by_pod.entry(&it.uid).or_default().push(it));
        let remainders = pods.by_uid.iter().filter_map(|(uid, pod)| {
            let own = by_pod.get(uid.as_str()).into_iter().flatten();
            let rest = own.fold(pod.requests(), |rest, it| rest.excess_over(&it.spec.promised()));
            // No cgroup's name has a newline.
            let key = CgroupPath::root().child(format!("\n{}", pod.uid));
            (!rest.fits_in(&Resources::default())).then(|| (key, (queue_of(pod), rest)))
        });
        let remainders = remainders.collect();
        Tenancy { tenants, remainders }
    }

    /// Puts back in line the requests of pods that were pending when the last daemon ended.
    /// Returns the news of those that are dropped.
    fn requeue_pods(&mut self) -> Vec<Event> {
        let cgroups = Vec::from_iter(self.tenancy.tenants.keys().cloned());
        let requeue = |cgroup| {
            let request = self.containers.get(cgroup)?.waiting.as_ref()?.request.clone();
            let asked = self.ledger.ask(cgroup, &request.target.queue, self.ask(cgroup, &request));
            Some(self.withdraw(cgroup, &asked.err()?.into())?.event(&request.cause))
        };
        cgroups.iter().filter_map(requeue).collect()
    }

    /// Charges a pod's container, if `cgroup` is one, what the API server says that it has.
    pub(super) fn mirror(&mut self, cgroup: &CgroupPath) {
        let Some(Spec { size, queue, .. }) =
            self.tenancy.tenants.get(cgroup).map(|it| it.spec.clone())
        else {
            return;
        };
        match self.containers.get_mut(cgroup) {
            Some(managed) if managed.is_changing() => {}
            Some(managed) => {
                (managed.stored.spec.size, managed.stored.spec.queue) = (size, queue);
                self.recharge(cgroup);
            }
            None => self.hold(cgroup, &queue, &size.resolved().requests),
        }
    }
}
