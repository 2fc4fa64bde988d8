//! `hybrid` loads its programs again after a failure.

use cgwarden_tests::{
    BpfOutage, Cgroup, Daemon, events, eventually, eventually_some, history, number, record,
};
use serde_json::Value;

/// Passes come only when they are asked for, or when the programs wake the daemon.
const NO_REGULAR_PASSES: &str = "accounting.interval = '1h'";

fn row(snapshot: &Value, path: &str) -> Option<Value> {
    snapshot["cgroups"].as_array().unwrap().iter().find(|it| it["cgroup"] == path).cloned()
}

fn first_snapshot_from(source: &str, cgroup: &Cgroup) -> Value {
    eventually_some(&format!("CPU time comes from {source}"), || {
        let snapshot = Daemon::get("/v1/snapshot?fresh=true");
        (row(&snapshot, cgroup.path()).unwrap()["cpu_source"] == source).then_some(snapshot)
    })
}

/// An unasked pass keeps its distance from a slow one, such as that which loaded the programs.
fn make_a_quick_pass() {
    Daemon::get("/v1/snapshot?fresh=true");
}

#[test]
fn it_returns_to_ebpf_after_a_failure_and_no_counter_falls() {
    let outage = BpfOutage::install();
    let _daemon = Daemon::start(NO_REGULAR_PASSES);
    let cgroup = Cgroup::new("lasting");
    let mut snapshots = Vec::new();

    for (is_on, source) in [(false, "ebpf"), (true, "cgroupfs"), (false, "ebpf")] {
        cgroup.run("sh -c 'workload spin --cpu 20ms; true'").succeeds();
        outage.set(is_on);
        snapshots.push(first_snapshot_from(source, &cgroup));
        let (row, kernel) = cgroup.stat_while_quiet("", Cgroup::cpu_time);
        assert!(
            u128::from(number(&row, "cpu_usage_ns")).abs_diff(kernel.as_nanos()) < 1_000,
            "{row}"
        );
    }

    let readings = |path, field| {
        let rows = snapshots.iter().map(|it| row(it, path).unwrap());
        Vec::from_iter(rows.filter_map(|row| row[field].as_u64()))
    };
    for path in ["/", cgroup.path()] {
        let times = readings(path, "cpu_usage_ns");
        assert!(times.len() == 3 && times.is_sorted(), "{path}: {times:?}");
    }
    let forks = readings(cgroup.path(), "process_forks");
    assert!(forks.len() == 2 && forks[0] > 0 && forks.is_sorted(), "{forks:?}");
    assert!(snapshots[2]["health"]["fallback"].is_null());
    eventually("both changes are events", || events("--kind degraded").len() == 2);
    assert!(events("--kind degraded").iter().any(|it| it.to_string().contains("eBPF is back")));
    assert_eq!(history(""), [] as [Value; 0]);

    make_a_quick_pass();
    cgroup.run("workload spin --cpu 20ms").succeeds();
    let (_, used) = cgroup.stat_while_quiet("", Cgroup::cpu_time);
    cgroup.remove();
    let record = record(&cgroup);
    assert_eq!(record["incomplete"], false);
    assert!(
        u128::from(number(&record, "cpu_usage_ns")).abs_diff(used.as_nanos()) < 2_000,
        "{record}"
    );
}

#[test]
fn a_load_that_failed_at_the_start_is_tried_again_and_then_wakes_the_daemon() {
    let (outage, early) = (BpfOutage::install(), Cgroup::new("early"));
    outage.set(true);
    let _daemon = Daemon::start(NO_REGULAR_PASSES);
    first_snapshot_from("cgroupfs", &early);

    outage.set(false);
    first_snapshot_from("ebpf", &early);
    make_a_quick_pass();

    let late = Cgroup::new("late");
    eventually("a new cgroup is listed unasked", || {
        row(&Daemon::get("/v1/snapshot"), late.path()).is_some()
    });
}
