//! What a cgroup is to the system that made it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_with::skip_serializing_none;

use super::Resources;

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
    /// What Docker or Podman calls the container, once it has said.
    #[serde(flatten, deserialize_with = "EngineNames::peek")]
    pub engine: Option<EngineNames>,
    /// What the API server calls that pod and container, once it has said.
    #[serde(flatten)]
    pub names: Option<PodNames>,
    /// What made that pod, as in `deployment/web`.
    pub workload: Option<String>,
    /// What that pod or container requests, or last requested.
    pub requests: Option<Resources>,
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
            engine: None,
            names: None,
            workload: None,
            requests: None,
            container_id: None,
            runtime: None,
            unit: None,
            unit_instance: None,
            yarn_application: None,
        }
    }

    /// The engine and the id, if it is a container of Docker or Podman outside any pod.
    pub fn in_engine(&self) -> Option<(Runtime, &str)> {
        let engine = self.runtime.filter(|it| matches!(it, Runtime::Docker | Runtime::Podman));
        let is_its_own = self.role == Role::Container && self.pod.is_none();
        engine.zip(self.container_id.as_deref()).filter(|_| is_its_own)
    }

    /// Whether it is such a container, and has no name from its engine yet.
    pub fn awaits_engine(&self) -> bool {
        self.engine.is_none() && self.in_engine().is_some()
    }

    /// The container's image, whoever has named that.
    pub fn image(&self) -> Option<&str> {
        let of_pod = self.names.as_ref().and_then(|it| it.image.as_deref());
        of_pod.or(self.engine.as_ref().and_then(|it| it.image.as_deref()))
    }
}

/// The names of a container of Docker or Podman.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineNames {
    /// Its name, without Docker's leading slash.
    pub container_name: String,
    /// Its image.
    pub image: Option<String>,
    /// Its Compose project.
    pub compose_project: Option<String>,
    /// Its service in that project.
    pub compose_service: Option<String>,
    /// Its labels, for rules. They may hold secrets, and so never leave the process.
    #[serde(skip)]
    pub labels: BTreeMap<String, String>,
}

impl EngineNames {
    /// `project/service`, if it belongs to Compose.
    pub fn compose(&self) -> Option<String> {
        Some(format!("{}/{}", self.compose_project.as_ref()?, self.compose_service.as_ref()?))
    }

    /// Reads them and leaves the fields in place, since a pod's container has an `image` too.
    fn peek<'de, D: Deserializer<'de>>(fields: D) -> Result<Option<Self>, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Found {
            Names(EngineNames),
            Other {},
        }
        Ok(match Found::deserialize(fields)? {
            Found::Names(names) => Some(names),
            Found::Other {} => None,
        })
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
