//! The chart's profiles.

use std::fs;

use cgwarden_tests::cluster::{self, RELEASE, kubectl, on_node};
use cgwarden_tests::{number, run};
use serde_json::json;

use crate::agent::Agent;
use crate::pod::Pod;

/// Checks the numbers from within the agent's pod, and that this fits its memory limit.
pub fn assert_counts_right(agent: &Agent) {
    let own = agent.exec("stat --count 1 --json").succeeds().json();
    let own = own.iter().find(|row| row["pod"] == agent.name() && row["container"] == "agent");
    let own = own.unwrap();
    assert_eq!([&own["cpu_source"], &own["memory_source"]], ["ebpf", "ebpf"]);

    agent.exec("diff --duration 3s").succeeds();

    let dir = format!("/sys/fs/cgroup{}", own["cgroup"].as_str().unwrap());
    let peak: u64 = on_node(&format!("cat '{dir}/memory.peak'")).trim().parse().unwrap();
    let limit = number(own, "memory_limit_bytes");
    println!("the agent's pod peaked at {} of {} MiB", peak >> 20, limit >> 20);
    assert!(peak < limit && agent.status()["restartCount"] == 0);
}

#[test]
fn by_default_the_agent_observes_under_its_own_account() {
    let agent = Agent::install(&json!({}));
    let pod = Pod::create_with("observed", "idle", "32Mi", |pod| {
        pod["metadata"]["annotations"] = json!({ "cgwarden/profile": "minimum" });
    });
    pod.wait_for("ready");

    assert_eq!(agent.0["spec"]["serviceAccountName"], RELEASE);
    assert_counts_right(&agent);
    let over_ipv6 = "busybox wget -qO- http://[::1]:9747/healthz";
    assert_eq!(on_node(&format!("busybox nsenter -n -t {} {over_ipv6}", agent.pid())), "ok\n");
    agent.exec("resize default/observed/app --set memory=64Mi").exits(1).complains("only observes");
    let account = format!("--as system:serviceaccount:{RELEASE}:{RELEASE}");
    kubectl(&format!("auth can-i patch pods --subresource resize {account}")).exits(1).prints("no");
    assert!(pod.events("Adopted").is_empty());
}

#[test]
fn capabilities_can_stand_in_for_privilege() {
    let agent = Agent::install(&json!({ "privileged": false }));

    assert!(agent.0["spec"]["containers"][0]["securityContext"]["privileged"].is_null());
    assert_counts_right(&agent);
}

#[test]
fn helm_finds_no_fault_with_it() {
    let options = "deploy/helm/cgwarden --kube-version 1.34.0 --set control=true \
                   --set podMonitor.enabled=true,extender.enabled=true";
    run(&format!("helm lint --strict {options}")).succeeds();
    run(&format!("helm template {options}")).succeeds().prints("kind: PodMonitor");
}

/// The node's network plugin enforces no policy, and nothing here is OpenShift or GKE.
#[test]
fn the_api_server_takes_what_other_platforms_need() {
    let (values, objects) = (cluster::file("platforms.json"), cluster::file("platforms.yaml"));
    let from = json!([{ "namespaceSelector": { "matchLabels": { "team": "monitoring" } } }]);
    let all = json!({
        "control": true,
        "privileged": false,
        "openshift": true,
        "extender": { "enabled": true },
        "networkPolicy": { "enabled": true, "from": from },
    });
    fs::write(&values, all.to_string()).unwrap();
    let render =
        format!("helm template trial deploy/helm/cgwarden --kube-version 1.34.0 -f {values:?}");
    fs::write(&objects, run(&render).succeeds().stdout).unwrap();

    let taken = kubectl(&format!("create --dry-run=server --validate=strict -f {objects:?}"));

    taken.succeeds().prints("networkpolicy").prints("resourcequota");
}
