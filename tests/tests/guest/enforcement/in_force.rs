//! What is in force when the mode that was asked for cannot be, and how the daemon guards itself.

use cgwarden_tests::{Cgroup, Daemon, cgwarden};

use super::{TERMINATED, kill_of, listed};

#[test]
fn elastic_without_a_capped_parent_falls_back_to_poll() {
    let job = Cgroup::create("/batch/job");
    let mut daemon = Daemon::start(
        "rule = [{ match = '/batch/*', enforcement = 'elastic', limits.memory = '32Mi' }]",
    );

    daemon.wait_for_log("`poll` is in force for /batch/job in place of `elastic`");
    job.run("workload hold --mib 48").exits(TERMINATED);

    assert_eq!(kill_of(&job)["mode"], "poll");
    assert_eq!(listed(&job)["enforcement"], "elastic");
    assert_eq!(listed(&job)["in_force"], "poll");
    daemon.stop();
    cgwarden("containers").succeeds().prints("no daemon runs");
}

#[test]
fn the_daemon_never_picks_its_own_cgroup() {
    let home = Cgroup::create("/batch/home");
    let mut holder = home.start("workload hold --mib 48");
    Daemon::configure(
        "rule = [{ match = '/batch/*', enforcement = 'poll', limits.memory = '32Mi' }]",
    );
    let mut daemon = home.spawn("cgwarden daemon");

    Cgroup::create("/batch/witness").run("workload hold --mib 48").exits(TERMINATED);

    assert!(daemon.is_running() && holder.is_running());
    assert!(listed(&home)["reason"].as_str().unwrap().contains("the daemon runs inside"));
    assert!(listed(&home)["in_force"].is_null());
}
