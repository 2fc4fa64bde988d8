//! Takes from the API's objects the little that the agent needs.

use std::collections::BTreeMap;

use cgwarden_common::model::{Limit, Nanos, Resource, Resources, Size};
use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;

use crate::policy::pod::{ANNOTATION_PREFIX, Annotations, Container, Kind, Pod, ResizeCondition};

/// On the mirror of a static pod, the hash that the kubelet uses as its UID.
const MIRROR: &str = "kubernetes.io/config.mirror";

/// What the Vertical Pod Autoscaler leaves on the pods that it admits or resizes.
const VPA_MARKS: [&str; 3] = ["vpaObservedContainers", "vpaUpdates", "vpaInPlaceUpdated"];

const CPU_BOOST_MARK: &str = "autoscaling.x-k8s.io/startup-cpu-boost";

/// No valid value of an annotation of ours is longer.
const ANNOTATION_BYTES: usize = 256;

/// Returns the UID that its cgroup has, and the pod.
pub fn pod(pod: &api::Pod) -> (String, Pod) {
    let defaults = Default::default();
    let (no_spec, no_status, no_annotations): &(_, api::PodStatus, BTreeMap<_, _>) = &defaults;
    let (meta, spec) = (&pod.metadata, pod.spec.as_ref().unwrap_or(no_spec));
    let status = pod.status.as_ref().unwrap_or(no_status);
    let annotations = meta.annotations.as_ref().unwrap_or(no_annotations);
    let mut conditions = status.conditions.iter().flatten();
    let converted = Pod {
        uid: meta.uid.clone().unwrap_or_default(),
        namespace: meta.namespace.clone().unwrap_or_default(),
        name: meta.name.clone().unwrap_or_default(),
        resource_version: meta.resource_version.clone().unwrap_or_default(),
        is_edited: meta.generation > Some(1),
        is_static: annotations.contains_key(MIRROR),
        is_over: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
        has_vpa: VPA_MARKS.iter().any(|mark| annotations.contains_key(*mark)),
        has_cpu_boost: annotations.contains_key(CPU_BOOST_MARK),
        is_ready: conditions.any(|it| it.type_ == "Ready" && it.status == "True"),
        priority_class: spec.priority_class_name.clone(),
        has_deadline: spec.active_deadline_seconds.is_some(),
        workload: workload(meta),
        annotations: self::annotations(meta),
        overhead: amounts(spec.overhead.as_ref()),
        shared: size(spec.resources.as_ref()),
        containers: containers(spec, status),
        resize_condition: resize_condition(status, meta.generation),
    };
    // A pod's own annotations must not let it take the place of another.
    let hash = annotations.get(MIRROR).filter(|hash| !hash.contains('-'));
    (hash.unwrap_or(&converted.uid).clone(), converted)
}

pub fn annotations(meta: &ObjectMeta) -> Annotations {
    let ours = meta.annotations.iter().flatten().filter_map(|(key, value)| {
        Some((key.strip_prefix(ANNOTATION_PREFIX)?.to_ascii_lowercase(), bounded(value)))
    });
    ours.collect()
}

/// A Deployment names its ReplicaSets after itself and the template's hash, and a CronJob its Jobs
/// after itself and the minute. That saves reading them.
fn workload(meta: &ObjectMeta) -> Option<String> {
    let owner = meta.owner_references.iter().flatten().find(|it| it.controller == Some(true))?;
    let hash = meta.labels.as_ref().and_then(|it| it.get("pod-template-hash"));
    let is_minute = |text: &str| text.len() == 8 && text.bytes().all(|it| it.is_ascii_digit());
    Some(match (&*owner.kind, owner.name.rsplit_once('-')) {
        ("Node", _) => return None,
        ("ReplicaSet", Some((name, end))) if hash.is_some_and(|it| it == end) => {
            format!("deployment/{name}")
        }
        ("Job", Some((name, end))) if is_minute(end) => format!("cronjob/{name}"),
        (kind, _) => format!("{}/{}", kind.to_ascii_lowercase(), owner.name),
    })
}

/// A probe fails for good only if a stall spans all the attempts that it allows, and the last one's time.
/// Most of a startup probe's is for the start itself.
fn tolerance(container: &api::Container) -> Option<Nanos> {
    let probes = [
        (&container.startup_probe, 4),
        (&container.liveness_probe, 1),
        (&container.readiness_probe, 1),
    ];
    let each = probes.into_iter().filter_map(|(probe, shares)| {
        let it = probe.as_ref()?;
        let [attempts, period, timeout] =
            [(it.failure_threshold, 3), (it.period_seconds, 10), (it.timeout_seconds, 1)]
                .map(|(given, usual)| u64::from(given.unwrap_or(usual).max(1).unsigned_abs()));
        Some(Nanos(((attempts - 1) * period + timeout).saturating_mul(1_000_000_000) / shares))
    });
    each.min()
}

