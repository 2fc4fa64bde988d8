//! A daemon that holds its socket and answers nothing.

use std::fs;

use cgwarden_tests::{Cgroup, Daemon, Process, Signal, cgwarden, command, eventually};

const SILENT: &str = "has not answered for 10s";

fn spawn(arguments: &str) -> Process {
    Process::spawn(command(&format!("cgwarden {arguments}")))
}

/// A `run` whose command exits with 7 once `/tmp/end` exists.
fn job(name: &str) -> Process {
    let script = "echo ready; until [ -e /tmp/end ]; do sleep 0.2; done; exit 7";
    spawn(&format!("run --name {name} --set memory=32Mi -- sh -c '{script}'")).ready()
}

fn waiting(arguments: &str) -> Process {
    let mut process = spawn(arguments);
    process.wait_until("it waits for room", |it| it.stderr().contains("is waiting"));
    process
}

#[test]
fn commands_give_up_on_a_stopped_daemon_and_wait_on_for_one_that_lives() {
    // The second daemon's client waits for longer than any of the first one's.
    let other = Cgroup::new("other");
    let flags = format!("--subtree {other} --state-dir /tmp/other --socket /tmp/other.sock");
    let mut daemon = Daemon::start("node.capacity.memory = '64Mi'");
    let mut alive = spawn(&format!("daemon {flags} --listen off --calculator cgroupfs"));
    alive.wait_until("it has started", |it| it.stderr().contains("started"));
    let mut blocker =
        spawn(&format!("run {flags} --name blocker --set memory=64Mi -- workload idle")).ready();
    let mut served = waiting(&format!("run {flags} --set memory=64Mi -- true"));
    let [mut patient, mut signalled] = ["patient", "signalled"].map(job);
    let mut queued = waiting("run --set memory=32Mi -- true");

    daemon.signal(Signal::STOP);
    fs::write("/tmp/end", "").unwrap();
    let [mut pause, mut doctor, mut events] = ["pause", "doctor --json", "events"].map(spawn);

    let container = Cgroup::at("/cgwarden/signalled");
    let children = format!("/proc/{0}/task/{0}/children", signalled.pid());
    eventually("its command has ended", || {
        container.pids().is_empty() && fs::read_to_string(&children).unwrap().is_empty()
    });
    signalled.stop(Signal::TERM).exits(7).complains("a signal came");
    patient.wait().exits(7).complains(SILENT);
    queued.wait().exits(125).complains(SILENT);
    pause.wait().exits(2).complains(SILENT);
    events.wait().succeeds().complains(SILENT).prints("/cgwarden/patient");
    let checks = doctor.wait().exits(1).json();
    assert!(
        checks.iter().any(|it| it["check"] == "daemon" && it["status"] == "fail"),
        "{checks:?}"
    );

    blocker.stop(Signal::TERM);
    served.wait().succeeds();
    daemon.signal(Signal::CONT);
    eventually("what was left is cleared away", || {
        !container.exists() && cgwarden("containers --json").succeeds().json().is_empty()
    });
}
