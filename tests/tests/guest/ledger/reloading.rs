use cgwarden_tests::{Cgroup, Daemon, MIB, Process, Signal, cgwarden, command, eventually};

use super::charged;

fn rule(mib: u64) -> String {
    format!(
        "node.capacity.memory = '100Mi'\n[[rule]]\nmatch = '/batch/*'\nlimits.memory = '{mib}Mi'"
    )
}

#[test]
fn the_daemon_follows_its_file_and_keeps_the_last_good_one() {
    let mut daemon = Daemon::start(&rule(16));
    let batch = Cgroup::create("/batch");
    let (job, by_hand) = (batch.child("job"), batch.child("by-hand"));
    eventually("both are charged", || charged() == 32);
    cgwarden("resize /batch/by-hand --set memory=20Mi").succeeds();

    Daemon::configure(&rule(24));
    eventually("the new rule applies", || job.memory_limit() == Some(24 * MIB));

    Daemon::configure(&rule(32).replace("limits", "limtis"));
    daemon.wait_for_log("keeping the old configuration");
    let is_refused = || Daemon::fetch("/metrics").1.contains("\ncgwarden_agent_config_refused 1");
    assert!(is_refused());
    let late = batch.child("late");
    eventually("the old rule still applies", || late.memory_limit() == Some(24 * MIB));

    Daemon::configure("accounting.interval = '2s'");
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("wait for a restart");
    assert!(!is_refused());
    eventually("only the manual size is still managed", || charged() == 20);
    assert_eq!([&job, &by_hand].map(Cgroup::memory_limit), [Some(24 * MIB), Some(20 * MIB)]);
}

#[test]
fn a_hangup_without_a_file_is_no_error() {
    let mut daemon = Process::spawn(command("cgwarden daemon"));
    daemon.wait_until("it has started", |it| it.stderr().contains("started"));

    daemon.signal(Signal::HUP);

    daemon.wait_until("it has looked", |it| it.stderr().contains("to reload"));
    assert!(!daemon.stderr().contains("ERROR"), "{}", daemon.stderr());
}

#[test]
fn one_daemon_has_a_state_folder_and_only_root_its_socket() {
    let _daemon = Daemon::start("");
    let cgroup = Cgroup::new("guarded");

    cgwarden("daemon --socket /tmp/second.sock")
        .exits(2)
        .complains("another daemon is using the state folder");
    cgwarden(&format!("resize {cgroup} --set cpu=1 --socket /tmp/none"))
        .exits(2)
        .complains("a daemon controls");
    cgwarden("run --calculator cgroupfs -- true").exits(125).complains("another --calculator");
    cgwarden_tests::unprivileged(&format!("cgwarden resize {cgroup} --set cpu=1"))
        .exits(2)
        .complains("only root");

    assert_eq!(cgroup.cpu_limit(), None);
}
