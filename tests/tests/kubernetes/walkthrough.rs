//! The manual's first steps in a cluster.

use std::os::unix::fs::symlink;

use cgwarden_tests::cluster::{self, RELEASE};
use cgwarden_tests::{run, walkthrough};

#[test]
fn a_pod_is_killed_advised_rescued_and_given_back() {
    cluster::join_node();
    run(&format!("helm uninstall {RELEASE} --namespace {RELEASE} --ignore-not-found --wait"))
        .succeeds();
    let dir = tempfile::tempdir().unwrap();
    symlink(std::env::current_dir().unwrap().join("deploy"), dir.path().join("deploy")).unwrap();
    // An earlier test may have made it.
    _ = symlink("cgwarden", cluster::file("kubectl-cgwarden"));
    // The node has no registry, but has images that stand in.
    let page = include_str!("../../../docs/first-cluster.md")
        .replace("REGISTRY/cgwarden", "localhost/cgwarden,image.tag=test")
        .replace("image: busybox", "image: localhost/workload:test")
        .replace(
            "$ kubectl cgwarden",
            &format!("$ PATH={}:$PATH kubectl cgwarden", cluster::file("").display()),
        );

    let printed = walkthrough::follow(&page, dir.path());

    for words in ["OOM killer", "memory", "would", "autoscaling", "to memory=64Mi"] {
        assert!(printed.contains(words), "nothing says {words:?}");
    }
}
