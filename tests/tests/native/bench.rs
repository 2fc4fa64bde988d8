//! Costs that can be measured by observing alone.

use std::fs;
use std::os::unix::net::UnixStream;

use cgwarden_tests::{Process, command, run};

const ROUNDS: usize = 15;

/// Nanoseconds for each fault, under a daemon with this `fresh_split` or under none.
fn fault_cost(fresh_split: Option<&str>) -> u64 {
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let (config, socket) = (folder.path().join("config.toml"), folder.path().join("api.sock"));
    let _daemon = fresh_split.map(|patterns| {
        fs::write(&config, format!("accounting.fresh_split = [{patterns}]"))
            .expect("it is writable");
        let line = format!(
            "cgwarden daemon --listen off --config {config:?} --socket {socket:?} --state-dir {:?}",
            folder.path()
        );
        let mut daemon = Process::spawn(command(&line));
        daemon.wait_until("the daemon listens", |_| UnixStream::connect(&socket).is_ok());
        daemon
    });
    let output = run("workload faults --mib 1024").succeeds();
    output.stdout.lines().last().and_then(|line| line.parse().ok()).expect("it prints a number")
}

#[test]
fn a_page_fault_storm() {
    let setups = [
        ("no agent", None),
        ("the default", Some("")),
        ("fresh_split for another cgroup", Some("'/no/such'")),
        ("fresh_split for this one", Some("'/*'")),
    ];
    let mut costs = setups.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        costs.iter_mut().zip(setups).for_each(|(costs, (_, setup))| costs.push(fault_cost(setup)));
    }
    for ((name, _), mut costs) in setups.into_iter().zip(costs) {
        costs.sort_unstable();
        let [low, median, high] = [1, 2, 3].map(|quartile| costs[quartile * ROUNDS / 4]);
        println!("{name:32} {median} ns a fault (quartiles {low} to {high})");
        assert!(median > 0);
    }
}
