//! An upgrade on a node at work.

use std::fs;

use cgwarden_tests::{
    Cgroup, Daemon, MIB, Process, Signal, cgwarden, events, eventually, history, record, run,
};
use serde_json::Value;

const CONFIG: &str = "
    node.capacity.memory = '1Gi'
    queue.etl.weight = 2

    [[rule]]
    match = '/scaled'
    limits.memory = '64Mi'
    autoscale.max.memory = '256Mi'";

/// Whether `new` says all that `old` does. It may have more fields.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old.iter().all(|(key, it)| covers(&new[key], it)),
        (Value::Array(new), Value::Array(old)) => {
            old.iter().all(|old| new.iter().any(|new| covers(new, old)))
        }
        _ => new == old,
    }
}

/// What must outlast the upgrade, as the installed `cgwarden` reports it.
fn state() -> [Value; 4] {
    let lines = |command| cgwarden(command).succeeds().json();
    let pick = |lines: Vec<Value>, keys: &[&str]| -> Value {
        let fields =
            |line: &Value| Value::from_iter(keys.iter().map(|&key| (key, line[key].clone())));
        lines.iter().map(fields).collect()
    };
    [
        pick(lines("containers --json"), &["cgroup", "size", "class", "queue", "version"]),
        pick(lines("queues --json"), &["queue", "usage", "pending"]),
        history("").into(),
        events("").into(),
    ]
}

#[test]
fn an_upgrade_loses_nothing() {
    fs::copy("/released/cgwarden", "/tmp/released").unwrap();
    run("cmp -s /tmp/released /bin/cgwarden").exits(1);
    run("mount --bind /tmp/released /bin/cgwarden").succeeds();
    let mut daemon = Daemon::start(CONFIG);
    let scaled = Cgroup::create("/scaled");
    daemon.wait_for_log("resized /scaled");
    cgwarden("run --name victim --set memory=32Mi -- workload hog").exits(137);
    record("/cgwarden/victim");
    eventually("the kill is stored", || !events("--kind oom_kill").is_empty());
    let mut job =
        Process::start("cgwarden run --name job --queue etl --set memory=600Mi -- workload idle");
    let [manual, waiter] = ["manual", "waiter"].map(Cgroup::new);
    cgwarden(&format!("resize {manual} --set cpu=1,memory=32Mi")).succeeds();
    cgwarden(&format!("resize {manual} --set memory=48Mi")).succeeds();
    cgwarden(&format!("resize {waiter} --set memory=500Mi")).exits(3);
    cgwarden("pause").succeeds();
    let before = state();
    assert_eq!(before[1][0]["usage"]["memory_bytes"], (64 + 600 + 48) * MIB);

    run("umount -l /bin/cgwarden").succeeds();
    run("cmp -s /tmp/released /bin/cgwarden").exits(1);
    daemon.restart();

    for (new, old) in state().iter().zip(&before) {
        assert!(covers(new, old), "before: {old:#}\nafter: {new:#}");
    }
    cgwarden(&format!("resize {manual} --undo")).exits(1).complains("paused");
    cgwarden("resume").succeeds();
    cgwarden(&format!("resize {manual} --undo")).succeeds();
    assert_eq!((manual.memory_limit(), waiter.memory_limit()), (Some(32 * MIB), None));

    // The old `run` has the new daemon clear its container away, which makes room.
    job.stop(Signal::TERM).exits(143).complains("/cgwarden/job was ended by signal 15");
    assert_eq!(record("/cgwarden/job")["incomplete"], false);
    eventually("the pending resize is applied", || waiter.memory_limit() == Some(500 * MIB));

    eventually("it has its brake", || scaled.read("memory.high") != "max");
    let _holder = scaled.start("workload hold --mib 120");
    assert!(scaled.memory_limit() > Some(120 * MIB) && scaled.oom_kills() == 0);
}
