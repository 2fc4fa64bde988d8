//! The node's pods in the ledger.
//!
//! Every running container of a pod is charged, whether or not it is managed. The API server has the
//! last word on its size, which the stored one only mirrors. While it is open, that word is its opening.

mod annotations;
mod starts;

use std::collections::BTreeMap;
use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Limit, Nanos, Resource, Resources, Role, Size, Snapshot};

use self::annotations::Annotations;
use self::starts::Starts;
use super::Controller;
use crate::policy::pod::{Container, Pod, Pods};
use crate::policy::queue::QueueName;
use crate::policy::vector::Vector;
use crate::policy::{Opening, Spec};

/// A pod without a readiness probe is ready at once, so its start is taken to last this long.
const STARTUP: Nanos = Nanos(60_000_000_000);

#[derive(Default)]
pub struct NodePods {
    latest: Arc<Pods>,
    running: BTreeMap<CgroupPath, PodContainer>,
    /// What each pod holds besides its running containers, by UID.
    remainders: BTreeMap<String, (QueueName, Resources)>,
    /// Whether the ledger has the node's allocatable and all its pods.
    are_known: bool,
    annotations: Annotations,
    pub starts: Starts,
    /// The size that each managed container had in the API when that was last looked at.
    mirrored: BTreeMap<CgroupPath, Size>,
}

/// A running container of a pod.
#[derive(Clone, PartialEq)]
struct PodContainer {
    cgroup_id: u64,
    /// The pod's key among the [`Pods`].
    uid: String,
    pod: Arc<Pod>,
    container: Container,
    spec: Spec,
    /// When it was first seen to run, unless it already did as the daemon started.
    since: Option<Nanos>,
}

impl NodePods {
    pub fn are_known(&self) -> bool {
        self.are_known
    }

    pub fn allocatable(&self) -> &Resources {
        &self.latest.allocatable
    }

    /// What the API server says that a pod's container has.
    pub fn spec_of(&self, cgroup: &CgroupPath) -> Option<&Spec> {
        self.running.get(cgroup).map(|it| &it.spec)
    }

    pub fn specs(&self) -> impl Iterator<Item = (&CgroupPath, &Spec)> {
        self.running.iter().map(|(cgroup, it)| (cgroup, &it.spec))
    }

    pub fn pod_of(&self, cgroup: &CgroupPath) -> Option<&Pod> {
        self.running.get(cgroup).map(|it| &*it.pod)
    }

    pub fn is_starting(&self, cgroup: &CgroupPath, now: Nanos) -> bool {
        let is_young = |it: &PodContainer| it.since.is_some_and(|since| now < since + STARTUP);
        self.running.get(cgroup).is_some_and(|it| !it.pod.is_ready || is_young(it))
    }

    /// A size in the API that lacks what has just been `written` is no news: another is on its way.
    pub fn note_resize(&mut self, cgroup: &CgroupPath, written: &Size) {
        let shown = self.spec_of(cgroup).map(|it| &it.size);
        if let Some(outdated) = shown.filter(|it| it.with(written) != **it) {
            self.mirrored.insert(cgroup.clone(), outdated.clone());
        }
    }

    /// The cgroup of `namespace/pod/container`.
    pub fn find(&self, name: &str) -> Option<CgroupPath> {
        let name_of = |it: &PodContainer| {
            format!("{}/{}/{}", it.pod.namespace, it.pod.name, it.container.name)
        };
        self.running.iter().find(|(_, it)| name_of(it) == name).map(|(cgroup, _)| cgroup.clone())
    }
}

impl Controller {
    pub(super) fn set_pods(&mut self, pods: Arc<Pods>) {
        if std::mem::replace(&mut self.pods.latest, pods).allocatable != *self.pods.allocatable() {
            self.resize_ledger();
        }
    }

    pub(super) fn sync_pods(&mut self, snapshot: &Snapshot) {
        let pods = Arc::clone(&self.pods.latest);
        if pods.by_uid.is_empty() && self.pods.running.is_empty() && !pods.is_listed {
            return;
        }
        let running = self.running_containers(&pods, snapshot);
        let old = std::mem::replace(&mut self.pods.running, running);
        for cgroup in old.keys().chain(self.pods.running.keys()) {
            if old.get(cgroup).map(|it| &it.spec) != self.pods.spec_of(cgroup) {
                self.touched.insert(cgroup.clone());
            }
        }
        self.pods.mirrored.retain(|cgroup, _| self.containers.contains_key(cgroup));
        let remainders = self.remainders(&pods);
        if remainders != self.pods.remainders {
            for uid in std::mem::replace(&mut self.pods.remainders, remainders).keys() {
                self.ledger.set_pod_remainder(uid, None);
            }
            self.sync_pod_charges();
        }
        if !self.pods.are_known && pods.is_listed && !pods.allocatable.is_empty() {
            self.pods.are_known = true;
            self.restore_queues();
        }
    }

