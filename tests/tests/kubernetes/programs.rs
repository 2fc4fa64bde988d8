//! Real programs as Deployments, from an eighth of the limit that they need.

use cgwarden_tests::cluster::{self, get, kubectl, on_node, patiently};
use serde_json::json;

use crate::agent::Agent;
use crate::pod::{manifest, opt_in, scripted};

const REDIS: &str = "redis-server --save '' --enable-debug-command yes & \
    until redis-cli debug populate 40000 key 4000; do busybox sleep 1; done; echo loaded; wait";
const JVM: &str = "java -Xmx300m -XX:+UseSerialGC -cp /srv Churn && echo loaded; workload idle";

/// Its files come from the disk of real programs.
fn deploy(name: &str, script: &str, memory: &str) {
    let labels = json!({ "program": name });
    let mut pod = manifest("", "", "");
    pod["metadata"] = json!({ "labels": labels });
    opt_in(&mut pod);
    let mounts = [("usr", "/usr"), ("usr/lib", "/lib"), ("usr/lib64", "/lib64"), ("srv", "/srv")]
        .into_iter()
        .chain([
            ("etc/alternatives", "/etc/alternatives"),
            ("etc/java-21-openjdk", "/etc/java-21-openjdk"),
        ])
        .map(|(from, to)| json!({ "name": "programs", "subPath": from, "mountPath": to }));
    let spec = &mut pod["spec"];
    spec["containers"][0] = scripted("app", &format!("PATH=/bin:/usr/bin; {script}"), memory);
    spec["containers"][0]["volumeMounts"] = mounts.collect();
    spec["volumes"] = json!([{ "name": "programs", "hostPath": { "path": "/mnt" } }]);
    spec["restartPolicy"] = json!("Always");
    let template = json!({ "metadata": pod["metadata"], "spec": pod["spec"] });
    cluster::apply(&json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": name },
        "spec": { "selector": { "matchLabels": labels }, "template": template },
    }));
}

fn await_loaded(name: &str) {
    kubectl(&format!("rollout status deployment/{name}")).succeeds();
    patiently(&format!("{name} has done its work"), || {
        let [pod] = &get(&format!("pods -l program={name}"))["items"].as_array()?.clone()[..]
        else {
            return None;
        };
        let restarts = &pod["status"]["containerStatuses"][0]["restartCount"];
        assert_eq!(restarts, 0, "{}", cluster::account_of_itself());
        kubectl(&format!("logs {}", pod["metadata"]["name"]))
            .stdout
            .contains("loaded")
            .then_some(())
    });
}

#[test]
fn redis_and_a_jvm_live_through_a_rollout_and_an_upgrade_of_the_agent() {
    Agent::in_control();
    on_node("modprobe virtio_blk; grep -q /mnt /proc/mounts || mount /dev/vda /mnt");
    for (name, script, memory) in [("redis", REDIS, "28Mi"), ("jvm", JVM, "48Mi")] {
        deploy(name, script, memory);
        await_loaded(name);
    }

    for name in ["redis", "jvm"] {
        kubectl(&format!("rollout restart deployment/{name}")).succeeds();
        await_loaded(name);
    }
    let mut values = Agent::usual_values();
    values["logFormat"] = json!("json");
    let agent = Agent::install(&values);

    ["redis", "jvm"].into_iter().for_each(await_loaded);
    let kills = agent.exec("history --oom --json").succeeds().json();
    assert!(
        kills
            .iter()
            .all(|it| it["workload"] != "deployment/redis" && it["workload"] != "deployment/jvm")
    );
    kubectl("delete deployment redis jvm --cascade=foreground").succeeds();
}
