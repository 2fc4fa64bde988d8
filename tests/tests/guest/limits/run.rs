//! `run`: a command in a container of its own.

use std::time::Duration;

use cgwarden_tests::{
    Cgroup, CpuLimit, Daemon, MIB, Output, Process, Signal, cgwarden, eventually, run, unprivileged,
};
use serde_json::Value;

/// The closing summary of `run --json`.
fn summary(output: &Output) -> Value {
    serde_json::from_str(output.stderr.lines().last().unwrap()).unwrap()
}

#[test]
fn a_spinner_is_held_to_its_quota() {
    let mut job =
        Process::start("cgwarden run --name job --set cpu=250m,memory=64Mi -- workload spin");
    let cgroup = Cgroup::at("/cgwarden/job");
    let (quota, period) = (Duration::from_millis(25), Duration::from_millis(100));
    assert_eq!(cgroup.cpu_limit(), Some(CpuLimit { quota, period }));
    assert_eq!(cgroup.memory_limit(), Some(64 * MIB));

    eventually("it is throttled often", || cgroup.field("cpu.stat", "nr_throttled") >= 10);
    // The kernel notices an overrun late, and takes it out of the periods that follow.
    eventually("it has used no more than 25 ms a period", || {
        let used = cgroup.cpu_time();
        used <= quota * (cgroup.field("cpu.stat", "nr_periods") as u32 + 2)
    });

    job.stop(Signal::TERM).exits(128 + 15).complains("throttled");
    assert!(!cgroup.exists());
}

#[test]
fn a_hog_is_killed_and_reported_without_a_daemon() {
    let output = cgwarden("run --json --set memory=32Mi -- workload hog").exits(137);
    let summary = summary(&output);
    assert_eq!(summary["oom_killed"], true, "{output}");
    assert_eq!(summary["oom_kills"], 1, "{output}");
    assert_eq!(summary["cpu_source"], "ebpf", "{output}");
    assert!(summary["memory_peak_bytes"].as_u64().unwrap() >= 31 * MIB, "{output}");
}

#[test]
fn only_the_oom_killers_sigkill_is_an_oom_kill() {
    let mut daemon = Daemon::start("");
    cgwarden("run --set memory=32Mi -- workload hog").exits(137).complains("by the OOM killer");
    daemon.wait_for_log("the OOM killer killed workload");

    for (script, kills) in [("kill -9 $$", 0), ("workload hog; kill -9 $$", 1)] {
        let output = cgwarden(&format!("run --json --set memory=32Mi -- sh -c '{script}'"));
        let summary = summary(&output.exits(137));
        assert_eq!((&summary["oom_killed"], &summary["oom_kills"]), (&false.into(), &kills.into()));
    }
}

#[test]
fn it_ends_as_its_command_did_and_leaves_nothing() {
    let _daemon = Daemon::start("");
    cgwarden("run --name job -- sh -c 'cat /proc/self/cgroup; sleep 999 & exit 7'")
        .exits(7)
        .prints(":/cgwarden/job\n")
        .complains("1 leftover");
    cgwarden("run --name job -- no-such-command").exits(127).complains("no-such-command");
    cgwarden("run --name job -- /etc/passwd").exits(126);
    cgwarden("run --name job --dry-run --set cpu=1 -- false").succeeds().complains("would make");
    assert!(!Cgroup::at("/cgwarden/job").exists());
}

#[test]
fn a_name_is_taken_until_its_container_is_abandoned() {
    let _daemon = Daemon::start("");
    let mut first = Process::start("cgwarden run --name job -- workload idle");
    cgwarden("run --name job -- true").exits(125).complains("name is taken");
    first.stop(Signal::KILL);
    cgwarden("run --name job -- true").exits(125);

    Cgroup::at("/cgwarden/job").kill();
    cgwarden("run --name job -- true").succeeds();
}

#[test]
fn a_dry_run_daemon_leaves_an_abandoned_container_alone() {
    Process::start("cgwarden run --name job -- workload idle").stop(Signal::KILL);
    let job = Cgroup::at("/cgwarden/job");
    job.kill();
    let _daemon = Daemon::start_with("", "--dry-run");

    cgwarden("run --name job -- true").exits(125);

    assert!(job.exists());
}

#[test]
fn its_own_failures_are_explained_and_run_nothing() {
    cgwarden("run --set memory=500m -- touch /tmp/ran").exits(125).complains("512Mi");
    cgwarden("run --set example.com/gpu=1 -- touch /tmp/ran").exits(125).complains("node.capacity");
    unprivileged("cgwarden run -- touch /tmp/ran").exits(125).complains("sudo");
    run("test -e /tmp/ran").exits(1);
}
