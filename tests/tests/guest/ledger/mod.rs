//! The ledger: profiles, queues, and resizes that wait, fail or are cut short.

mod crashes;
mod queues;
mod reloading;
mod resizing;

use cgwarden_tests::{Cgroup, MIB, Process, cgwarden, command, eventually};
use serde_json::Value;

/// Starts a container that idles.
fn start(name: &str, flags: &str) -> Process {
    Process::start(&format!("cgwarden run --name {name} {flags} -- workload idle"))
}

/// Asks for a container that there is no room for, and waits until it is in line.
fn line_up(name: &str, flags: &str) -> Process {
    let process =
        Process::spawn(command(&format!("cgwarden run --name {name} {flags} -- workload idle")));
    eventually("it waits", || {
        waiting().iter().any(|it| it["cgroup"] == format!("/cgwarden/{name}"))
    });
    process
}

fn queue(name: &str) -> Value {
    cgwarden("queues --json").succeeds().json().into_iter().find(|it| it["queue"] == name).unwrap()
}

fn waiting() -> Vec<Value> {
    let queues = cgwarden("queues --json").succeeds().json();
    queues.iter().flat_map(|queue| queue["waiting"].as_array().unwrap().clone()).collect()
}

/// The memory limit of one of `run`'s containers, in MiB.
fn memory(name: &str) -> Option<u64> {
    Cgroup::at(&format!("/cgwarden/{name}")).memory_limit().map(|bytes| bytes / MIB)
}

/// The memory that the whole node is charged, in MiB.
fn charged() -> u64 {
    queue("root")["usage"]["memory_bytes"].as_u64().unwrap_or(0) / MIB
}
