//! The limit from which a rule scales a container that is already running.

use cgwarden_tests::{Cgroup, Daemon, MIB, eventually};

#[test]
fn a_container_that_has_outgrown_the_rule_s_limit_is_adopted_at_what_it_needs() {
    let cgroup = Cgroup::create("/running");
    let mut holder = cgroup.start("workload hold --mib 40");

    let _daemon = Daemon::start(
        "[[rule]]\nmatch = '/running'\nlimits.memory = '16Mi'\nautoscale.max.memory = '256Mi'",
    );

    eventually("it has a limit", || cgroup.memory_limit().is_some());
    assert!((44..72).contains(&(cgroup.memory_limit().unwrap() / MIB)));
    let _more = cgroup.start("workload grow --mib 60 --every 20ms");
    assert!(holder.is_running());
}

#[test]
fn a_rule_without_limits_starts_from_the_one_that_is_there_and_keeps_its_multiple() {
    let cgroup = Cgroup::create("/running");
    cgroup.set_memory_limit(32 * MIB);
    let mut daemon = Daemon::start("[[rule]]\nmatch = '/running'\nautoscale.max.memory = '4x'");
    daemon.wait_for_log("/running");

    let _holder = cgroup.start("workload grow --mib 50 --every 20ms");
    daemon.restart();
    cgroup.run("workload grow --mib 500 --every 20ms").exits(137);

    assert_eq!(cgroup.memory_limit(), Some(128 * MIB));
}
