//! The record that `run` leaves.

use cgwarden_tests::{Daemon, Process, Signal, cgwarden, events, history, number, record};
use serde_json::{Value, json};

use super::column;

/// Runs a hog, and returns what `run` printed.
fn hog(flags: &str) -> Value {
    let output = cgwarden(&format!("run --json --set memory=32Mi {flags} -- workload hog"));
    serde_json::from_str(output.exits(137).stderr.lines().last().unwrap()).unwrap()
}

#[test]
fn it_prints_the_record_that_it_stores_without_a_daemon() {
    for calculator in ["ebpf", "cgroupfs"] {
        let printed = hog(&format!("--name {calculator} --calculator {calculator}"));
        let stored = record(format!("/cgwarden/{calculator}"));
        for (field, value) in stored.as_object().unwrap() {
            assert_eq!(&printed[field], value, "{field}");
        }
        let facts = json!([stored["name"], stored["cpu_source"], stored["incomplete"]]);
        assert_eq!(facts, json!([calculator, calculator, false]));
        assert_eq!(number(&stored, "oom_kills"), 1);
    }
    assert_eq!(events("/cgwarden/ebpf --kind oom_kill").len(), 1);
}

#[test]
fn what_both_it_and_the_daemon_saw_is_stored_once() {
    // One that is older than the daemon does its own accounting beside the daemon's.
    let script = "trap \"exec workload hog\" TERM; echo ready; while sleep 0.1; do :; done";
    let mut own =
        Process::start(&format!("cgwarden run --name own --set memory=32Mi -- sh -c '{script}'"));
    let mut daemon = Daemon::start_with("", "--calculator ebpf");
    hog("--name shared");
    own.stop(Signal::TERM).exits(137);
    daemon.restart();

    let both = json!(["/cgwarden/shared", "/cgwarden/own"]);
    assert_eq!(column(&history("--reverse"), "cgroup"), both);
    assert_eq!(column(&events("--kind oom_kill"), "cgroup"), both);
}