/// A longer one is cut so that it stays unusable, and costs no more to refuse than a short one.
fn bounded(value: &str) -> String {
    match value.trim() {
        short if short.len() <= ANNOTATION_BYTES => short.to_owned(),
        long => format!("{}… (too long)", &long[..long.floor_char_boundary(ANNOTATION_BYTES)]),
    }
}

/// What the scheduler counts for a pod.
pub fn requests_of(object: &api::Pod) -> Resources {
    pod(object).1.requests()
}

fn containers(spec: &api::PodSpec, status: &api::PodStatus) -> Vec<Container> {
    let declared = |container: &api::Container, kind| {
        let policies = container.resize_policy.iter().flatten();
        let restarting = policies.filter(|it| it.restart_policy == "RestartContainer");
        Container {
            name: container.name.clone(),
            kind,
            size: size(container.resources.as_ref()),
            devices: devices(container.resources.as_ref().and_then(|it| it.requests.as_ref())),
            restarts_on: restarting.filter_map(|it| it.resource_name.parse().ok()).collect(),
            tolerance: tolerance(container),
            ..Container::default()
        }
    };
    let init = spec.init_containers.iter().flatten().map(|it| {
        declared(
            it,
            if it.restart_policy.as_deref() == Some("Always") { Kind::Sidecar } else { Kind::Init },
        )
    });
    let ordinary = spec.containers.iter().map(|it| declared(it, Kind::Ordinary));
    let ephemeral = spec.ephemeral_containers.iter().flatten().map(|it| Container {
        name: it.name.clone(),
        kind: Kind::Ephemeral,
        ..Container::default()
    });
    let statuses = [
        &status.init_container_statuses,
        &status.container_statuses,
        &status.ephemeral_container_statuses,
    ];
    let observed = |container: Container| match statuses
        .into_iter()
        .flatten()
        .flatten()
        .find(|it| it.name == container.name)
    {
        Some(status) => with_status(container, status),
        None => container,
    };
    init.chain(ordinary).chain(ephemeral).map(observed).collect()
}

fn with_status(container: Container, status: &api::ContainerStatus) -> Container {
    let bare = |id: &String| id.split_once("://").map(|(_, id)| id.to_owned());
    let last =
        status.last_state.as_ref().and_then(|it| it.terminated.as_ref()?.container_id.as_ref());
    let is_running = status.state.as_ref().is_some_and(|state| state.running.is_some());
    Container {
        image: status.image.clone(),
        running_id: status.container_id.as_ref().filter(|_| is_running).and_then(bare),
        ids: status.container_id.iter().chain(last).filter_map(bare).collect(),
        has_restarted: status.restart_count > 0,
        actual: status.resources.as_ref().map(|resources| size(Some(resources))),
        ..container
    }
}

/// A condition about an earlier generation says nothing of this one.
fn resize_condition(status: &api::PodStatus, generation: Option<i64>) -> Option<ResizeCondition> {
    let find = |kind| {
        status.conditions.iter().flatten().find(|it| {
            it.type_ == kind
                && it.status == "True"
                && it.observed_generation.is_none_or(|seen| Some(seen) >= generation)
        })
    };
    let condition = find("PodResizePending").or_else(|| find("PodResizeInProgress"))?;
    let message = condition.message.clone().unwrap_or_default();
    Some(match condition.reason.as_deref() {
        Some("Infeasible") => ResizeCondition::Infeasible(message),
        Some("Deferred") => ResizeCondition::Deferred(message),
        _ => ResizeCondition::InProgress(message),
    })
}

fn size(resources: Option<&api::ResourceRequirements>) -> Size {
    let limits = amounts(resources.and_then(|it| it.limits.as_ref()));
    let limits = limits.iter().filter(|(_, amount)| *amount > 0);
    Size {
        requests: amounts(resources.and_then(|it| it.requests.as_ref())),
        limits: limits.map(|(of, amount)| (of, Limit::At(amount))).collect(),
    }
}

/// What a node offers to pods.
pub fn allocatable(node: &api::Node) -> Resources {
    let quantities = node.status.as_ref().and_then(|it| it.allocatable.as_ref());
    amounts(quantities).iter().chain(devices(quantities).iter()).collect()
}

pub fn max_pods(node: &api::Node) -> Option<u64> {
    let Quantity(text) = node.status.as_ref()?.allocatable.as_ref()?.get("pods")?;
    Resource::Pids.parse_amount(text).ok()
}

