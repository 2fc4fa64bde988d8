//! The pods of this node as the API server describes them, and what follows from that.

mod first_size;
mod opt_in;
mod resize;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use cgwarden_common::model::{Identity, Nanos, PodNames, Resource, Resources, Role, Size};

pub use self::first_size::FirstSize;
pub use self::opt_in::{ANNOTATION_PREFIX, Annotations, OptIn, PodPolicy};
pub use self::resize::PodRefusal;
use super::vector::Vector;

/// All that is known of the node from the API server.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    /// By the UID in their cgroups' paths, with those that were deleted lately.
    pub by_uid: BTreeMap<String, Arc<Pod>>,
    /// Whether the API server has listed them yet.
    pub is_listed: bool,
    /// When the watch last failed.
    pub failed_at: Option<Instant>,
    pub allocatable: Resources,
    /// How many pods the node may have.
    pub max_pods: Option<u64>,
    /// The annotations of the namespaces that have any. Absent until those have been listed.
    pub namespaces: Option<BTreeMap<String, Annotations>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// In the API. A static pod's cgroup has another.
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    /// Whether its spec has changed since it was made, as it does in a resize.
    pub is_edited: bool,
    pub is_static: bool,
    /// Whether it has ended or been deleted, and so holds nothing.
    pub is_over: bool,
    pub is_ready: bool,
    pub has_vpa: bool,
    /// Whether kube-startup-cpu-boost moves its CPU.
    pub has_cpu_boost: bool,
    /// These two decide which quotas it is charged to.
    pub priority_class: Option<String>,
    pub has_deadline: bool,
    /// What made it, as in `deployment/web`.
    pub workload: Option<String>,
    pub annotations: Annotations,
    /// What its runtime class adds to its requests.
    pub overhead: Resources,
    /// What it states for all its containers together.
    pub shared: Size,
    /// Init containers come first, in their order.
    pub containers: Vec<Container>,
    pub resize_condition: Option<ResizeCondition>,
}

/// Why the kubelet has not finished a resize, with its own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResizeCondition {
    InProgress(String),
    Deferred(String),
    Infeasible(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    pub kind: Kind,
    pub image: String,
    /// The runtime's id for it, while it runs.
    pub running_id: Option<String>,
    /// Those of its latest runs, the newest first.
    pub ids: Vec<String>,
    pub has_restarted: bool,
    /// What its spec asks for.
    pub size: Size,
    /// The extended resources that it requests, which no resize changes.
    pub devices: Resources,
    /// What its status says that it has.
    pub actual: Option<Size>,
    /// The types that cannot change without a restart.
    pub restarts_on: BTreeSet<Resource>,
    /// The longest stall that none of its probes would take for a failure.
    pub tolerance: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Ordinary,
    /// An init container that goes on running.
    Sidecar,
    Init,
    Ephemeral,
}

impl Pods {
    /// How many more pods the node takes, whatever their sizes.
    pub fn free_slots(&self) -> Option<u64> {
        let taken = self.by_uid.values().filter(|it| !it.is_over).count();
        Some(self.max_pods?.saturating_sub(taken as u64))
    }

    /// `identity` with the API's names, if that tells anything new.
    pub fn name(&self, identity: &Identity) -> Option<Identity> {
        let pod = self.by_uid.get(&identity.pod.as_ref()?.uid)?;
        let id = identity.container_id.as_ref();
        let container = id.and_then(|id| pod.containers.iter().find(|it| it.ids.contains(id)));
        let names = PodNames {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            container: container.map(|it| it.name.clone()),
            image: container.map(|it| it.image.clone()),
        };
        let requests = match identity.role {
            Role::Pod if !pod.is_over => Some(pod.requests()),
            Role::Container => container.map(|it| pod.size_of(it).requests.clone()),
            _ => None,
        };
        let requests = requests.filter(|it| !it.is_empty());
        let is_news = identity.names.as_ref().is_none_or(|old| old.container < names.container)
            || requests.is_some() && requests != identity.requests;
        is_news.then(|| {
            let mut named = identity.clone();
            (named.workload, named.requests) = (pod.workload.clone(), requests);
            // A sandbox has no name, so it keeps the end of the one that its path gave it.
            named.name = match identity.name.rsplit_once('/') {
                Some((_, id)) if container.is_none() && identity.container_id.is_some() => {
                    format!("{names}/{id}")
                }
                _ => names.to_string(),
            };
            named.names = Some(names);
            named
        })
    }
}

impl Pod {
    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }

    /// The size that a container has or is getting. It will never get one that is infeasible.
    pub fn size_of<'a>(&self, container: &'a Container) -> &'a Size {
        let is_infeasible = matches!(self.resize_condition, Some(ResizeCondition::Infeasible(_)));
        container.actual.as_ref().filter(|_| is_infeasible).unwrap_or(&container.size)
    }

    /// What the scheduler counts for it. During a resize that is the greater of the two sizes.
    pub fn requests(&self) -> Resources {
        if self.is_over {
            return Resources::default();
        }
        let most = self.most_at_once(|container| {
            let actual = container.actual.as_ref().unwrap_or(&container.size);
            self.size_of(container).requests.join(&actual.requests).join(&container.devices)
        });
        sum(&most.join(&self.shared.requests), &self.overhead)
    }

    /// The memory limit that the kubelet gives to its own cgroup, by its spec.
    pub fn memory_limit(&self) -> Option<u64> {
        let of = Resource::Memory;
        let limit = |size: &Size| size.limits.get(&of)?.amount();
        let of_containers = || {
            let mut counted = self.containers.iter().filter(|it| it.kind != Kind::Ephemeral);
            let limits = |it: &Container| limit(&it.size).map(|it| (of.clone(), it));
            let most = self.most_at_once(|it| limits(it).into_iter().collect());
            counted.all(|it| limits(it).is_some()).then(|| most.amount(&of))
        };
        Some(limit(&self.shared).or_else(of_containers)?.saturating_add(self.overhead.amount(&of)))
    }

    /// The sum over those that run together, or over an init container and the sidecars before it.
    fn most_at_once(&self, amounts: impl Fn(&Container) -> Resources) -> Resources {
        let (mut running, mut starting) = (Resources::default(), Resources::default());
        for container in &self.containers {
            let together = sum(&running, &amounts(container));
            match container.kind {
                Kind::Init => starting = starting.join(&together),
                _ => running = together,
            }
        }
        running.join(&starting)
    }

    /// Whether the kubelet has reported each container to have what the spec says.
    pub fn is_settled(&self) -> bool {
        let has_it = |it: &Container| it.actual.as_ref().is_none_or(|actual| *actual == it.size);
        self.resize_condition.is_none() && self.containers.iter().all(has_it)
    }
}

fn sum(one: &Resources, other: &Resources) -> Resources {
    one.checked_add(other).unwrap_or_else(|| one.join(other))
}
