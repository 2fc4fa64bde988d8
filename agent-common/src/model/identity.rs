//! What a cgroup is to the system that made it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// What a cgroup's path says about it. Only the cgroup of a pod, container or unit itself has one,
/// and not those below it, so a sum over one [`Role`] counts each once.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// A short name for people. It need not be unique, and may hold any character.
    pub name: String,
    /// What the cgroup holds.
    pub role: Role,
    /// The Kubernetes pod that it is, or is part of.
    #[serde(flatten)]
    pub pod: Option<Pod>,
    /// What the API server calls that pod and container, once it has said.
    #[serde(flatten)]
    pub names: Option<PodNames>,
    /// The id of the container that it is, or monitors.
    pub container_id: Option<String>,
    /// The runtime of that container, where the path names one.
    pub runtime: Option<Runtime>,
    /// The systemd unit, as `systemctl` spells it.
    pub unit: Option<String>,
    /// The instance of a template unit, with its escapes resolved.
    pub unit_instance: Option<String>,
    /// The application of a YARN container.
    pub yarn_application: Option<String>,
}

impl Identity {
    /// One with nothing but a role and a name.
    pub fn new(role: Role, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            role,
            pod: None,
            names: None,
            container_id: None,
            runtime: None,
            unit: None,
            unit_instance: None,
            yarn_application: None,
        }
    }
}

/// What a cgroup holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A whole Kubernetes pod.
    Pod,
    /// A container, in a pod or not.
    Container,
    /// The `conmon` process that watches a container from outside.
    Monitor,
    /// A systemd unit.
    Unit,
    /// A YARN container.
    Yarn,
    /// A command of `cgwarden run`.
    Run,
}

/// A Kubernetes pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    /// Its UID or, for a static pod, the hash of its configuration.
    #[serde(rename = "pod_uid")]
    pub uid: String,
    /// Its quality of service.
    #[serde(rename = "pod_qos")]
    pub qos: Qos,
    /// Whether the kubelet runs it from a file, so that its mirror in the API has another UID.
    #[serde(rename = "pod_static")]
    pub is_static: bool,
}

/// The names of a pod, or of a container in one.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodNames {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub pod: String,
    /// The container's name. The pod's own cgroup and its sandbox have none.
    pub container: Option<String>,
    /// The container's image.
    pub image: Option<String>,
}

impl fmt::Display for PodNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.pod)?;
        self.container.iter().try_for_each(|container| write!(f, "/{container}"))
    }
}

/// A pod's class of service, spelled as in Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Qos {
    /// Its requests equal its limits.
    Guaranteed,
    /// It has some request or limit.
    Burstable,
    /// It has none.
    BestEffort,
}

/// A container runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Runtime {
    /// containerd, through its CRI plugin.
    Containerd,
    /// CRI-O.
    CriO,
    /// Docker.
    Docker,
    /// Podman.
    Podman,
}
