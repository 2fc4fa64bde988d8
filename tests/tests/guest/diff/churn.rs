//! `diff` on a node where nothing stands still.

use std::thread;

use cgwarden_tests::{Cgroup, Daemon, cgwarden, slow_repetitions};

#[test]
fn a_busy_node_raises_no_false_alarm() {
    let _daemon = Daemon::start("");
    let node = Cgroup::new("node");
    let residents = ["spin", "fork", "breathe --mib 40", "hold --mib 16"].map(|workload| {
        let cgroup = node.child(workload.split(' ').next().unwrap());
        (cgroup.start(&format!("workload {workload}")), cgroup)
    });
    let homes = [node.child("left"), node.child("right")];
    let nomad = homes[0].start("workload spin");

    thread::scope(|scope| {
        let runs = scope.spawn(|| {
            for _ in 0..slow_repetitions(10, 100) {
                let diff = cgwarden("diff --duration 200ms --strict --json").succeeds();
                for (_, cgroup) in &residents {
                    assert_eq!(diff.row(cgroup)["cpu"]["verdict"], "agree", "{diff}");
                }
            }
        });
        for home in homes.iter().cycle().take_while(|_| !runs.is_finished()) {
            home.adopt(nomad.pid());
            // The same path each time, for another cgroup.
            node.child("job").run("workload spin --cpu 30ms").succeeds();
        }
    });
}
