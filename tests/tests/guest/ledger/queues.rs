use cgwarden_tests::{Cgroup, Daemon, Signal, cgwarden, eventually};

use super::{charged, line_up, start, waiting};

#[test]
fn a_declared_type_is_counted_and_a_launch_that_gives_up_leaves_the_line() {
    let _daemon = Daemon::start("node.capacity = { 'example.com/gpu' = 1 }");
    let mut holder = start("holder", "--set example.com/gpu=1");
    let (mut quitter, stayer) = (
        line_up("quitter", "--set example.com/gpu=1"),
        line_up("stayer", "--set example.com/gpu=1"),
    );
    cgwarden("run --set cpu=1 -- true").succeeds();
    cgwarden("run --no-wait --set example.com/gpu=1 -- true")
        .exits(125)
        .complains("short of example.com/gpu=1");
    cgwarden("run --set example.com/gpu=2 -- true").exits(125).complains("the node has 1");
    quitter
        .wait_until("it says why", |it| it.stderr().contains("is waiting: the node is short of"));

    quitter.stop(Signal::INT).exits(130);
    eventually("it has left", || waiting().len() == 1);
    holder.stop(Signal::TERM);

    let _running = stayer.ready();
    assert!(!Cgroup::at("/cgwarden/quitter").exists());
}

#[test]
fn without_a_daemon_nothing_is_promised_twice_and_nothing_waits() {
    Daemon::configure("node.capacity.memory = '100Mi'");
    let _job = start("job", "--calculator cgroupfs --set memory=60Mi");

    cgwarden("run --calculator cgroupfs --set memory=60Mi -- true")
        .exits(125)
        .complains("run the daemon");
    cgwarden("run --calculator cgroupfs --request memory=40Mi --limit memory=60Mi -- true")
        .succeeds();

    let _daemon = Daemon::start("node.capacity.memory = '100Mi'");
    assert_eq!(charged(), 60);
}

#[test]
fn a_killed_run_gives_its_room_back_once_its_container_is_empty() {
    let _daemon = Daemon::start("");
    let mut job = start("job", "--set memory=32Mi");
    job.stop(Signal::KILL);
    Cgroup::at("/cgwarden/job").kill();

    eventually("it is cleared away", || !Cgroup::at("/cgwarden/job").exists() && charged() == 0);
}

#[test]
fn a_name_that_is_taken_while_its_launch_waits_is_left_alone() {
    let _daemon = Daemon::start("node.capacity.memory = '100Mi'");
    let mut blocker = start("blocker", "--set memory=100Mi");
    let mut late = line_up("job", "--set memory=50Mi");
    let foreign = Cgroup::create("/cgwarden/job");

    blocker.stop(Signal::TERM);

    late.wait().exits(125).complains("cannot make /cgwarden/job");
    assert!(foreign.exists() && foreign.memory_limit().is_none());
}
