//! The maps under real concurrency.

use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use cgwarden_tests::{Cgroup, Process, command, repetitions};

#[test]
fn cpu_time_is_exact_with_every_core_busy_and_cgroups_coming_and_going() {
    assert_exact("calculator = 'ebpf'");
}

#[test]
fn so_it_is_without_the_hook() {
    assert_exact("hook_budget = '0%', interval = '10ms'");
}

#[test]
fn and_with_the_hook_beside_the_totals() {
    assert_exact("hook_budget = '100%', interval = '10ms', detail_interval = '10ms'");
}

fn assert_exact(accounting: &str) {
    let subtree = Cgroup::new("cgwarden-test");
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let socket = folder.path().join("api.sock");
    let config = folder.path().join("config.toml");
    std::fs::write(&config, format!("accounting = {{ pin = false, {accounting} }}"))
        .expect("it is writable");
    let flags = format!(
        "--config {config:?} --hierarchy v2 --subtree {subtree} --socket {} --state-dir {:?}",
        socket.display(),
        folder.path()
    );
    let mut daemon = Process::spawn(command(&format!("cgwarden daemon --listen off {flags}")));
    daemon.wait_until("the daemon listens", |_| UnixStream::connect(&socket).is_ok());

    let top = subtree.child("top");
    let [shared, wakeups, churn] = ["shared", "wake-ups", "churn"].map(|name| top.child(name));
    let cores = thread::available_parallelism().expect("the CPUs can be counted").get();
    let busy = [
        shared.start(&format!("workload threads --count {}", 2 * cores)),
        wakeups.start("workload ping-pong"),
    ];
    thread::scope(|scope| {
        for core in 0..cores {
            let churn = &churn;
            scope.spawn(move || {
                for _ in 0..repetitions(100, 1000) {
                    let job = churn.child(&format!("job-{core}"));
                    job.child("task").run("workload fork --count 3").succeeds();
                }
            });
        }
    });
    drop(busy);

    for cgroup in [&shared, &wakeups, &churn, &top] {
        assert!(cgroup.assert_counted_exactly(&flags) > Duration::from_millis(10));
    }
}
