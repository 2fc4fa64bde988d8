//! Headroom, and placement over several daemons that each stand for a node.

mod headroom;
mod members;
mod split;

use std::fs;

use cgwarden_tests::{Cgroup, Output, Process, cgwarden, command, eventually_some};
use serde_json::Value;
use tempfile::TempDir;

/// Each node holds ten containers of the profile `small`, and its threshold is two pending requests.
const CONFIG: &str = "
    node.capacity = { cpu = 10, memory = '200Mi' }
    profile.small = { cpu = '500m', memory = '20Mi' }
";

/// A daemon with a subtree, a state and a loopback address of its own.
struct Node {
    daemon: Option<Process>,
    cgroup: Cgroup,
    host: String,
    folder: TempDir,
}

impl Node {
    fn start(number: u8) -> Self {
        let (cgroup, folder) = (Cgroup::new("node"), tempfile::tempdir().unwrap());
        fs::write(folder.path().join("config.toml"), CONFIG).unwrap();
        let mut node = Self { daemon: None, cgroup, host: format!("127.0.0.{number}"), folder };
        node.revive();
        node
    }

    fn revive(&mut self) {
        let line = format!("cgwarden daemon {} --listen {}:9747", self.flags(), self.host);
        let mut daemon = Process::spawn(command(&line));
        daemon.wait_until("it has started", |it| it.stderr().contains("started"));
        self.daemon = Some(daemon);
        self.headroom_once("it has measured", |it| it["unused"]["cpu_millicores"].is_u64());
    }

    fn flags(&self) -> String {
        let (top, dir) = (&self.cgroup, self.folder.path().display());
        format!(
            "--subtree {top} --config {dir}/config.toml --state-dir {dir} --socket {dir}/api.sock"
        )
    }

    fn cgwarden(&self, arguments: &str) -> Output {
        cgwarden(&format!("{arguments} {}", self.flags()))
    }

    fn headroom_once(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let report = || self.cgwarden("headroom --json").succeeds().json().remove(0);
        eventually_some(what, || Some(report()).filter(&condition))
    }
}

/// The configuration of a machine that only submits.
struct Submitter(TempDir);

impl Submitter {
    fn of(sub_clusters: &[(&str, &[&str])]) -> Self {
        let table = |(name, agents): &(_, _)| format!("sub_cluster.{name}.agents = {agents:?}\n");
        let tables: String = sub_clusters.iter().map(table).collect();
        let folder = tempfile::tempdir().unwrap();
        let config =
            format!("{CONFIG}placement = {{ timeout = '60s', pending_threshold = 0.2 }}\n{tables}");
        fs::write(folder.path().join("config.toml"), config).unwrap();
        Self(folder)
    }

    fn place(&self, flags: &str) -> Output {
        let dir = self.0.path().display();
        cgwarden(&format!("place --config {dir}/config.toml --profile small {flags}"))
    }

    fn plan(&self, flags: &str, status: i32) -> Value {
        self.place(&format!("--json {flags}")).exits(status).json().remove(0)
    }
}

/// What each sub-cluster gets.
fn counts(plan: &Value) -> Vec<u64> {
    let sub_clusters = plan["sub_clusters"].as_array().unwrap();
    sub_clusters.iter().map(|it| it["count"].as_u64().unwrap()).collect()
}
