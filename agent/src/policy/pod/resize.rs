//! Which resizes of a pod may be asked for.

use cgwarden_common::model::{Limit, Qos, Resource, Size};

use super::{Container, Kind, Pod};

/// Why a pod's container is not resized.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PodRefusal {
    #[error("this agent only observes pods. Set `control` in the chart, or kubernetes.control")]
    Observing,
    #[error("it is not a running container of a pod that the API server has told of")]
    Unknown,
    #[error("its pod is static. Change the pod's manifest")]
    Static,
    #[error("its namespace is not among the chart's `namespaces`, or kubernetes.namespaces")]
    Namespace,
    #[error("the Vertical Pod Autoscaler manages its pod's requests")]
    Vpa,
    #[error("the Horizontal Pod Autoscaler {0} measures its use against that request")]
    Hpa(String),
    #[error("its pod states resources for all its containers together")]
    Shared,
    #[error("an init or ephemeral container keeps its size")]
    Kind,
    #[error("Kubernetes resizes only cpu and memory, not {0}")]
    Type(Resource),
    #[error("Kubernetes removes no request or limit of {0} from a running pod")]
    Removal(Resource),
    #[error("a pod's class is its QoS class, and its queue is that of its namespace")]
    ClassOrQueue,
    #[error("its resizePolicy would restart it for a change of {0}")]
    Restart(Resource),
    #[error(
        "its pod would go from {from:?} to {to:?}, and that class is fixed. {}",
        match from {
            Qos::Guaranteed => "Change requests and limits together, with --set",
            Qos::Burstable => "Keep a request below its limit",
            Qos::BestEffort => "Give it resources in its manifest",
        }
    )]
    Qos { from: Qos, to: Qos },
    #[error("kubernetes.ceiling allows a pod's container at most {resource}={}", resource.spell(*most))]
    Ceiling { resource: Resource, most: u64 },
    #[error("its annotation {key} is not usable: {flaw}")]
    Annotation { key: String, flaw: String },
    #[error("something else has resized it meanwhile. Try again")]
    Overtaken,
    #[error("the API server did not take the change: {0}")]
    Api(String),
    #[error(
        "the API server admits at most {resource}={}{}: {why}",
        resource.spell(*most),
        if *needs_request { " without a higher request" } else { "" }
    )]
    Disallowed { resource: Resource, most: u64, needs_request: bool, why: String },
    #[error("a ResourceQuota cannot spare the ceiling of {0}")]
    Quota(Resource),
    #[error("the API server has not said whether it took the change: {0}. Check the pod's spec")]
    Unanswered(String),
    #[error("the kubelet finds it infeasible: {0}")]
    Infeasible(String),
    #[error("the kubelet deferred it for longer than it could wait: {0}")]
    Deferred(String),
    #[error("the kubelet has not applied it within node.confirm_timeout{0}")]
    Unapplied(String),
    #[error("{0}. The request stays in the pod's spec, so the kubelet may yet apply it")]
    StillAsked(Box<Self>),
}

impl Pod {
    /// Checks that the agent may touch `container` at all.
    fn check_resizable(&self, container: &Container) -> Result<(), PodRefusal> {
        match container.kind {
            _ if self.is_static => Err(PodRefusal::Static),
            Kind::Init | Kind::Ephemeral => Err(PodRefusal::Kind),
            Kind::Ordinary | Kind::Sidecar => Ok(()),
        }
    }

    /// Checks that it can be left to the agent. The Vertical Pod Autoscaler leaves it only limits.
    pub(super) fn check_manageable(&self, container: &Container) -> Result<(), PodRefusal> {
        self.check_resizable(container)?;
        match self.qos_with(container, &container.size) {
            _ if !self.shared.is_empty() => Err(PodRefusal::Shared),
            Qos::Guaranteed if self.has_vpa => Err(PodRefusal::Vpa),
            _ => Ok(()),
        }
    }

    /// The size that `change` gives to `container`, if Kubernetes can do that in place.
    pub fn resized(&self, container: &Container, change: &Size) -> Result<Size, PodRefusal> {
        self.check_resizable(container)?;
        let before = self.size_of(container);
        let after = before.with(change).resolved();
        for resource in change.types() {
            let only = [resource.clone()].into();
            if !matches!(resource, Resource::Cpu | Resource::Memory) {
                return Err(PodRefusal::Type(resource));
            } else if change.limits.get(&resource) == Some(Limit::Unlimited) {
                return Err(PodRefusal::Removal(resource));
            } else if container.restarts_on.contains(&resource)
                && before.only(&only) != after.only(&only)
            {
                return Err(PodRefusal::Restart(resource));
            }
        }
        if self.has_vpa && after.requests != before.requests {
            return Err(PodRefusal::Vpa);
        }
        let [from, to] = [before, &after].map(|size| self.qos_with(container, size));
        if from == to { Ok(after) } else { Err(PodRefusal::Qos { from, to }) }
    }

    /// Its class if `container` had `size`.
    pub(super) fn qos_with(&self, container: &Container, size: &Size) -> Qos {
        let counted = self.containers.iter().filter(|it| it.kind != Kind::Ephemeral);
        let sizes = counted.map(|it| if it.name == container.name { size } else { &it.size });
        let sizes = if self.shared.is_empty() { sizes.collect() } else { vec![&self.shared] };
        let amounts: Vec<_> = (sizes.into_iter())
            .flat_map(|size| [Resource::Cpu, Resource::Memory].map(|of| (size, of)))
            .map(|(size, of)| {
                [size.requests.get(&of), size.limits.get(&of).and_then(Limit::amount)]
            })
            .map(|pair| pair.map(|amount| amount.unwrap_or(0)))
            .collect();
        if amounts.iter().all(|pair| *pair == [0, 0]) {
            Qos::BestEffort
        } else if amounts.iter().all(|[request, limit]| request == limit && *limit > 0) {
            Qos::Guaranteed
        } else {
            Qos::Burstable
        }
    }
}
