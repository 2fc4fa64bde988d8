//! The rig itself: the guests are what they claim to be, and the workloads do what they say.

use std::env;
use std::time::Duration;

use cgwarden_tests::{Cgroup, Layout, MIB, machine, unprivileged};

#[test]
fn the_layout_is_the_one_asked_for() {
    let asked = match env::var("CGWARDEN_GUEST_LAYOUT").unwrap().as_str() {
        "v1" => Layout::V1,
        "hybrid" => Layout::Hybrid,
        _ => Layout::V2,
    };
    assert_eq!(machine().layout, asked);

    let parent = Cgroup::new("layout");
    let child = parent.child("child");
    assert_eq!((child.cpu_limit(), child.memory_limit()), (None, None));
    assert_eq!(child.dir("cpu") == child.dir("cpuacct"), asked != Layout::Hybrid);
    unprivileged("id -un").succeeds().prints("user");
}

#[test]
fn a_spinners_time_shows_in_the_kernels_file() {
    let cgroup = Cgroup::new("spinner");
    assert_eq!(cgroup.cpu_time(), Duration::ZERO);

    cgroup.run("workload spin --cpu 100ms").succeeds();

    assert!(cgroup.cpu_time() >= Duration::from_millis(100));
}

#[test]
fn clean_cache_gives_way_to_a_limit_and_a_hog_is_killed_by_it() {
    let cgroup = Cgroup::new("memory");
    let mut reader = cgroup.start("workload cache --mib 16");
    assert!(cgroup.memory() >= 16 * MIB);

    cgroup.set_memory_limit(12 * MIB);
    assert!(reader.is_running());
    drop(reader);

    cgroup.run("workload hog").exits(137);
    assert_eq!(cgroup.oom_kills(), 1);
}
