use std::time::Duration;

use cgwarden_tests::{Cgroup, Daemon, cgwarden, eventually, number, repetitions, stat};

use super::{WITHOUT_HOOK, ebpf_daemon};

#[test]
fn every_kind_of_workload_is_counted_to_the_microsecond() {
    let _daemon = ebpf_daemon();
    assert_every_kind_is_counted();
}

#[test]
fn so_it_is_with_no_program_at_a_context_switch_and_real_time_too() {
    let daemon = Daemon::start(WITHOUT_HOOK);
    let real_time = Cgroup::new("fifo");
    real_time.run("workload spin --fifo --cpu 100ms").succeeds();

    // Nothing has read its file, which would bring the kernel's total up to date.
    let unasked = || Daemon::get(&format!("/v1/snapshot?cgroup={real_time}"))["cgroups"][0].clone();
    eventually("a regular pass has it", || unasked()["cpu_usage_ns"].as_u64() >= Some(100_000_000));
    real_time.assert_counted_exactly("");
    assert_every_kind_is_counted();
    assert!(!daemon.has_hook());
}

fn assert_every_kind_is_counted() {
    let scale = repetitions(1, 10);
    let parent = Cgroup::new("exact");
    let workloads = [
        ("spin", format!("spin --cpu {}ms", 200 * scale)),
        ("fork", format!("fork --count {}", 50 * scale)),
        ("threads", format!("threads --count 32 --cpu {}ms", 10 * scale)),
        ("wake-ups", format!("ping-pong --rounds {}", 1000 * scale)),
        ("migrate", format!("migrate --hops {}", 50 * scale)),
    ];
    let cgroups = workloads.each_ref().map(|(name, _)| parent.child(name));
    let running = cgroups
        .iter()
        .zip(&workloads)
        .map(|(cgroup, (_, work))| cgroup.spawn(&format!("workload {work}")));
    for mut process in running.collect::<Vec<_>>() {
        process.wait().succeeds();
    }

    for cgroup in cgroups.iter().chain([&parent]) {
        assert!(cgroup.assert_counted_exactly("") > Duration::from_millis(10));
    }
}

#[test]
fn a_process_that_moves_between_cgroups_leaves_its_time_in_each() {
    let _daemon = ebpf_daemon();
    let homes = [Cgroup::new("here"), Cgroup::new("there")];
    let spinner = homes[0].start("workload spin");

    for home in homes.iter().cycle().take(repetitions(6, 40)) {
        home.adopt(spinner.pid());
        let on_arrival = home.cpu_time();
        eventually("it has run there", || home.cpu_time() > on_arrival);
    }
    drop(spinner);

    for home in &homes {
        home.assert_counted_exactly("");
    }
}

#[test]
fn a_parent_keeps_the_time_of_its_removed_descendants() {
    let _daemon = ebpf_daemon();
    let parent = Cgroup::new("parent");
    for round in 0..3 {
        let child = parent.child(&format!("child-{round}"));
        child.child("grandchild").run("workload spin --cpu 30ms").succeeds();
    }

    assert!(parent.assert_counted_exactly("") >= Duration::from_millis(90));
    assert_eq!(stat(parent.path()).json().len(), 1);
}

#[test]
fn a_cgroup_older_than_the_agent_is_seeded_and_then_counted() {
    let parent = Cgroup::new("older");
    parent.child("gone").run("workload spin --cpu 40ms").succeeds();
    let child = parent.child("child");
    child.run("workload spin --cpu 40ms").succeeds();
    let _daemon = ebpf_daemon();
    let before = [parent.cpu_time(), child.cpu_time()];

    child.run("workload spin --cpu 40ms").succeeds();

    for (cgroup, before) in [&parent, &child].into_iter().zip(before) {
        let (row, kernel) = cgroup.stat_while_quiet("", Cgroup::cpu_time);
        let [total, seed] =
            ["cpu_usage_ns", "cpu_seed_ns"].map(|field| Duration::from_nanos(number(&row, field)));
        assert_eq!(row["cpu_source"], "ebpf");
        assert_eq!(seed.as_micros(), before.as_micros(), "{row}");
        assert!(total.abs_diff(kernel) < Duration::from_micros(1), "{kernel:?} against {row}");
    }
}

#[test]
fn a_reused_path_starts_from_zero_under_a_new_id() {
    let _daemon = ebpf_daemon();
    let parent = Cgroup::new("reuse");
    let first = parent.child("job");
    first.run("workload spin --cpu 30ms").succeeds();
    let first_id = number(&stat(first.path()).row(&first), "cgroup_id");
    drop(first);

    let second = parent.child("job");

    let row = stat(second.path()).row(&second);
    assert_eq!(number(&row, "cpu_usage_ns"), 0);
    assert_ne!(number(&row, "cgroup_id"), first_id);
}

#[test]
fn more_cgroups_than_one_run_of_the_sweep_takes_are_all_found() {
    let parent = Cgroup::new("many");
    let children: Vec<_> = (0..600).map(|index| parent.bare_child(&index.to_string())).collect();

    let rows = stat(&format!("{parent} --calculator ebpf")).json();

    assert_eq!(rows.len(), children.len() + 1);
    assert!(rows.iter().all(|row| row["cpu_source"] == "ebpf" && row["cpu_usage_ns"] == 0));
}

#[test]
fn diff_agrees_while_every_kind_of_workload_runs() {
    let parent = Cgroup::new("agree");
    let workloads = ["spin", "fork", "threads", "ping-pong", "migrate"];
    let cgroups = workloads.map(|name| parent.child(name));
    let _daemon = ebpf_daemon();
    let running: Vec<_> =
        cgroups.iter().zip(workloads).map(|(c, w)| c.start(&format!("workload {w}"))).collect();
    // On v1 a process counts only if all of its threads were listed a moment before.
    let threads = |index: usize| {
        std::fs::read_dir(format!("/proc/{}/task", running[index].pid())).unwrap().count()
    };
    cgwarden_tests::eventually("the threads have started", || threads(2) > 16 && threads(3) > 1);

    let diff = cgwarden(&format!("diff {parent} --duration 1s --json")).succeeds();

    for cgroup in &cgroups {
        let row = diff.row(cgroup);
        assert_eq!(row["cpu"]["source"], "ebpf");
        assert_eq!(
            (&row["cpu"]["verdict"], &row["procfs"]["verdict"]),
            (&"agree".into(), &"agree".into()),
            "{row}"
        );
        assert!(number(&row["cpu"], "measured_ns") > 0, "{row}");
    }
    assert_eq!(diff.row(&cgroups[0])["procfs"]["steady"], true);
    assert_eq!(diff.row(&cgroups[1])["procfs"]["steady"], false);
}

mod since_6_1 {
    use super::*;

    #[test]
    fn real_time_tasks_are_counted() {
        let _daemon = ebpf_daemon();
        let cgroup = Cgroup::new("fifo");

        cgroup.run("workload spin --fifo --cpu 100ms").succeeds();

        assert!(cgroup.assert_counted_exactly("") >= Duration::from_millis(100));
    }
}
