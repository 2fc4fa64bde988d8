//! What happens when the maps or the ring are too small.

use cgwarden_tests::{Cgroup, Daemon, Signal, cgwarden, eventually, number, repetitions, stat};

#[test]
fn with_full_maps_totals_stay_right_and_the_rest_moves_to_the_files() {
    let mut daemon = Daemon::start("accounting.map_capacity = 16");
    let parent = Cgroup::new("full");
    let children: Vec<_> = (0..20).map(|index| parent.child(&format!("{index:02}"))).collect();
    let (first, last) = (&children[0], &children[19]);
    for cgroup in [first, last, &last.child("gone")] {
        cgroup.child("task").run("workload spin --cpu 20ms").succeeds();
    }

    parent.assert_counted_exactly("");
    first.assert_counted_exactly("");
    let (row, kernel) = last.stat_while_quiet("", Cgroup::cpu_time);
    assert_eq!(row["cpu_source"], "cgroupfs");
    assert_eq!(u128::from(number(&row, "cpu_usage_ns")), kernel.as_nanos());
    stat(parent.path()).complains("found the BPF maps full").complains("read from their files");
    daemon.wait_for_log("had no room for");
    // This one comes from the kernel programs themselves.
    daemon.wait_for_log("is counted in their parents");

    let mut children = children;
    children.drain(..19);
    let last = &children[0];
    eventually("it is back on eBPF", || stat(last.path()).row(last)["cpu_source"] == "ebpf");
    assert!(u128::from(number(&stat(last.path()).row(last), "cpu_usage_ns")) >= kernel.as_nanos());
}

#[test]
fn with_an_overrun_ring_totals_stay_right_and_the_losses_are_counted() {
    let mut daemon = Daemon::start("accounting = { ring_size = '4Ki', map_capacity = 160 }");
    let parent = Cgroup::new("overrun");

    daemon.signal(Signal::STOP);
    let [.., unannounced]: [_; 12] = std::array::from_fn(|n| parent.child(&format!("stays-{n}")));
    unannounced.run("workload spin --cpu 10ms").succeeds();
    for _ in 0..repetitions(25, 100) {
        parent.child("job").child("task").run("true").succeeds();
    }
    daemon.signal(Signal::CONT);

    parent.assert_counted_exactly("");
    unannounced.assert_counted_exactly("");
    assert_eq!(stat(parent.path()).complains("events were lost").json().len(), 2);
    daemon.wait_for_log("the event ring overran");
}

#[test]
fn cgroups_past_the_limits_count_towards_their_ancestors_and_are_owned_to() {
    let top = Cgroup::new("limits");
    let deepest = Cgroup::create(&format!("{top}{}", "/a".repeat(31)));
    let too_deep = deepest.child("a");
    let mut children = top.children(12);
    let newest = children.pop().unwrap();

    for calculator in ["ebpf", "cgroupfs", "procfs"] {
        let flags = format!("--calculator {calculator} --subtree {top}");
        let mut daemon = Daemon::start_with("accounting.max_cgroups = 43", &flags);
        let _busy = [&too_deep, &newest].map(|it| it.start("workload spin --cpu 50ms --stay"));

        daemon.wait_for_log("are not listed");
        let listing = stat(top.path()).complains("are not listed");
        let paths = Vec::from_iter(listing.json().into_iter().map(|row| row["cgroup"].clone()));
        assert_eq!(paths.len(), 43, "{listing}");
        assert!([&too_deep, &newest].iter().all(|it| !paths.contains(&it.path().into())));
        assert_eq!(listing.row(&deepest)["cpu_source"], calculator);
        eventually("their time is in their ancestors'", || {
            let time = |cgroup| number(&stat(top.path()).row(cgroup), "cpu_usage_ns");
            time(&deepest) >= 30_000_000 && time(&top) >= time(&deepest) + 30_000_000
        });
        cgwarden(&format!("resize {too_deep} --set cpu=1")).exits(1).complains("32 levels deep");
        cgwarden(&format!("stat {newest} --interval 10ms")).exits(2).complains("is not listed");
        daemon.stop();
    }
}

#[test]
fn a_run_past_the_limit_on_cgroups_ends_well_and_its_kill_counts_above_it() {
    let mut daemon = Daemon::start("accounting.max_cgroups = 1");

    cgwarden("run --set memory=16Mi -- workload hold --mib 64").exits(137);

    daemon.wait_for_log("the OOM killer killed workload");
    assert_eq!(cgwarden("events --kind finished --json").succeeds().json().len(), 1);
}

mod linux_5_10 {
    use super::*;

    #[test]
    fn real_time_tasks_are_right_under_hybrid() {
        let _daemon = Daemon::start(super::super::WITH_HOOK);
        let (cgroup, bystander) = (Cgroup::new("fifo"), Cgroup::new("fair"));
        bystander.run("workload spin --cpu 20ms").succeeds();

        cgroup.run("workload spin --fifo --cpu 300ms").succeeds();

        cgroup.assert_counted_exactly("");
        bystander.assert_counted_exactly("");
    }
}