/// The extended resources among `quantities`, which are those whose names have a domain.
fn devices(quantities: Option<&BTreeMap<String, Quantity>>) -> Resources {
    let extended = quantities.into_iter().flatten().filter(|(name, _)| name.contains('/'));
    let count = |(name, Quantity(text)): (&String, &Quantity)| {
        let of: Resource = name.parse().ok()?;
        let count = of.parse_amount(text).ok()?;
        Some((of, count))
    };
    extended.filter_map(count).collect()
}

/// The CPU and memory among `quantities`.
fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Resources {
    amounts_after("", quantities)
}

/// Those whose names have this prefix.
pub fn amounts_after(prefix: &str, quantities: Option<&BTreeMap<String, Quantity>>) -> Resources {
    let amount = |of: Resource| {
        let Quantity(text) = quantities?.get(&format!("{prefix}{of}"))?;
        let amount = match (&of, text.strip_suffix('m')) {
            // This is how the API server spells 1.2Gi.
            (Resource::Memory, Some(thousandths)) => {
                thousandths.parse::<u64>().ok()?.div_ceil(1_000)
            }
            // And it spells a thousand cores 1k.
            (Resource::Cpu, None) => Resource::Pids.parse_amount(text).ok()?.checked_mul(1_000)?,
            _ => of.parse_amount(text).ok()?,
        };
        Some((of, amount))
    };
    [Resource::Cpu, Resource::Memory].into_iter().filter_map(amount).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_api_server_s_own_spellings_are_read() {
        for (cpu, memory, expected) in [
            ("1500m", "1288490188800m", "cpu=1500m,memory=1288490189"),
            ("1k", "129e6", "cpu=1000,memory=129M"),
        ] {
            let quantities =
                serde_json::from_value(json!({ "cpu": cpu, "memory": memory })).unwrap();
            assert_eq!(amounts(Some(&quantities)).to_string(), expected);
        }
    }

    #[test]
    fn extended_resources_are_offered_and_charged() {
        let amounts = json!({ "cpu": "2", "pods": "110", "example.com/gpu": "4" });
        let node = serde_json::from_value(json!({ "status": { "allocatable": amounts } })).unwrap();
        let container = json!({ "name": "app", "resources": { "requests": amounts } });
        let pod = serde_json::from_value(json!({ "spec": { "containers": [container] } })).unwrap();
        let found = [allocatable(&node), requests_of(&pod)].map(|it| it.to_string());
        assert_eq!(found, ["cpu=2,example.com/gpu=4"; 2]);
        assert_eq!(max_pods(&node), Some(110));
    }

    #[test]
    fn a_workload_is_named_after_what_people_made() {
        for (kind, name, expected) in [
            ("ReplicaSet", "web-app-7d4b9c", Some("deployment/web-app")),
            ("ReplicaSet", "web-app", Some("replicaset/web-app")),
            ("Job", "backup-29975040", Some("cronjob/backup")),
            ("Job", "migrate-2", Some("job/migrate-2")),
            ("Node", "node", None),
        ] {
            let owner = json!({ "kind": kind, "name": name, "controller": true });
            let meta =
                json!({ "ownerReferences": [owner], "labels": { "pod-template-hash": "7d4b9c" } });
            assert_eq!(workload(&serde_json::from_value(meta).unwrap()).as_deref(), expected);
        }
    }

    #[test]
    fn the_strictest_probe_says_how_long_a_stall_may_be() {
        let strict = json!({ "failureThreshold": 2, "periodSeconds": 3, "timeoutSeconds": 2 });
        let containers = [
            json!({}),
            json!({ "livenessProbe": {} }),
            json!({ "livenessProbe": {}, "readinessProbe": strict }),
        ];
        let seconds = containers.map(|it| {
            tolerance(&serde_json::from_value(it).unwrap()).map(|it| it.0 / 1_000_000_000)
        });
        assert_eq!(seconds, [None, Some(21), Some(5)]);
    }

    #[test]
    fn a_long_annotation_is_cut_and_stays_unusable() {
        let cut = bounded(&format!("memory=1Gi,{}cpu=1", " ".repeat(200_000)));
        assert!(cut.len() < 300 && cut.parse::<Resources>().is_err());
    }

    #[test]
    fn a_verdict_on_an_earlier_resize_is_ignored() {
        let condition = json!({
            "type": "PodResizePending", "status": "True", "reason": "Infeasible",
            "message": "too large", "observedGeneration": 2,
        });
        let status = serde_json::from_value(json!({ "conditions": [condition] })).unwrap();
        assert_eq!(
            resize_condition(&status, Some(2)),
            Some(ResizeCondition::Infeasible("too large".into()))
        );
        assert_eq!(resize_condition(&status, Some(3)), None);
    }
}
