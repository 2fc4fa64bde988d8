//! Pods by name: in metrics, records and Events.

use std::collections::BTreeMap;

use cgwarden_tests::cluster::{self, NODE, kubectl, patiently};
use cgwarden_tests::number;
use serde_json::json;

use crate::agent::Agent;
use crate::pod::{Pod, manifest};

type Labels = BTreeMap<String, String>;

/// The series of `name` about `pod` and its named containers. An empty label is no label.
fn series(scrape: &str, name: &str, pod: &str) -> BTreeMap<Labels, f64> {
    let parse = |line: &str| {
        let (labels, value) = line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} ")?;
        let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.map(|(key, value)| (key.to_owned(), value.trim_matches('"').to_owned()));
        let labels: Labels = pairs.filter(|(_, value)| !value.is_empty()).collect();
        let is_sandbox = labels.contains_key("name") && !labels.contains_key("container");
        (labels.get("pod")? == pod && !is_sandbox).then_some(())?;
        Some((labels, value.split(' ').next()?.parse().ok()?))
    };
    scrape.lines().filter_map(parse).collect()
}

#[test]
fn cadvisor_s_names_match_the_kubelet_s_own_label_for_label() {
    let agent = Agent::in_control();
    let pods = [
        Pod::create("spun", "spin --cpu 300ms --stay", "64Mi"),
        Pod::create("cached", "cache --mib 16 --file /cache", "64Mi"),
    ];
    pods[0].wait_for("done");
    pods[1].wait_for("ready");

    let subjects = ["container_cpu_usage_seconds_total", "container_memory_working_set_bytes"]
        .map(|name| pods.each_ref().map(|pod| (name, pod.0)));
    patiently("both have caught up with the quiet pods", || {
        let theirs =
            kubectl(&format!("get --raw /api/v1/nodes/{NODE}/proxy/metrics/cadvisor")).stdout;
        let ours = agent.metrics()?.0;
        let agree = |&(name, pod): &(&str, &str)| {
            let [ours, theirs] = [&ours, &theirs].map(|scrape| series(scrape, name, pod));
            // The kubelet has whole microseconds.
            let is_same = theirs.len() == 2
                && ours.keys().eq(theirs.keys())
                && ours.values().zip(theirs.values()).all(|(a, b)| (a - b).abs() < 2e-6);
            println!("{name}\n  ours   {ours:?}\n  theirs {theirs:?}");
            is_same
        };
        subjects.as_flattened().iter().all(agree).then_some(())
    });
}

#[test]
fn a_job_that_runs_for_under_a_second_has_a_named_record() {
    let agent = Agent::in_control();
    let mut spec = manifest("", "spin --cpu 20ms", "32Mi")["spec"].take();
    spec["containers"][0]["command"] = json!(["busybox", "true"]);

    cluster::apply(&json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": { "name": "brief" },
        "spec": { "template": { "spec": spec } },
    }));

    let record = patiently("it has a named record", || {
        let pod = cluster::get("pods -l job-name=brief")["items"][0]["metadata"]["name"].take();
        agent.records(&format!("default/{}/app", pod.as_str()?)).pop()
    });
    kubectl("delete job brief --wait=false").succeeds();
    assert_eq!([&record["namespace"], &record["container"]], ["default", "app"]);
    assert_eq!([&record["image"], &record["cpu_source"]], ["localhost/workload:test", "ebpf"]);
    assert!(record["incomplete"] == false && number(&record, "cpu_usage_ns") > 0, "{record}");
}

#[test]
fn an_oom_killed_container_has_its_event_and_its_count() {
    let agent = Agent::in_control();

    let pod = Pod::create("hog", "hog", "32Mi");

    pod.wait_for_event("OOMKilled", "killed workload");
    let record = patiently("it has a record", || agent.records("default/hog/app").pop());
    let kills = number(&record, "oom_kills");
    assert!(kills == 1 && pod.events("OOMKilled").len() == 1, "{record}");
    patiently("the count has outlived the container", || {
        let counts = series(&agent.metrics()?.0, "cgwarden_oom_kills_total", "hog");
        let own = counts.iter().filter(|(labels, _)| labels.contains_key("container"));
        (own.map(|(_, count)| count).sum::<f64>() == kills as f64).then_some(())
    });
}
