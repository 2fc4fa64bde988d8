//! The recording, and what `why` makes of it.

mod recording;
mod usage;
mod v2;

use cgwarden_tests::{Cgroup, Daemon, Process, cgwarden, eventually, eventually_some};
use serde_json::Value;

/// Pressure is read each second, so that a test need not last minutes.
const QUICK: &str = "accounting.detail_interval = '1s'\n";

pub fn why(about: impl std::fmt::Display) -> Value {
    cgwarden(&format!("why {about} --json")).succeeds().json().remove(0)
}

fn series(about: impl std::fmt::Display) -> Vec<Value> {
    cgwarden(&format!("series {about} --json")).succeeds().json()
}

/// Starts a command line that may use only one CPU.
fn on_cpu(cpu: usize, cgroup: &Cgroup, line: &str) -> Process {
    cgroup.spawn(&format!("taskset -c {cpu} {line}"))
}

pub fn await_probe() {
    eventually("the probe is attached", || {
        Daemon::get("/v1/snapshot?cgroup=/-")["health"]["probe_attached"] == true
    });
}

/// Waits until so many more seconds have been recorded.
pub fn record_for(seconds: i64) {
    let end = || {
        let to = Daemon::get("/v1/recording")["range"]["to"].as_str()?.parse::<jiff::Timestamp>();
        Some(to.unwrap().as_millisecond())
    };
    let from = eventually_some("the recording has begun", end);
    std::thread::sleep(std::time::Duration::from_secs(seconds as u64));
    eventually("that has been recorded", || end() >= Some(from + 1_000 * seconds));
}
