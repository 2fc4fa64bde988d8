//! Kubernetes Events.

use jiff::Timestamp;
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use super::{CallError, Cluster, Lane};
use crate::policy::pod::{Kind, Pod};

/// The API server takes no longer note.
const NOTE_BYTES: usize = 1024;

/// Something that happened to a pod.
pub struct PodEvent<'a> {
    pub pod: &'a Pod,
    /// The UID in its cgroup's path. For a static pod, that is what `kubectl describe` looks for.
    pub uid: &'a str,
    pub container: Option<&'a str>,
    pub at: Timestamp,
    /// One word in CamelCase.
    pub reason: &'a str,
    pub is_warning: bool,
    pub note: &'a str,
}

impl Cluster {
    /// The event's name follows from its pod and time, so announcing it twice makes one.
    pub async fn announce(&self, event: &PodEvent<'_>) -> Result<(), CallError> {
        let &PodEvent { pod, uid, container, at, reason, is_warning, note } = event;
        let field = container.and_then(|name| pod.container(name)).map(|it| {
            let list = match it.kind {
                Kind::Ordinary => "containers",
                Kind::Sidecar | Kind::Init => "initContainers",
                Kind::Ephemeral => "ephemeralContainers",
            };
            format!("spec.{list}{{{}}}", it.name)
        });
        let event = serde_json::from_value(json!({
            "metadata": { "name": format!("{}.{:x}", pod.uid, at.as_nanosecond()) },
            "eventTime": format!("{at:.6}"),
            "reportingController": "cgwarden",
            "reportingInstance": self.node[..self.node.floor_char_boundary(128)],
            "regarding": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": uid,
                "fieldPath": field,
            },
            "type": if is_warning { "Warning" } else { "Normal" },
            "action": reason,
            "reason": reason,
            "note": note[..note.floor_char_boundary(NOTE_BYTES)],
        }));
        let events: Api<Event> = Api::namespaced(self.client.clone(), &pod.namespace);
        let create = async {
            events.create(&PostParams::default(), &event.map_err(kube::Error::SerdeError)?).await
        };
        match self.call_in(Lane::Event, create).await {
            Err(error) if error.code != CallError::CONFLICT => Err(error),
            _ => Ok(()),
        }
    }
}