    pub(super) fn sync_pod_charges(&mut self) {
        for (uid, (queue, held)) in &self.pods.remainders {
            self.ledger.set_pod_remainder(uid, Some((queue, held)));
        }
        self.touched.extend(self.pods.running.keys().cloned());
        self.is_schedule_due = true;
    }

    fn running_containers(
        &self,
        pods: &Pods,
        snapshot: &Snapshot,
    ) -> BTreeMap<CgroupPath, PodContainer> {
        let running = snapshot.cgroups.iter().filter_map(|sample| {
            let identity = sample.identity.as_ref().filter(|it| it.role == Role::Container)?;
            let (uid, id) = (&identity.pod.as_ref()?.uid, identity.container_id.as_ref()?);
            let pod = pods.by_uid.get(uid).filter(|pod| !pod.is_over)?;
            let container = pod.containers.iter().find(|it| it.running_id.as_ref() == Some(id))?;
            let (size, queue) = (pod.size_of(container).clone(), self.queue_of(pod));
            let running = PodContainer {
                cgroup_id: sample.cgroup_id,
                uid: uid.clone(),
                pod: Arc::clone(pod),
                container: container.clone(),
                spec: Spec { size, queue, ..Spec::default() },
                since: (self.pods.running.get(&sample.cgroup))
                    .map_or(self.pods.are_known.then_some(self.now), |it| it.since),
            };
            Some((sample.cgroup.clone(), running))
        });
        running.collect()
    }

    fn remainders(&self, pods: &Pods) -> BTreeMap<String, (QueueName, Resources)> {
        let mut rests: BTreeMap<_, _> =
            pods.by_uid.iter().map(|(uid, pod)| (uid, (pod, pod.requests()))).collect();
        for running in self.pods.running.values() {
            if let Some((_, rest)) = rests.get_mut(&running.uid) {
                *rest = rest.excess_over(&running.spec.promised());
            }
        }
        let held = rests.into_iter().filter(|(_, (_, rest))| !rest.fits_in(&Resources::default()));
        held.map(|(uid, (pod, rest))| (uid.clone(), (self.queue_of(pod), rest))).collect()
    }

    fn queue_of(&self, pod: &Pod) -> QueueName {
        self.config.pods.queue_of(pod, &self.config.queues)
    }

    /// Gives a managed container of a pod the size that the API server says it has. Only news counts,
    /// since word of the agent's own resize may come after its end.
    pub(super) fn mirror_pod(&mut self, cgroup: &CgroupPath) -> Option<()> {
        let Spec { size, queue, .. } = self.pods.spec_of(cgroup)?.clone();
        let container = self.containers.get(cgroup).filter(|it| it.operation().is_none())?;
        let last = self.pods.mirrored.insert(cgroup.clone(), size.clone());
        let (old, of) = (container.spec(), Resource::Memory);
        let (mut new, mut chosen) = (Spec { queue, ..old.clone() }, Resources::default());
        if last.as_ref() != Some(&size) {
            let (unconfirmed, request) = (self.unconfirmed(cgroup), size.requests.amount(&of));
            let openings = [old.opening, unconfirmed.and_then(|it| it.opening)];
            let is_shown = |it: &Opening| size.limits.get(&of) == Some(Limit::At(it.limit));
            new.opening =
                openings.into_iter().flatten().find(is_shown).map(|it| Opening { request, ..it });
            let kept = new
                .opening
                .and(old.size.limits.get(&of))
                .map(|it| (of, it.max(Limit::At(request))));
            new.size = Size { limits: size.limits.iter().chain(kept).collect(), ..size.clone() };

            // Before the first look, a limit within the ceiling may be a rescue's that was cut short.
            let ceiling = |of| old.policy.autoscale.as_ref()?.max.get(&of).map(Limit::At);
            let is_chosen = |(of, limit): &(Resource, Limit<u64>)| {
                let ours = [Some(old), unconfirmed]
                    .into_iter()
                    .flatten()
                    .filter_map(|it| it.kernel_limit(of));
                Some(*limit) > ours.max() && (last.is_some() || Some(*limit) > ceiling(of.clone()))
            };
            chosen = size
                .limits
                .iter()
                .filter(is_chosen)
                .filter_map(|(of, it)| Some((of, it.amount()?)))
                .collect();
        }
        let container = self.containers.get_mut(cgroup)?;
        if new != *container.spec() {
            container.amend(|it| *it = new);
        }
        // It would have a limit that someone else has raised without the agent too.
        container.set_own(&chosen);
        self.pods.raise_floors(cgroup, &chosen)
    }
}
