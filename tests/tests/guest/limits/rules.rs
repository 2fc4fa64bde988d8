//! The daemon's rules: sizes for cgroups that others make.

use std::fs;

use cgwarden_tests::{Cgroup, Daemon, Layout, MIB, cgwarden, eventually, machine};

use super::limits;

const RULES: &str = r#"
[[rule]]
match = "/batch/big"
limits = { cpu = "1", memory = "64Mi" }

[[rule]]
match = "/batch/**"
limits = { cpu = "250m", memory = "32Mi" }
"#;

const BIG: (Option<u128>, Option<u64>) = (Some(1000), Some(64));
const SMALL: (Option<u128>, Option<u64>) = (Some(250), Some(32));

#[test]
fn rules_reach_the_outermost_matches_old_and_new_and_no_others() {
    let batch = Cgroup::create("/batch");
    let (big, bystander) = (batch.child("big"), Cgroup::new("bystander"));
    let inner = big.child("inner");
    let _daemon = Daemon::start(RULES);
    eventually("the old cgroup is limited", || limits(&big) == BIG);

    let new = batch.child("new");
    eventually("the new cgroup is limited", || limits(&new) == SMALL);

    assert_eq!([&batch, &inner, &bystander].map(limits), [(None, None); 3]);
}

#[test]
fn a_controller_that_comes_late_gets_its_limit() {
    let batch = Cgroup::create("/batch");
    let late = batch.bare_child("late");
    let v2 = machine().layout == Layout::V2;
    if !v2 {
        fs::remove_dir(late.dir("memory")).unwrap();
    }
    let mut daemon = Daemon::start(RULES);
    daemon.wait_for_log("it has no memory controller");

    if v2 {
        batch.write("cgroup.subtree_control", "+cpu +memory");
    } else {
        fs::create_dir(late.dir("memory")).unwrap();
    }

    eventually("it is limited", || limits(&late) == SMALL);
}

#[test]
fn a_manual_resize_beats_the_rule_after_a_restart() {
    let batch = Cgroup::create("/batch");
    let job = batch.child("job");
    let mut daemon = Daemon::start(RULES);
    eventually("it is limited", || limits(&job) == SMALL);
    cgwarden("resize /batch/job --set memory=48Mi").succeeds();

    daemon.kill();
    // Cgroups get their turns in order, so this one's limits show that the other has had its own.
    let witness = batch.child("witness");
    daemon.restart();
    eventually("the witness is limited", || limits(&witness) == SMALL);

    assert_eq!(job.memory_limit(), Some(48 * MIB));
}

#[test]
fn a_dry_run_logs_its_decisions_and_writes_nothing() {
    let job = Cgroup::create("/batch/job");
    let mut daemon = Daemon::start_with(RULES, "--dry-run");
    daemon.wait_for_log("to cpu=250m,memory=32Mi");
    cgwarden("resize /batch/job --set cpu=1").exits(1).complains("--dry-run");
    assert_eq!(limits(&job), (None, None));

    daemon.wait_for_log("this is a dry run");
    assert_eq!(Daemon::get("/v1/agent")["dry_run"], true);
    assert!(Daemon::fetch("/metrics").1.contains("\ncgwarden_agent_in_control 0"));
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line() {
    Daemon::configure("[[rule]]\nmatch = '/a'\nlimit = { cpu = 1 }\n");
    cgwarden("daemon").exits(2).complains("config.toml:3: unknown key `limit`");
}
