//! The pods of this node as the API server describes them, and what follows from that.

mod opt_in;
mod resize;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use cgwarden_common::model::{Identity, PodNames, Resource, Resources, Size};

pub use self::opt_in::{ANNOTATION_PREFIX, PodPolicy};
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
    pub has_vpa: bool,
    /// Ours, without their prefix.
    pub annotations: BTreeMap<String, String>,
    /// What its runtime class adds to its requests.
    pub overhead: Resources,
    /// The requests that it states for all its containers together.
    pub shared_requests: Resources,
    /// Init containers come first, in their order.
    pub containers: Vec<Container>,
    pub hitch: Option<Hitch>,
}

/// Why the kubelet has not finished a resize, with its own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hitch {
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
        let is_news = identity.names.as_ref().is_none_or(|old| old.container < names.container);
        is_news.then(|| {
            let mut named = identity.clone();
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
        let is_infeasible = matches!(self.hitch, Some(Hitch::Infeasible(_)));
        container.actual.as_ref().filter(|_| is_infeasible).unwrap_or(&container.size)
    }

    /// What the scheduler counts for it. During a resize that is the greater of the two sizes.
    pub fn requests(&self) -> Resources {
        let sum = |one: &Resources, other: &Resources| {
            one.checked_add(other).unwrap_or_else(|| one.join(other))
        };
        let (mut running, mut starting) = (Resources::default(), Resources::default());
        for container in &self.containers {
            let actual = container.actual.as_ref().unwrap_or(&container.size);
            let requests = self.size_of(container).requests.join(&actual.requests);
            let requests = requests.join(&container.devices);
            match container.kind {
                Kind::Init => starting = starting.join(&sum(&running, &requests)),
                _ => running = sum(&running, &requests),
            }
        }
        if self.is_over {
            return Resources::default();
        }
        sum(&running.join(&starting).join(&self.shared_requests), &self.overhead)
    }
}
