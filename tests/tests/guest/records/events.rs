//! `events`.

use cgwarden_tests::{Cgroup, Daemon, Process, Signal, cgwarden, command, events};
use serde_json::json;

use super::column;

#[test]
fn a_follower_misses_and_repeats_nothing_across_a_restart() {
    let mut daemon = Daemon::start("");
    cgwarden("pause").succeeds();
    let mut follower = Process::spawn(command("cgwarden events --follow --json"));
    follower.wait_for("paused");

    daemon.kill();
    cgwarden("resume").succeeds();
    daemon.restart();
    cgwarden("run -- true").succeeds();
    follower.wait_for("finished");

    let seen = follower.stop(Signal::TERM).json();
    assert_eq!(column(&seen, "kind"), json!(["paused", "resumed", "gap", "launched", "finished"]));
    assert_eq!(column(&seen, "sequence"), json!([1, 2, 3, 4, 5]));
    assert_eq!(events("--after 3"), seen[3..]);
    assert_eq!(events("--kind paused,resumed"), seen[..2]);
}

#[test]
fn a_resize_and_a_refusal_carry_their_reasons() {
    let (cgroup, other) = (Cgroup::new("sized"), Cgroup::new("other"));
    let _holder = cgroup.start("workload hold --mib 32");
    cgwarden(&format!("resize {other} --set cpu=1")).succeeds();
    cgwarden(&format!("resize {cgroup} --set memory=128Mi")).succeeds();
    let refusal = cgwarden(&format!("resize {cgroup} --json --set memory=16Mi")).exits(1);

    let stored = events(cgroup.path());
    assert_eq!(column(&stored, "kind"), json!(["resized", "refused"]));
    assert_eq!(stored[1]["readings"], refusal.row(&cgroup));
    cgwarden(&format!("events {cgroup}"))
        .succeeds()
        .prints(&format!("asked by `resize`: resized {cgroup}"))
        .prints("memory=128Mi")
        .prints(refusal.row(&cgroup)["reason"].as_str().unwrap());
}
