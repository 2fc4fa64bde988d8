//! A release of Kubernetes from before a memory limit could be lowered.

use cgwarden_tests::cluster::{NODE, get, patiently};
use cgwarden_tests::run;
use serde_json::json;

use crate::agent::Agent;
use crate::chart::assert_counts_right;
use crate::pod::Pod;

#[test]
fn the_agent_observes_and_control_is_refused() {
    let agent = Agent::install(&json!({}));
    let _pod = Pod::create("brief", "spin --cpu 200ms", "32Mi");

    let version = get(&format!("node/{NODE}"))["status"]["nodeInfo"]["kubeletVersion"].take();
    assert!(version.as_str().unwrap().starts_with("v1.33."), "{version}");
    let record = patiently("it has a record", || agent.records("default/brief/app").pop());
    assert_eq!(record["cpu_source"], "ebpf");
    assert_counts_right(&agent);
    run("helm install other deploy/helm/cgwarden --set control=true")
        .exits(1)
        .complains("control needs Kubernetes 1.34");
}
