use cgwarden_tests::{Cgroup, Daemon, Signal, cgwarden, eventually};

use super::{charged, line_up, memory, queue, start, waiting};

#[test]
fn two_backlogged_queues_divide_the_node_by_dominant_share() {
    let _daemon = Daemon::start(
        r#"
        node.capacity = { cpu = 9, memory = "180Mi" }
        profile = { a = { cpu = 1, memory = "40Mi" }, b = { cpu = 3, memory = "10Mi" } }
        queue = { a = {}, b = {} }
        "#,
    );
    let mut blocker = start("blocker", "--profile maximum");
    let names = ["a0", "a1", "a2", "a3", "a4", "b0", "b1", "b2", "b3"];
    let mut tasks =
        names.map(|name| line_up(name, &format!("--queue {0} --profile {0}", &name[..1])));
    let running = || -> Vec<_> {
        names
            .into_iter()
            .filter(|name| !Cgroup::at(&format!("/cgwarden/{name}")).pids().is_empty())
            .collect()
    };

    blocker.stop(Signal::TERM);

    eventually("five run", || running().len() >= 5);
    assert_eq!((running(), waiting().len()), (vec!["a0", "a1", "a2", "b0", "b1"], 4));
    for (name, dominant) in [("a", "memory_bytes"), ("b", "cpu_millicores")] {
        let queue = queue(name);
        assert_eq!(
            (&queue["dominant_resource"], &queue["fair_share"]["cpu_millicores"]),
            (&dominant.into(), &4500.into())
        );
        assert!((queue["dominant_share"].as_f64().unwrap() - 2.0 / 3.0).abs() < 1e-9);
    }
    cgwarden("queues").succeeds().prints("67% memory").prints("the node is short of cpu=3");

    tasks[0].wait_for("ready");
    tasks[0].stop(Signal::TERM);
    eventually("the next of its queue takes its place", || {
        running() == ["a1", "a2", "a3", "b0", "b1"]
    });
}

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
fn profiles_are_overridden_and_normalised() {
    let _daemon = Daemon::start(
        r#"
        resource.memory = { step = "16Mi", maximum = "128Mi" }
        profile = { default = { memory = "32Mi" }, small = { cpu = "500m", memory = "16Mi" } }
        "#,
    );
    let _jobs = [start("plain", ""), start("odd", "--profile small --set memory=50Mi")];
    assert_eq!([memory("plain"), memory("odd")], [Some(32), Some(64)]);

    cgwarden("resize odd --profile small").succeeds().prints("to cpu=500m,memory=16Mi");
    cgwarden("resize odd --profile smal").exits(2).complains("`small`");
    cgwarden("resize odd --queue defualt").exits(2).complains("`default`");
    cgwarden("resize odd --set memory=129Mi").exits(1).complains("out of range");
    assert_eq!(charged(), 48);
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
