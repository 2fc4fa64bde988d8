//! `hybrid` detaches the hook while that is dear.

use std::collections::BTreeMap;
use std::thread;

use cgwarden_tests::{
    Cgroup, Daemon, Metrics, Signal, cgwarden, eventually, number, slow_repetitions,
};

fn changes() -> u64 {
    number(&Daemon::get("/v1/snapshot")["health"]["hook"], "changes")
}

#[test]
fn a_storm_of_switches_sends_the_hook_away_until_it_is_over() {
    // With few cgroups, reading their files would be cheaper than any hook.
    let top = Cgroup::new("node");
    let cgroups = top.children(400);
    let config = "accounting = { hook_budget = '1.5%', detail_interval = '2s' }";
    let daemon = Daemon::start(config);
    let metric = |name| Metrics::scrape().value(name, "");
    eventually("its cost is known", || metric("cgwarden_agent_hook_cost_ratio").is_some());
    eventually("it is attached", || daemon.has_hook());

    let storm = cgroups[0].start("workload switches --rounds 1000000000");
    eventually("it is detached", || metric("cgwarden_agent_hook_attached") == Some(0.0));
    assert!(!daemon.has_hook());
    cgwarden("doctor").prints("the hook is detached").prints("% of the busiest CPU");
    drop(storm);

    eventually("it is back", || daemon.has_hook());
    cgroups[0].assert_counted_exactly("");
}

#[test]
fn diff_agrees_and_no_counter_falls_however_often_the_mode_changes() {
    let config = |budget| {
        format!(
            "accounting = {{ hook_budget = '{budget}%', interval = '100ms', detail_interval = '100ms' }}"
        )
    };
    let mut daemon = Daemon::start(&config(100));
    let node = Cgroup::new("node");
    let residents = ["spin", "fork"].map(|workload| {
        let cgroup = node.child(workload);
        (cgroup.start(&format!("workload {workload}")), cgroup)
    });
    let mut last = BTreeMap::new();

    thread::scope(|scope| {
        let changing = scope.spawn(|| {
            for change in 0..slow_repetitions(12, 100) as u64 {
                Daemon::configure(&config(change % 2 * 100));
                daemon.signal(Signal::HUP);
                eventually("the mode has changed", || changes() > change);
                node.child("job").run("workload spin --cpu 30ms").succeeds();
                for row in Daemon::get("/v1/snapshot")["cgroups"].as_array().unwrap() {
                    let Some(time) = row["cpu_usage_ns"].as_u64() else { continue };
                    assert!(last.insert(number(row, "cgroup_id"), time) <= Some(time), "{row}");
                }
            }
        });
        loop {
            let diff = cgwarden(&format!("diff {node} --duration 2s --json")).succeeds();
            for row in residents.iter().map(|(_, cgroup)| diff.row(cgroup)) {
                assert_eq!(
                    [&row["cpu"]["verdict"], &row["hook"]["verdict"]],
                    ["agree"; 2],
                    "{row}"
                );
            }
            if changing.is_finished() {
                break;
            }
        }
    });

    drop(residents);
    node.assert_counted_exactly("");
}
