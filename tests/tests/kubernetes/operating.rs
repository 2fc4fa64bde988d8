//! What an operator does for a whole cluster.

use std::os::unix::fs::symlink;

use cgwarden_tests::cluster::{self, RELEASE, get, kubectl, on_node, patiently};
use cgwarden_tests::{Output, run};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::pod::{AWAIT_SIGNAL, Pod, manifest, scripted};

fn plugin(arguments: &str) -> Output {
    // An earlier test may have made it.
    _ = symlink("cgwarden", cluster::file("kubectl-cgwarden"));
    let path = format!("{}:{}", cluster::file("").display(), std::env::var("PATH").unwrap());
    run(&format!("env PATH={path} kubectl cgwarden {arguments}"))
}

fn brakes() -> String {
    on_node(
        "busybox find /sys/fs/cgroup/kubepods* -name memory.high | busybox xargs grep -sv max || true",
    )
}

/// The newest pod of the Deployment, once it has printed `text`.
fn newest(text: &str) -> Value {
    patiently(&format!("its only pod prints {text:?}"), || {
        let [pod] = &get("pods -n shop")["items"].as_array()?.clone()[..] else { return None };
        let log = kubectl(&format!("logs -n shop {}", pod["metadata"]["name"])).stdout;
        (log.contains(text) && pod["status"]["phase"] == "Running").then(|| pod.clone())
    })
}

#[test]
fn a_namespace_opts_in_its_next_pod_begins_as_the_last_ended_and_the_plugin_shows_it() {
    let agent = Agent::in_control();
    let metadata =
        json!({ "name": "shop", "annotations": { "cgwarden/autoscale-max": "cpu=1,memory=1Gi" } });
    cluster::apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
    let deploy = |script| {
        let (mut spec, labels) = (manifest("", "", "")["spec"].take(), json!({ "app": "web" }));
        (spec["containers"][0], spec["restartPolicy"]) =
            (scripted("app", script, "64Mi"), json!("Always"));
        cluster::apply(&json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": { "name": "web", "namespace": "shop" },
            "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": spec } },
        }));
    };
    deploy("workload hold --mib 150");
    assert_eq!(newest("ready")["status"]["containerStatuses"][0]["restartCount"], 0);

    deploy("echo second; workload idle");

    let pod = newest("second")["metadata"]["name"].as_str().unwrap().to_owned();
    let events = patiently("it has a head start", || {
        Some(plugin(&format!("events {pod} -n shop")).stdout)
            .filter(|it| it.contains("what its workload has needed"))
    });
    let stat = plugin(&format!("stat {pod} --count 1 -n shop")).succeeds().stdout;
    let listed = plugin(&format!("containers {pod} -n shop")).succeeds().stdout;
    for text in [events, stat, listed] {
        assert!(text.contains(&format!("shop/{pod}/app")) && !text.contains("kubepods"), "{text}");
    }
    patiently("its past is known", || {
        Some(plugin(&format!("why {pod} -n shop")).stdout)
            .filter(|it| it.contains(&format!("shop/{pod}")))
    });
    patiently("it is advised", || {
        Some(plugin(&format!("recommend {pod} -n shop")).stdout)
            .filter(|it| it.contains("kubectl patch deployment web -n shop"))
    });
    let record = plugin("history node/node --json")
        .succeeds()
        .json()
        .into_iter()
        .find(|it| it["namespace"] == "shop" && it["container"] == "app");
    let record = record.unwrap();
    assert_eq!(
        [&record["workload"], &record["requests"]["cpu_millicores"]],
        [&json!("deployment/web"), &json!(10)]
    );
    let (metrics, label) = (agent.metrics().unwrap(), format!("pod=\"{pod}\",container=\"app\""));
    assert_eq!(metrics.value("cgwarden_cpu_request_cores", &label), Some(0.01));
    assert_eq!(
        metrics.value(
            "cgwarden_workload_info",
            &format!("{label},workload_type=\"deployment\",workload=\"web\"")
        ),
        Some(1.0)
    );

    kubectl("create clusterrolebinding viewer --clusterrole view --user viewer").succeeds();
    plugin(&format!("resize {pod} -n shop --set memory=99Mi --as viewer"))
        .exits(1)
        .complains("pods/exec");
    kubectl("delete clusterrolebinding/viewer namespace/shop --wait=false").succeeds();
}

#[test]
fn one_value_pauses_it_and_neither_a_kill_nor_an_uninstall_leaves_a_brake() {
    let agent = Agent::in_control();
    let pod = Pod::scaled(
        "left",
        &format!("workload spike --mib 100; echo over; {AWAIT_SIGNAL}"),
        |_| {},
    );
    pod.survives_until("over");
    let await_brakes =
        |what, are_on| patiently(what, || (brakes().is_empty() != are_on).then_some(()));
    let pause = |is_paused: bool| {
        let mut values = Agent::usual_values();
        values["paused"] = json!(is_paused);
        cluster::helm_install(&values);
        // A change to its pod spares the test the minute until the kubelet looks at the ConfigMap.
        kubectl(&format!(
            "annotate -n {RELEASE} pod/{} paused={is_paused} --overwrite",
            agent.name()
        ))
        .succeeds();
        await_brakes("the agent has followed", !is_paused);
    };

    pause(true);
    agent.exec("resume").exits(2).complains("`paused` in the chart");
    pause(false);

    // Stopped, the kubelet brings no other agent that could lift them.
    let own = format!("/sys/fs/cgroup$(cut -d: -f3 /proc/{}/cgroup)", agent.pid());
    on_node(&format!("systemctl kill -s STOP kubelet; echo 1 >{own}/cgroup.kill"));
    await_brakes("the guardian has lifted them", false);
    on_node("systemctl kill -s CONT kubelet");
    await_brakes("the next agent has set them", true);

    let pins = || on_node("ls /sys/fs/bpf/cgwarden");
    assert_ne!(pins(), "");
    run(&format!("helm uninstall {RELEASE} --namespace {RELEASE}")).succeeds();
    await_brakes("the last guardian has lifted them", false);
    patiently("the last agent has left no program", || pins().is_empty().then_some(()));
    assert_ne!(pod.read("memory.max"), (64 << 20).to_string());
    plugin("restore --all --dry-run").succeeds().prints("default/left/app from memory=");
    plugin("restore left").succeeds();
    patiently("it has its first size", || {
        (pod.read("memory.max") == (64 << 20).to_string()).then_some(())
    });
}
