//! Steering pods by headroom, with the chart's extender and scheduler running on the real node.

use std::fs;

use cgwarden_tests::cluster::{self, RELEASE, get, kubectl, on_node, patiently, pid_on_node};
use cgwarden_tests::{MIB, cgwarden, fetch};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::pod::manifest;

const HOST: &str = "192.168.77.2";
const OFFERS: &str = "http://192.168.77.1:8000";

/// A node that has no kubelet. Its agent is a real daemon, which sees one slice of the real node.
struct Twin {
    name: &'static str,
    port: u16,
}

impl Twin {
    fn join(name: &'static str, port: u16) -> Self {
        on_node(&format!(
            "set -e; mkdir -p /opt/{name}; cd /opt/{name}
             busybox wget -q {OFFERS}/cgwarden {OFFERS}/workload; chmod +x *
             echo 'node.capacity = {{ cpu = 2, memory = \"200Mi\" }}' >config.toml
             echo 'accounting.peak_window = \"6s\"' >>config.toml
             systemctl start {name}.slice
             systemd-run --unit agent-{name} --same-dir ./cgwarden daemon --subtree /{name}.slice \
                 --config config.toml --state-dir . --socket api.sock --listen {HOST}:{port}"
        ));
        let room = json!({ "cpu": "2", "memory": "200Mi", "pods": "50" });
        cluster::apply(&json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": name, "labels": { "twin": "yes" } },
            "status": { "capacity": room, "allocatable": room },
        }));
        let mut agent = manifest(name, "idle", "1Mi");
        agent["metadata"]["namespace"] = json!(RELEASE);
        agent["metadata"]["labels"] = json!({
            "app.kubernetes.io/name": "cgwarden", "app.kubernetes.io/component": "agent", "twin": "yes",
        });
        agent["spec"]["nodeName"] = json!(name);
        agent["spec"]["containers"][0]["ports"] =
            json!([{ "name": "metrics", "containerPort": port }]);
        cluster::apply(&agent);
        let status = json!({ "status": { "phase": "Running", "podIP": HOST } });
        kubectl(&format!("patch -n {RELEASE} pod {name} --subresource status -p '{status}'"))
            .succeeds();
        Self { name, port }
    }

    /// Takes memory that nothing has requested.
    fn load(&self) {
        let name = self.name;
        on_node(&format!("systemd-run --slice {name}.slice /opt/{name}/workload hold --mib 165"));
        self.wait_until_unused(|bytes| bytes < 40 * MIB);
    }

    fn wait_until_unused(&self, condition: impl Fn(u64) -> bool) {
        patiently(&format!("{} reports its use", self.name), || {
            let (_, body) = fetch(&format!("{HOST}:{}", self.port), "/v1/headroom")?;
            let unused = serde_json::from_str::<Value>(&body).ok()?["unused"].take();
            unused["cpu_millicores"].as_u64()?;
            condition(unused["memory_bytes"].as_u64()?).then_some(())
        });
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        kubectl("delete pods --all-namespaces -l twin --force --wait=false");
        kubectl(&format!("delete node {}", self.name));
        on_node(&format!("systemctl stop agent-{0} {0}.slice; rm -r /opt/{0}", self.name));
    }
}

/// Submits pods to `scheduler` all at once, and returns the twins that they are bound to.
fn burst(scheduler: &str, count: usize, memory: &str) -> Vec<String> {
    let pod = |number| {
        let mut pod = manifest(&format!("steered-{number}"), "idle", memory);
        pod["metadata"]["labels"] = json!({ "twin": "yes" });
        pod["spec"]["nodeSelector"] = json!({ "twin": "yes" });
        pod["spec"]["schedulerName"] = json!(scheduler);
        pod
    };
    let pods = Vec::from_iter((0..count).map(pod));
    cluster::apply(&json!({ "apiVersion": "v1", "kind": "List", "items": pods }));
    let nodes = patiently("they are bound", || {
        let pods = get("pods -l twin");
        let node = |pod: &Value| pod["spec"]["nodeName"].as_str().map(str::to_owned);
        pods["items"].as_array()?.iter().map(node).collect()
    });
    kubectl("delete pods -l twin --force").succeeds();
    nodes
}

#[test]
fn pods_go_to_the_idle_node_and_are_still_scheduled_without_the_extender() {
    cluster::join_node();
    // An earlier test may have made it.
    kubectl(&format!("create namespace {RELEASE}"));
    on_node(&format!("busybox wget -qO- {OFFERS}/scheduler.tar | ctr -n k8s.io images import -"));
    let [idle, busy] = [Twin::join("idle", 9001), Twin::join("busy", 9002)];
    busy.load();
    idle.wait_until_unused(|bytes| bytes > 190 * MIB);
    let mut values = Agent::usual_values();
    values["scheduler"] =
        json!({ "enabled": true, "image": "localhost/scheduler:test", "timeout": "8s" });
    let _agent = Agent::install(&values);
    patiently("the extender has heard them all", || {
        let log = kubectl(&format!("logs -n {RELEASE} deployment/{RELEASE}-extender -c extender"));
        log.stdout.contains("3 of 3 agents report").then_some(())
    });

    assert!(burst("default-scheduler", 6, "8Mi").contains(&busy.name.to_owned()));
    assert_eq!(burst("cgwarden", 6, "8Mi"), [idle.name; 6]);

    let config = cluster::file("submitter.toml");
    fs::write(&config, "placement.timeout = '60s'\nsub_cluster.own.context = 'test'").unwrap();
    let place = format!("place --config {} --count 5 --set memory=50Mi --json", config.display());
    let own = cgwarden(&place).succeeds().json().remove(0)["sub_clusters"][0].take();
    assert!(own["count"] == 5 && own["left_out"] == json!([]), "{own}");
    assert!(own["nodes"].as_array().unwrap().iter().all(|it| it["node"] != busy.name), "{own}");

    let tiny = place.replace("5 --set memory=50Mi", "9000 --set memory=1Ki");
    let own = cgwarden(&tiny).json().remove(0)["sub_clusters"][0].take();
    let real = own["nodes"].as_array().unwrap().iter().find(|it| it["node"] == cluster::NODE);
    assert!(
        (100..110).contains(&real.unwrap()["fits"].as_u64().unwrap()),
        "it takes 110 pods: {own}"
    );

    let extender = pid_on_node("/bin/cgwarden extender").unwrap();
    for signal in ["STOP", "KILL"] {
        on_node(&format!("kill -{signal} {extender}"));
        assert_eq!(burst("cgwarden", 1, "8Mi").len(), 1);
    }
}
