//! The rig itself: it leaves the host as it found it.

use std::time::Duration;

use cgwarden_tests::{Cgroup, eventually};

#[test]
fn every_cpu_workload_is_charged_to_a_subtree_that_is_then_removed() {
    let subtree = Cgroup::new("cgwarden-test");
    for workload in ["spin", "threads", "fork", "ping-pong", "migrate"] {
        let cgroup = subtree.child(workload);
        let _process = cgroup.start(&format!("workload {workload}"));
        eventually("it has run", || cgroup.cpu_time() > Duration::from_millis(50));
    }

    let dir = subtree.dir("cpu");
    drop(subtree);
    assert!(!dir.exists());
}
