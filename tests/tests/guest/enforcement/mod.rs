//! The modes in which the daemon kills, and its word on which is in force.

mod in_force;
mod poll;
mod v2;

use cgwarden_tests::{Cgroup, Daemon, cgwarden, events, eventually, eventually_some};
use serde_json::Value;

/// How a process ends on SIGTERM, and on SIGKILL.
const TERMINATED: i32 = 143;
const KILLED: i32 = 137;

/// Its line of `cgwarden containers`.
fn listed(cgroup: &Cgroup) -> Value {
    cgwarden("containers --json").succeeds().row(cgroup)
}

fn wait_until_managed(cgroup: &Cgroup) {
    eventually("it is managed", || {
        let all = &Daemon::get("/v1/containers")["containers"];
        let mut all = all.as_array().unwrap().iter();
        all.any(|it| it["cgroup"] == cgroup.path() && it["version"].is_u64())
    });
}

/// The readings of its kill, which must be its only one.
fn kill_of(cgroup: &Cgroup) -> Value {
    let kills = eventually_some("its kill is recorded", || {
        Some(events(&format!("{cgroup} --kind killed"))).filter(|kills| !kills.is_empty())
    });
    assert_eq!(kills.len(), 1, "{kills:?}");
    kills[0]["readings"].clone()
}
