//! What is kept while the API server or the agent is away.

use cgwarden_tests::cluster::{Outage, on_node, patiently, pid_on_node};
use serde_json::json;

use crate::agent::Agent;
use crate::pod::{AWAIT_SIGNAL, Pod, container, manifest};

const STATIC_POD: &str = "/etc/kubernetes/manifests/static.json";

fn wait_until_gone(dir: &str) {
    patiently("its cgroup has gone", || {
        on_node(&format!("ls -d '{dir}' 2>&- || true")).is_empty().then_some(())
    });
}

#[test]
fn no_record_is_lost_and_no_counter_doubled_and_a_late_name_reaches_its_record() {
    let agent = Agent::in_control();
    let steady = Pod::create("steady", "spin --cpu 300ms --stay", "32Mi");
    let [seen, unseen] = ["seen", "unseen"].map(|name| Pod::create(name, "idle", "32Mi"));
    steady.wait_for("done");
    [&seen, &unseen].into_iter().for_each(|pod| pod.wait_for("ready"));
    let [steady_dir, seen_dir, unseen_dir] = [&steady, &seen, &unseen].map(Pod::dir);
    let counter = || {
        let id = format!("id=\"{}\"", steady_dir.strip_prefix("/sys/fs/cgroup")?);
        agent.metrics()?.value("container_cpu_usage_seconds_total", &id)
    };
    patiently("the agent knows their names", || {
        let stat = agent.exec("stat --count 1 --json").json();
        stat.iter().any(|row| row["name"] == "default/unseen/app").then_some(())
    });
    let before = patiently("it has a counter", counter);

    let outage = Outage::begin();
    // The kubelet runs a static pod by itself, and tells of it only once it can.
    let mut fixed = manifest("static", "idle", "32Mi");
    fixed["spec"]["initContainers"] = json!([container("once", "spin --cpu 20ms", "32Mi")]);
    fixed["spec"]["containers"][0]["command"] = json!(["busybox", "sleep", "54321"]);
    on_node(&format!("echo '{fixed}' >{STATIC_POD}; echo 1 >'{seen_dir}/cgroup.kill'"));
    patiently("its init container is over", || pid_on_node("busybox sleep 54321"));
    wait_until_gone(&seen_dir);
    let pid = agent.pid();
    patiently("the record is stored while the API server is away", || {
        let history = on_node(&format!("busybox nsenter -m -t {pid} /bin/cgwarden history"));
        history.contains("default/seen/app").then_some(())
    });
    on_node(&format!("kill -KILL {pid}; echo 1 >'{unseen_dir}/cgroup.kill'"));
    let after = patiently("a new agent counts without the API server", counter);
    drop(outage);

    let late = patiently("the name arrives", || agent.records("default/static-node/once").pop());
    assert_eq!([&late["pod_static"], &late["incomplete"]], [true, false]);
    agent.exec("resize default/static-node/app --set memory=64Mi").exits(1).complains("static");
    on_node(&format!("rm {STATIC_POD}"));
    assert_eq!(after.to_bits(), before.to_bits(), "{before} became {after}");
    for pod in [&seen, &unseen] {
        let records = agent.records(&format!("default/{}/app", pod.0));
        assert!(records.len() == 1 && records[0]["incomplete"] == false, "{records:?}");
    }
}

#[test]
fn with_the_api_server_away_a_stall_ends_before_the_probes_fail() {
    let _agent = Agent::in_control();
    let script = format!("{AWAIT_SIGNAL} workload hold --mib 58");
    let pod = Pod::scaled("patient", &script, |pod| {
        let probe = json!({ "exec": { "command": ["busybox", "true"] }, "timeoutSeconds": 5 });
        pod["spec"]["containers"][0]["livenessProbe"] = probe;
    });
    pod.wait_for_brake();
    let dir = pod.dir();
    let read = |file| on_node(&format!("cat '{dir}/{file}'")).trim().to_owned();

    let outage = Outage::begin();
    on_node(&format!("kill -USR1 $(head -n 1 '{dir}/cgroup.procs')"));
    patiently("its brake has been lifted", || (read("memory.high") == "max").then_some(()));
    assert!(!read("memory.events").contains("high 0"));
    drop(outage);

    pod.survives_until("ready");
    patiently("it is rescued after all", || {
        (read("memory.max") != (64 << 20).to_string()).then_some(())
    });
}
