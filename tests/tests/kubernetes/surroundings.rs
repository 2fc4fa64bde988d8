//! Rescues beside swap, other autoscalers and the kubelet's own slips, and with fewer privileges.

use cgwarden_tests::MIB;
use cgwarden_tests::cluster::{self, kubectl, on_node, patiently};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::pod::{AWAIT_SIGNAL, Pod};

const BURST: &str = "workload hold --mib 256";

/// The node has swap, and gives some to its Burstable pods, until this is dropped.
struct Swap;

impl Swap {
    fn on() -> Self {
        Self::restart_kubelet(
            "busybox dd if=/dev/zero of=/swap bs=1M count=256; chmod 600 /swap
             busybox mkswap /swap; busybox swapon /swap; cp kubelet.yaml kubelet.saved
             printf 'failSwapOn: false\nmemorySwap: { swapBehavior: LimitedSwap }\n' >>kubelet.yaml",
        );
        Self
    }

    fn restart_kubelet(script: &str) {
        on_node(&format!("set -e; cd /etc/kubernetes; {script}; systemctl restart kubelet"));
        let health = "busybox wget -qO- http://127.0.0.1:10248/healthz || true";
        patiently("the kubelet is back", || (on_node(health) == "ok").then_some(()));
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        Self::restart_kubelet("busybox swapoff /swap; rm /swap; mv kubelet.saved kubelet.yaml");
    }
}

fn with_short_window(pod: &mut Value) {
    pod["metadata"]["annotations"]["cgwarden/autoscale-window"] = json!("30s");
}

#[test]
fn with_swap_a_burst_survives_and_the_request_that_cannot_move_is_asked_for_once() {
    let _agent = Agent::in_control();
    let _swap = Swap::on();
    let pod = Pod::scaled("swapper", BURST, with_short_window);

    pod.survives_until("ready");

    assert_ne!(pod.read("memory.swap.max"), "0");
    pod.wait_for_event("ResizeRefused", "infeasible");
    assert_eq!(pod.resources()["requests"]["memory"], "32Mi");
    assert_eq!(pod.events("ResizeRefused").len(), 1);
    pod.remove();
}

#[test]
fn a_request_follows_lasting_need_unless_another_autoscaler_goes_by_it() {
    let _agent = Agent::in_control();
    let target = json!({ "type": "Utilization", "averageUtilization": 70 });
    cluster::apply(&json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": { "name": "replicas" },
        "spec": {
            "scaleTargetRef": { "apiVersion": "example.com/v1", "kind": "Shop", "name": "shop" },
            "maxReplicas": 3,
            "metrics": [{ "type": "Resource", "resource": { "name": "memory", "target": target } }],
        },
    }));
    let start = |name, amend: fn(&mut Value)| {
        Pod::scaled(name, "workload hold --mib 100", |pod| {
            with_short_window(pod);
            amend(&mut pod["metadata"]);
        })
    };
    let free = start("free", |_| {});
    let vertical =
        start("vertical", |it| it["annotations"]["vpaObservedContainers"] = json!("app"));
    let horizontal = start("horizontal", |it| {
        it["ownerReferences"] = json!([{
            "apiVersion": "example.com/v1", "kind": "Shop", "name": "shop", "uid": "1", "controller": true,
        }]);
    });

    let request = |pod: &Pod| pod.resources()["requests"]["memory"].take();
    [&free, &vertical, &horizontal].into_iter().for_each(|pod| pod.survives_until("ready"));
    patiently("the first has a higher request", || (request(&free) != "32Mi").then_some(()));
    horizontal.wait_for_event("ResizeRefused", "Horizontal Pod Autoscaler replicas");
    vertical.wait_for_event("Resized", "closing");

    assert_eq!([request(&vertical), request(&horizontal)], ["32Mi", "32Mi"]);
    kubectl("delete hpa replicas").succeeds();
}

#[test]
fn a_pod_s_limit_that_a_resize_between_two_runs_has_left_behind_is_mended() {
    let _agent = Agent::in_control();
    let script = format!(
        "echo >>/runs/count; [ $(busybox wc -l </runs/count) -gt 2 ] || exit 1; echo third; {AWAIT_SIGNAL} \
         workload hold --mib 100"
    );
    let pod = Pod::scaled("lagging", &script, |pod| {
        pod["metadata"]["annotations"] = json!({});
        pod["spec"]["restartPolicy"] = json!("Always");
        pod["spec"]["volumes"] = json!([{ "name": "runs", "emptyDir": {} }]);
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{ "name": "runs", "mountPath": "/runs" }]);
    });
    patiently("it waits for its third run", || {
        let status = pod.status();
        (status["restartCount"] == 1 && status["state"]["running"].is_null()).then_some(())
    });
    let resources = json!({ "limits": { "memory": "200Mi" } });
    let patch = json!({ "spec": { "containers": [{ "name": "app", "resources": resources }] } });
    kubectl(&format!("patch pod lagging --subresource resize -p '{patch}'")).succeeds();
    pod.wait_for("third");
    patiently("its status says so", || pod.status()["state"]["running"].as_object().map(drop));
    let limit = |file| pod.read(file).parse::<u64>().unwrap() / MIB;
    assert_eq!([limit("memory.max"), limit("../memory.max")], [200, 64]);

    kubectl("annotate pod lagging cgwarden/autoscale-max=memory=1Gi").succeeds();

    pod.wait_for_event("Resized", "mending its pod's own limit");
    pod.signal();
    pod.wait_for("ready");
    assert_eq!(pod.status()["restartCount"], 2);
}

#[test]
fn without_privilege_an_open_pod_survives_and_none_gets_a_brake_that_nobody_would_lift() {
    let mut values = Agent::usual_values();
    values["privileged"] = json!(false);
    let agent = Agent::install(&values);
    let pod = Pod::scaled("modest", &format!("{AWAIT_SIGNAL} {BURST}"), |pod| {
        pod["metadata"]["annotations"]["cgwarden/autoscale-open"] = json!("true");
    });
    pod.wait_for_event("Resized", "opening");

    pod.signal();

    pod.survives_until("ready");
    assert_eq!(pod.read("memory.high"), "max");
    kubectl(&format!("logs -n cgwarden {}", agent.name())).prints("guardian");
}
