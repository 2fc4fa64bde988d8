//! `resize`: changing a running container's size, wholly or not at all.

use std::path::Path;

use cgwarden_tests::{Cgroup, Daemon, Layout, MIB, Process, cgwarden, machine, unprivileged};

use super::{limits, resize};

fn grows_and_shrinks_but_never_kills() {
    let mut job =
        Process::start("cgwarden run --name job --set cpu=1,memory=64Mi -- workload hold --mib 24");
    let cgroup = Cgroup::at("/cgwarden/job");

    cgwarden("resize job --set cpu=1.5,memory=128Mi").succeeds().prints("resized /cgwarden/job");
    assert_eq!(limits(&cgroup), (Some(1500), Some(128)));
    resize(&cgroup, "--set cpu=500m,memory=48Mi").succeeds();
    assert_eq!(limits(&cgroup), (Some(500), Some(48)));

    resize(&cgroup, "--set cpu=100m,memory=16Mi").exits(1).complains("cannot be reclaimed");
    let refusal = resize(&cgroup, "--set memory=16Mi --json").exits(1).row(&cgroup);
    assert_eq!(refusal["outcome"], "refused");
    assert!(refusal["memory_bytes"].as_u64().unwrap() >= 24 * MIB);
    assert_eq!(limits(&cgroup), (Some(500), Some(48)));
    assert!(job.is_running() && cgroup.oom_kills() == 0);

    resize(&cgroup, "--limit cpu=max,memory=max").succeeds();
    assert_eq!(limits(&cgroup), (None, None));
}

#[test]
fn a_container_is_resized_without_a_daemon() {
    grows_and_shrinks_but_never_kills();
}

#[test]
fn a_container_is_resized_through_the_daemon() {
    let mut daemon = Daemon::start("");
    grows_and_shrinks_but_never_kills();
    daemon.wait_for_log("cannot be reclaimed");
}

#[test]
fn a_shrink_below_clean_cache_succeeds() {
    let cgroup = Cgroup::new("cache");
    let mut reader = cgroup.start("workload cache --mib 32");
    assert!(cgroup.memory() >= 32 * MIB);

    resize(&cgroup, "--set memory=12Mi").succeeds();

    assert_eq!(cgroup.memory_limit(), Some(12 * MIB));
    assert!(cgroup.memory() <= 12 * MIB && reader.is_running());
    if machine().layout == Layout::V2 {
        assert_eq!(cgroup.read("memory.high"), "max");
    }
}

#[test]
fn requests_set_the_weight_and_the_protection() {
    let cgroup = Cgroup::new("requests");
    resize(&cgroup, "--request cpu=500m,memory=8Mi --limit memory=1G,pids=9").succeeds();

    if machine().layout == Layout::V2 {
        assert_eq!((cgroup.number("cpu.weight"), cgroup.number("memory.low")), (50, 8 * MIB));
    } else {
        assert_eq!(cgroup.number("cpu.shares"), 512);
    }
    assert_eq!((cgroup.cpu_limit(), cgroup.number("pids.max")), (None, 9));
    assert_eq!(cgroup.memory_limit(), Some(1_000_000_000 / 4096 * 4096));
}

#[test]
fn a_burst_and_a_swap_limit_move_along() {
    let cgroup = Cgroup::new("order");
    resize(&cgroup, "--set cpu=1,memory=32Mi").succeeds();
    let present = |file: &&str| cgroup.file(file).exists();
    let burst = ["cpu.max.burst", "cpu.cfs_burst_us"].into_iter().find(present);
    let with_swap = Some("memory.memsw.limit_in_bytes").filter(present);
    burst.inspect(|file| cgroup.write(file, 80_000));
    with_swap.inspect(|file| cgroup.write(file, 40 * MIB));

    for mib in [64, 16] {
        resize(&cgroup, &format!("--set cpu=200m,memory={mib}Mi")).succeeds();
        assert_eq!(limits(&cgroup), (Some(200), Some(mib)));
        with_swap.inspect(|file| assert_eq!(cgroup.number(file), (mib + 8) * MIB));
    }
}

#[test]
fn no_success_is_claimed_under_a_tighter_ancestor_or_another_owner() {
    let parent = Cgroup::new("tight");
    let (child, pod) = (parent.child("child"), Cgroup::create("/kubepods/pod1"));
    parent.set_memory_limit(32 * MIB);

    resize(&child, "--set cpu=1,memory=64Mi").exits(1).complains("limited to memory=32Mi");
    resize(&pod, "--set cpu=1").exits(1).complains("Kubernetes");

    assert_eq!([limits(&child), limits(&pod)], [(None, None); 2]);
}

#[test]
fn a_dry_run_and_a_paused_node_write_nothing() {
    let cgroup = Cgroup::new("idle");
    resize(&cgroup, "--set cpu=1,memory=32Mi --dry-run").succeeds().prints("would resize");
    cgwarden("pause").succeeds();
    resize(&cgroup, "--set cpu=1,memory=32Mi").exits(1).complains("cgwarden resume");
    assert_eq!(limits(&cgroup), (None, None));

    cgwarden("resume").succeeds();
    resize(&cgroup, "--set cpu=1,memory=32Mi").succeeds();
    assert_eq!(limits(&cgroup), (Some(1000), Some(32)));
}

#[test]
fn mistakes_get_the_cause_and_the_fix() {
    cgwarden("resize /nowhere --set cpu=1").exits(2).complains("no cgroup /nowhere");
    cgwarden("resize nobody --set cpu=1").exits(2).complains("no container named nobody");
    cgwarden("resize /a --set cpu=fast").exits(2).complains("as in 1.5 or 500m");
    cgwarden("resize /a").exits(2).complains("--set");
    unprivileged("cgwarden resize /a --set cpu=1").exits(2).complains("sudo");
}

#[test]
fn observing_leaves_no_state() {
    cgwarden("stat").succeeds();
    assert!(!Path::new("/var/lib/cgwarden").exists());
}
