//! Resizing pods in place.

use cgwarden_tests::cluster::{self, on_node, patiently};
use cgwarden_tests::{MIB, Process, command, number, run};
use serde_json::json;

use crate::agent::Agent;
use crate::pod::Pod;

/// Waits until the agent would resize it.
fn known(agent: &Agent, pod: &Pod) {
    pod.wait_for("ready");
    let rehearsal = format!("resize default/{}/app --request cpu=11m --dry-run", pod.0);
    patiently("the agent knows it", || (agent.exec(&rehearsal).status < 2).then_some(()));
}

#[test]
fn an_annotated_pod_that_grows_steadily_is_resized_in_place_and_another_is_untouched() {
    let _agent = Agent::in_control();
    let growth = "grow --mib 150 --every 500ms";
    let plain = Pod::create("plain", growth, "96Mi");
    let pod = Pod::create_with("growing", growth, "96Mi", |pod| {
        pod["metadata"]["annotations"] = json!({ "cgwarden/autoscale-max": "memory=1Gi" });
    });

    pod.wait_for_event("Adopted", "from memory=96Mi to memory=600Mi");
    pod.wait_for("ready");

    pod.wait_for_event("Resized", "closing, as it has settled");
    patiently("its status has the size that its cgroup has", || {
        let limit: u64 = pod.read("memory.max").parse().unwrap();
        let shown = pod.status()["resources"]["limits"]["memory"].take();
        (limit > 150 * MIB && shown == format!("{}Mi", limit / MIB)).then_some(())
    });
    let status = pod.status();
    assert!(status["restartCount"] == 0 && status["state"]["running"].is_object(), "{status}");
    assert_eq!(pod.get()["status"]["qosClass"], "Burstable");
    println!("{:#?}", pod.events("Resized"));
    plain.wait_for_event("OOMKilled", "its limit of 96Mi");
    assert_eq!(plain.get()["metadata"]["generation"], 1);
}

#[test]
fn a_profile_and_a_resize_by_name_go_through_the_kubelet_and_are_charged_to_the_namespace() {
    let agent = Agent::in_control();
    let pod = Pod::create_with("sized", "hold --mib 40", "64Mi", |pod| {
        pod["metadata"]["annotations"] = json!({ "cgwarden/profile": "roomy" });
    });
    let [vpa, misspelt] =
        [("vpa", "vpaObservedContainers"), ("misspelt", "cgwarden/profil")].map(|(name, key)| {
            Pod::create_with(name, "idle", "32Mi", |pod| {
                pod["metadata"]["annotations"] = json!({ "cgwarden/profile": "roomy", key: "app" });
            })
        });
    pod.wait_for_event("Resized", "memory=96Mi");
    pod.wait_for("ready");

    agent.exec("resize default/sized/app --set memory=80Mi --limit cpu=255m").succeeds();
    assert_eq!(pod.read("memory.max"), (80 * MIB).to_string());
    assert_eq!(pod.status()["resources"]["limits"], json!({ "cpu": "255m", "memory": "80Mi" }));
    agent.exec("resize default/sized/app --set memory=32Mi").exits(1).complains("could kill");
    agent.exec("resize default/sized/app --set cpu=300m").exits(1).complains("to Guaranteed");

    vpa.wait_for_event("ResizeRefused", "Vertical Pod Autoscaler");
    misspelt.wait_for_event("ResizeRefused", "cgwarden/profil is not usable");
    patiently("the namespace's queue is charged for all three", || {
        let queues = agent.exec("queues --json").succeeds().json();
        let online = queues.iter().find(|queue| queue["queue"] == "online")?;
        (online["usage"]["memory_bytes"] == 144 * MIB).then_some(())
    });
    assert_eq!(pod.status()["restartCount"], 0);
}

#[test]
fn what_does_not_fit_is_reported_by_the_ledger_first_and_else_by_the_kubelet() {
    let agent = Agent::in_control();
    let pod = Pod::create("greedy", "idle", "32Mi");
    let blocker = Pod::create_with("blocker", "idle", "32Mi", |pod| {
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("1");
    });
    blocker.wait_for("ready");
    known(&agent, &pod);
    let resize = |flags: &str| format!("resize default/greedy/app {flags}");

    // The machine has this much, but the kubelet keeps some of it back.
    let capacity = number(&agent.exec("queues --json").succeeds().json()[0]["max"], "memory_bytes");
    agent.exec(&resize("--set memory=2600Mi")).exits(1).complains("and the node has");
    agent.exec(&resize(&format!("--set memory={capacity}"))).exits(3).prints("short of memory");
    on_node(&format!("kill -KILL {}", agent.pid()));
    patiently("it waits again under the next agent", || {
        agent.exec("queues").stdout.contains("short of memory").then_some(())
    });
    agent.exec(&resize("--cancel")).succeeds();
    assert_eq!(pod.get()["metadata"]["generation"], 1);

    agent.exec(&resize("--request cpu=8")).exits(1).complains("the kubelet finds it infeasible");
    pod.wait_for_event("ResizeRefused", "Node didn't have enough capacity");
    let requested = || pod.get()["spec"]["containers"][0]["resources"]["requests"]["cpu"].take();
    assert_eq!(requested(), "10m");

    let line = format!("kubectl {}", agent.exec_line(&resize("--request cpu=1")));
    let mut deferred = Process::spawn(command(&line));
    patiently("the kubelet defers it", || pod.get().to_string().contains("Deferred").then_some(()));
    assert!(deferred.is_running());
    drop(blocker);
    deferred.wait().succeeds();
    assert_eq!(pod.status()["resources"]["requests"]["cpu"], "1");
}

#[test]
fn the_agent_s_token_changes_only_sizes_and_only_on_its_own_node() {
    let agent = Agent::in_control();
    let secrets = "var/run/secrets/kubernetes.io/serviceaccount";
    let token = on_node(&format!("cat /proc/{}/root/{secrets}/token", agent.pid()));
    let [own, foreign] = [("own", "node"), ("foreign", "elsewhere")].map(|(name, node)| {
        Pod::create_with(name, "idle", "32Mi", |pod| pod["spec"]["nodeName"] = json!(node))
    });
    let patch = json!({ "spec": { "containers": [
        { "name": "app", "resources": { "limits": { "memory": "64Mi" } } },
    ] } });
    // kubectl would first read the pod, which the agent's account may not do.
    let send = |path: &str, patch: &serde_json::Value| {
        run(&format!(
            "curl --silent --fail-with-body --cacert {} --oauth2-bearer {token} --request PATCH \
             --header Content-Type:application/strategic-merge-patch+json --data '{patch}' \
             https://10.96.0.1/api/v1/namespaces/default/pods/{path}",
            cluster::file("ca.crt").display(),
        ))
    };
    let resize = |pod: &Pod| send(&format!("{}/resize", pod.0), &patch);

    resize(&foreign).exits(22).prints("only the pods of its own node");
    own.wait_for("ready");
    resize(&own).succeeds();
    for other in [
        json!({ "spec": { "containers": [{ "name": "app", "image": "other" }] } }),
        json!({ "metadata": { "labels": { "app": "other" } } }),
        json!({ "metadata": { "annotations": { "cgwarden/autoscale-max": "memory=1Gi" } } }),
    ] {
        send(own.0, &other).exits(22).prints("nothing in a pod but its size");
    }
}
