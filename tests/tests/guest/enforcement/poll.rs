//! `poll`, in cgroups that have no memory controller.

use std::fs;

use cgwarden_tests::{Cgroup, Daemon, Layout, MIB, events, eventually, machine};

use super::{KILLED, TERMINATED, kill_of, listed, wait_until_managed};

const RULES: &str = "rule = [
    { match = '/batch/mapped-*', enforcement = 'poll', limits.memory = '64Mi', virtual_ratio = 4 },
    { match = '/batch/large', enforcement = 'poll', limits.memory = '512Mi' },
    { match = '/batch/*', enforcement = 'poll', limits.memory = '32Mi', grace = '2s' },
]";

const HOG: &str = "workload hold --mib 48";

fn job(batch: &Cgroup, name: &str) -> Cgroup {
    let job = batch.bare_child(name);
    if machine().layout != Layout::V2 {
        fs::remove_dir(job.dir("memory")).unwrap();
    }
    job
}

/// A hog dies in its second round, so every other container has been judged as aged by then.
fn await_two_rounds(batch: &Cgroup) {
    job(batch, "witness").run(HOG).exits(TERMINATED);
}

#[test]
fn a_hog_is_killed_with_104_and_its_record_has_the_evidence() {
    let batch = Cgroup::create("/batch");
    let (hog, unmanaged) = (job(&batch, "hog"), Cgroup::new("unmanaged"));
    let _daemon = Daemon::start(RULES);
    let mut bystander = unmanaged.start(HOG);

    let mut process = hog.spawn(HOG);
    process.wait().exits(TERMINATED);

    let kill = kill_of(&hog);
    assert_eq!(kill["status"], -104);
    assert_eq!(kill["limit_bytes"], 32 * MIB);
    assert!(kill["usage_bytes"].as_u64().unwrap() > 32 * MIB);
    assert_eq!(kill["processes"][0]["pid"], process.pid());
    assert_eq!(kill["processes"][0]["command_line"], HOG);
    assert_eq!(listed(&hog)["in_force"], "poll");
    assert!(bystander.is_running());
}

#[test]
fn a_large_mapping_is_killed_with_103_only_when_asked() {
    let batch = Cgroup::create("/batch");
    let (asked, unasked) = (job(&batch, "mapped-1"), job(&batch, "other"));
    let mut spared = unasked.start("workload map --mib 800");
    let _daemon = Daemon::start(RULES);

    asked.run("workload map --mib 800").exits(TERMINATED);

    let kill = kill_of(&asked);
    assert_eq!(kill["status"], -103);
    assert_eq!(kill["limit_bytes"], 256 * MIB);
    await_two_rounds(&batch);
    assert!(spared.is_running());
}

#[test]
fn a_process_that_only_forked_is_spared() {
    let batch = Cgroup::create("/batch");
    let large = job(&batch, "large");
    let _brood = large.start("workload brood --mib 300 --children 8");
    let _daemon = Daemon::start(RULES);
    wait_until_managed(&large);

    await_two_rounds(&batch);

    assert_eq!(large.pids().len(), 9);
}

#[test]
fn what_ignores_sigterm_is_killed_after_the_grace_and_its_cgroup_stays_usable() {
    let batch = Cgroup::create("/batch");
    let deaf = job(&batch, "deaf");
    let mut process = deaf.start(&format!("sh -c \"trap '' TERM; sleep 999 & exec {HOG}\""));
    let _daemon = Daemon::start(RULES);

    let tree = kill_of(&deaf)["processes"].as_array().unwrap().clone();
    process.wait().exits(KILLED);

    assert_eq!(tree.iter().map(|it| &it["depth"]).collect::<Vec<_>>(), [0, 1]);
    eventually("it is empty", || deaf.pids().is_empty());
    eventually("it can fork", || deaf.run("sh -c 'true & wait'").status == 0);
}

#[test]
fn a_dry_run_logs_each_kill_once_and_signals_nothing() {
    let batch = Cgroup::create("/batch");
    let (first, second) = (job(&batch, "first"), job(&batch, "second"));
    let mut daemon = Daemon::start_with(RULES, "--dry-run");

    let mut hog = first.start(HOG);
    daemon.wait_for_log("would kill /batch/first with status -104");
    let _later = second.start(HOG);
    daemon.wait_for_log("would kill /batch/second");

    assert_eq!(daemon.log().matches("would kill /batch/first").count(), 1);
    assert!(hog.is_running());
    assert!(events("--kind killed").is_empty());
}
