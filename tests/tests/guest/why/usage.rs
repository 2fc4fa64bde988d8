//! `usage`, against the kernel's own total.

use cgwarden_tests::{Cgroup, Daemon, Signal, cgwarden, number};

use super::record_for;

#[test]
fn it_adds_up_to_the_parent_s_cpu_time_across_a_restart() {
    let mut daemon = Daemon::start("");
    record_for(1);
    let parent = Cgroup::create("/tenant.slice");
    let service = |name: &str| parent.child(&format!("{name}.service"));
    let burn = "sh -c 'i=0; while [ $i -lt 3000 ]; do i=$((i + 1)); done'";
    let [lasting, early, late] = ["lasting", "early", "late"].map(service);
    let mut spinners = [&lasting, &early, &late].map(|it| it.start("workload spin"));
    let run_briefly = || (0..3).for_each(|_| drop(service("brief").run(burn).succeeds()));
    run_briefly();
    record_for(2);
    spinners[1].stop(Signal::KILL);
    drop(early);

    daemon.stop();
    let unseen = service("unseen");
    unseen.run(burn).succeeds();
    daemon.restart();
    record_for(2);
    run_briefly();
    spinners[2].stop(Signal::KILL);
    drop(late);
    spinners[0].signal(Signal::STOP);
    record_for(4);

    let rows = cgwarden(&format!("usage {parent} --json")).succeeds().json();
    let mut counts = Vec::from_iter(
        rows.iter().map(|it| (it["name"].as_str().unwrap(), number(it, "containers"))),
    );
    counts.sort_unstable();
    let expected = [("brief", 6), ("early", 1), ("lasting", 1), ("late", 1), ("unseen", 1)];
    assert_eq!(
        Vec::from_iter(counts.iter().map(|(name, count)| (name.to_string(), *count))),
        expected.map(|(name, count)| (format!("unit/{name}.service"), count))
    );
    let sum = rows.iter().map(|it| number(it, "cpu_usage_ns")).sum::<u64>() as f64;
    let whole = parent.cpu_time().as_nanos() as f64;
    println!("the rows have {sum} ns, and the parent {whole}");
    assert!((sum / whole - 1.0).abs() < 0.001);
    cgwarden(&format!("usage {parent} --csv")).succeeds().prints("\nunit/brief.service,6,");
}
