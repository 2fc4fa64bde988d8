//! Bursts at full speed, to four times a limit of 64 MiB.

use cgwarden_tests::cluster::{self, get, patiently};
use cgwarden_tests::{MIB, number, repetitions};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::pod::{AWAIT_SIGNAL, Pod, container};

const BURST: &str = "workload hold --mib 256";

/// Every other one comes with the first instruction, and the rest once it is managed.
fn survive(name: &str, count: usize, amend: fn(&mut Value), check: fn(&Pod)) {
    for trial in 0..count {
        // Under a name that has been seen, it would begin with what that has needed.
        let (name, is_later) = (format!("{name}-{trial}").leak(), trial % 2 == 1);
        let wait = if is_later { AWAIT_SIGNAL } else { "" };
        let pod = Pod::scaled(name, &format!("{wait} {BURST}"), amend);
        if is_later {
            pod.wait_for_brake();
            pod.signal();
        }
        pod.survives_until("ready");
        check(&pod);
        pod.remove();
    }
}

#[test]
fn one_at_the_start_or_later_survives_and_the_request_stays() {
    let _agent = Agent::in_control();
    survive(
        "burst",
        repetitions(2, 40),
        |_| {},
        |pod| {
            assert_eq!(pod.resources()["requests"]["memory"], "32Mi");
            assert!(pod.read("memory.high").parse::<u64>().is_ok_and(|it| it > 256 * MIB));
        },
    );
}

#[test]
fn one_survives_on_a_node_that_is_fully_requested() {
    let agent = Agent::in_control();
    let free = patiently("the earlier pods have gone", || {
        let root = agent.exec("queues --json").succeeds().json().swap_remove(0);
        let free = number(&root["max"], "memory_bytes") - number(&root["usage"], "memory_bytes");
        get("pods")["items"][0].is_null().then_some(free)
    });
    let filler = Pod::create("filler", "idle", &(free - 32 * MIB).to_string());
    filler.wait_for("ready");

    survive("packed", repetitions(1, 20), |_| {}, |_| {});
}

#[test]
fn one_survives_beside_a_sidecar() {
    let _agent = Agent::in_control();
    let with_sidecar = |pod: &mut Value| {
        pod["spec"]["initContainers"] = json!([container("proxy", "hold --mib 8", "32Mi")]);
        pod["spec"]["initContainers"][0]["restartPolicy"] = json!("Always");
    };
    survive("flanked", repetitions(1, 20), with_sidecar, |pod| {
        assert_eq!(pod.get()["spec"]["initContainers"][0]["resources"]["limits"]["memory"], "32Mi");
    });
}

#[test]
fn one_survives_while_the_cpu_is_being_raised() {
    let _agent = Agent::in_control();
    let throttled = |pod: &mut Value| {
        pod["metadata"]["annotations"]["cgwarden/autoscale-max"] = json!("cpu=2,memory=1Gi");
        pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] = json!("200m");
    };
    survive("hurried", repetitions(1, 20), throttled, |pod| {
        pod.wait_for_event("Resized", "throttled");
    });
}

#[test]
fn a_guaranteed_pod_grows_with_its_request() {
    let _agent = Agent::in_control();
    let guaranteed = |pod: &mut Value| {
        let size = json!({ "cpu": "1", "memory": "64Mi" });
        pod["spec"]["containers"][0]["resources"] = json!({ "requests": size, "limits": size });
    };
    survive("promised", repetitions(1, 10), guaranteed, |pod| {
        assert_eq!(pod.resources()["requests"], pod.resources()["limits"]);
    });
}

#[test]
fn what_an_earlier_run_left_in_a_memory_volume_counts_too() {
    let _agent = Agent::in_control();
    let script = "if [ -e /left/file ]; then workload hold --mib 100; \
                  else busybox dd if=/dev/zero of=/left/file bs=1M count=40; fi";
    let pod = Pod::scaled("heir", script, |pod| {
        pod["spec"]["restartPolicy"] = json!("Always");
        pod["spec"]["volumes"] = json!([{ "name": "left", "emptyDir": { "medium": "Memory" } }]);
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{ "name": "left", "mountPath": "/left" }]);
    });

    pod.wait_for("ready");

    assert_eq!(pod.status()["restartCount"], 1, "{}", cluster::account_of_itself());
}

#[test]
fn a_throttled_start_has_the_ceiling_until_it_is_ready() {
    let _agent = Agent::in_control();
    let script = "workload spin --cpu 6s; busybox nc -ll -p 80 -e busybox true";
    let pod = Pod::scaled("starter", script, |pod| {
        pod["metadata"]["annotations"]["cgwarden/autoscale-max"] = json!("cpu=2");
        let app = &mut pod["spec"]["containers"][0];
        app["resources"]["limits"]["cpu"] = json!("100m");
        app["readinessProbe"] = json!({ "tcpSocket": { "port": 80 }, "periodSeconds": 3 });
    });

    pod.wait_for_event("Resized", "while it starts");
    pod.wait_for_event("Resized", "as it has started");

    let steps = pod.events("Resized");
    assert!(
        steps[0].contains("to cpu=2,") && steps.iter().all(|it| it.contains("requests cpu=10m")),
        "{steps:#?}"
    );
    assert!(pod.resources()["limits"]["cpu"].as_str().unwrap().ends_with('m'), "{steps:#?}");
}
