//! A workload is what outlives its containers.

use std::fmt;

use cgwarden_common::model::{CgroupPath, EngineNames, Identity, Printable, Role, Runtime, Sample};
use serde::{Deserialize, Serialize};

/// Its kind and its name, as in `unit/redis.service`, `compose/shop/db` or `deployment/shop/web/app`.
/// It is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Workload(pub String);

/// The parts of the name of a pod's container.
pub struct PodWorkload<'a> {
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub container: &'a str,
}

impl Workload {
    /// Any that has a history of its own: a job of `run` too, and no slice or passing scope.
    pub fn of_sample(sample: &Sample) -> Option<Self> {
        let identity = sample.identity.as_deref()?;
        let is_unnamed =
            |name: &str| name.strip_prefix("run-").is_some_and(|it| it.parse::<u32>().is_ok());
        match identity.role {
            Role::Run => {
                (!is_unnamed(&identity.name)).then(|| Self(format!("run/{}", identity.name)))
            }
            Role::Unit if !identity.unit.as_ref()?.ends_with(".service") => None,
            _ => Self::of(identity),
        }
    }

    /// For a cgroup that has no other name.
    pub fn of_path(cgroup: &CgroupPath) -> Self {
        Self(format!("cgroup{}", cgroup.as_path().to_string_lossy()))
    }

    pub fn of_file(name: &str) -> Self {
        Self(format!("series/{name}"))
    }

    /// Its kind, and the rest.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or(("", &self.0))
    }

    pub fn as_pod(&self) -> Option<PodWorkload<'_>> {
        let [kind, namespace, name, container] =
            Vec::from_iter(self.0.split('/')).try_into().ok()?;
        (kind != "cgroup").then_some(PodWorkload { kind, namespace, name, container })
    }

    /// Whether it is meant to end.
    pub fn is_job(&self) -> bool {
        ["run", "job", "cronjob"].contains(&self.parts().0)
    }

    /// Like [`Self::is_called`], but any whole segments of its name will do, such as its namespace.
    pub fn is_meant_by(&self, text: &str) -> bool {
        self.is_called(text)
            || format!("/{}/", self.0)
                .to_lowercase()
                .contains(&format!("/{}/", text.to_lowercase()))
    }

    pub fn of(identity: &Identity) -> Option<Self> {
        if let Some(names) = &identity.names {
            let (owner, container) = (identity.workload.as_deref(), names.container.as_ref()?);
            return Some(Self::of_pod(&names.namespace, &names.pod, owner, container));
        }
        let engine = engine_name(identity.runtime);
        Some(Self(match (identity.role, &identity.engine) {
            (Role::Unit, _) => format!("unit/{}", identity.unit.as_ref()?),
            (Role::Container, Some(names)) => {
                match names.compose().filter(|_| !is_one_off(names)) {
                    Some(service) => format!("compose/{service}"),
                    None => format!("{engine}/{}", names.container_name),
                }
            }
            _ => return None,
        }))
    }

    /// A pod that nothing has made stands for itself.
    pub fn of_pod(namespace: &str, pod: &str, owner: Option<&str>, container: &str) -> Self {
        let (kind, name) = owner.and_then(|it| it.split_once('/')).unwrap_or(("pod", pod));
        Self(format!("{kind}/{namespace}/{name}/{container}"))
    }

    /// The name that a `run` gives itself says nothing of its command.
    pub fn of_run(name: &str, launcher: u32) -> Option<Self> {
        (name != Self::unnamed_run(launcher)).then(|| Self(format!("run/{name}")))
    }

    pub fn unnamed_run(launcher: u32) -> String {
        format!("run-{launcher}")
    }

    /// Whether a person could mean it by `text`.
    pub fn is_called(&self, text: &str) -> bool {
        let ends = self.0.match_indices('/').map(|(at, _)| &self.0[at + 1..]);
        ends.chain([&*self.0]).any(|it| it == text || it.strip_suffix(".service") == Some(text))
    }
}

/// What comes before the name of a container of Docker or Podman.
pub(super) fn engine_name(runtime: Option<Runtime>) -> &'static str {
    if runtime == Some(Runtime::Podman) { "podman" } else { "docker" }
}

/// `docker compose run` labels its container like the service's own.
fn is_one_off(names: &EngineNames) -> bool {
    names.labels.get("com.docker.compose.oneoff").is_some_and(|it| it.eq_ignore_ascii_case("true"))
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable::from(&*self.0).fmt(f)
    }
}
