//! Where growth ends.

use cgwarden_tests::cluster::{self, kubectl, patiently};
use cgwarden_tests::number;
use serde_json::json;

use crate::agent::Agent;
use crate::pod::{AWAIT_SIGNAL, Pod};

/// An object in the pods' namespace, which is deleted when this is dropped.
struct Bound(&'static str);

impl Bound {
    fn new(kind: &'static str, spec: &serde_json::Value) -> Self {
        let metadata = json!({ "name": "bound", "namespace": "default" });
        cluster::apply(
            &json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec }),
        );
        Self(kind)
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        kubectl(&format!("delete {} bound", self.0));
    }
}

#[test]
fn a_pod_gets_all_that_a_limit_range_or_a_quota_allows() {
    let _agent = Agent::in_control();
    kubectl("delete pods --all").succeeds();
    let container = |key: &str, amount| json!({ "limits": [{ "type": "Container", key: { "memory": amount } }] });
    for (name, kind, spec, most) in [
        ("ranged", "LimitRange", container("max", "200Mi"), Some("200Mi")),
        (
            "rationed",
            "ResourceQuota",
            json!({ "hard": { "limits.memory": "201Mi" } }),
            Some("201Mi"),
        ),
        ("tied", "LimitRange", container("maxLimitRequestRatio", "2"), None),
    ] {
        let _bound = Bound::new(kind, &spec);
        let pod = Pod::scaled(name, "workload hold --mib 172", |_| {});

        pod.survives_until("ready");

        // It can be ready one step short of that, just below its brake.
        patiently(&format!("{name} has all that is allowed"), || {
            let resources = pod.resources();
            let has_all = match most {
                Some(most) => resources["limits"]["memory"] == most,
                None => resources["requests"]["memory"] != "32Mi",
            };
            has_all.then_some(())
        });
        pod.remove();
    }
}

#[test]
fn a_rescue_leaves_a_quota_that_would_admit_the_ceiling_to_the_next_pod() {
    let _agent = Agent::in_control();
    kubectl("delete pods --all").succeeds();
    let _bound = Bound::new("ResourceQuota", &json!({ "hard": { "limits.memory": "700Mi" } }));
    let pod = Pod::scaled("thrifty", "workload hold --mib 100", |_| {});

    pod.survives_until("ready");

    Pod::create("next", "idle", "400Mi").remove();
    pod.remove();
}

#[test]
fn a_leak_is_killed_at_its_ceiling_and_that_is_said_once() {
    let agent = Agent::in_control();
    let pod = Pod::scaled("leak", "exec workload hog", |_| {});

    pod.wait_for_event("NotRescued", "at a limit of 600Mi: ceiling reached");

    let record = patiently("it has a record", || agent.records("default/leak/app").pop());
    assert_eq!((pod.events("NotRescued").len(), number(&record, "oom_kills")), (1, 1));
}

#[test]
fn a_leak_on_a_full_node_gets_no_other_pod_evicted() {
    let _agent = Agent::in_control();
    let bystander = Pod::create_with("bystander", "hold --mib 1900", "", |pod| {
        pod["spec"]["containers"][0]["resources"] = json!({});
    });
    let pod = Pod::scaled("squeezed", &format!("{AWAIT_SIGNAL} exec workload hog"), |_| {});
    bystander.wait_for("ready");
    pod.wait_for_brake();

    pod.signal();

    pod.wait_for_event("NotRescued", "would soon evict");
    assert!(!pod.events("Resized").is_empty());
    bystander.survives_until("ready");
    assert!(!kubectl("get events --all-namespaces").stdout.contains("Evict"));
    bystander.remove();
}
