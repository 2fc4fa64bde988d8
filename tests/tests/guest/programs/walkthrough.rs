//! The manual's first steps on a host.

use std::fs;
use std::path::Path;

use cgwarden_tests::{run, walkthrough};

#[test]
fn redis_is_killed_advised_rescued_and_given_back() {
    fs::copy("/cgwarden.deb", "/data/cgwarden_0.2.0_amd64.deb").unwrap();

    let page = include_str!("../../../../docs/first-host.md");
    let printed = walkthrough::follow(page, Path::new("/data"));

    for words in ["OOM killer", "MemoryMax=96M", "would", "autoscaling", "MemoryMax=67108864"] {
        assert!(printed.contains(words), "nothing says {words:?}");
    }
    run("systemctl stop redis-server").succeeds();
}
