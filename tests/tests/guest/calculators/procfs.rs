use cgwarden_tests::{Cgroup, Daemon, MIB, Process, cgwarden, eventually, number, run, stat};

#[test]
fn it_adds_up_the_members_and_the_children_that_they_reaped() {
    let _daemon = Daemon::start_with("accounting.interval = '50ms'", "--calculator procfs");
    let parent = Cgroup::new("procfs");
    let cgroup = parent.child("child");
    let _shell = cgroup.start("sh -c 'for _ in 1 2 3; do workload spin --cpu 300ms >/dev/null; done; exec workload hold --mib 16'");

    let stat = stat(&format!("{parent} --pss"));

    for row in [stat.row(&parent), stat.row(&cgroup)] {
        let (counted, kernel) =
            (number(&row, "cpu_usage_ns") / 1_000_000, cgroup.cpu_time().as_millis() as u64);
        assert_eq!((&row["cpu_source"], number(&row, "processes")), (&"procfs".into(), 1));
        // Each process loses its last ticks, but one that was missed or doubled would be a quarter.
        assert!(
            (kernel * 85 / 100..=kernel * 105 / 100).contains(&counted),
            "{kernel} ms against {row}"
        );
        let [pss, rss, virtual_size] =
            ["pss_bytes", "rss_bytes", "virtual_bytes"].map(|field| number(&row, field));
        assert!(16 * MIB <= pss && pss <= rss + MIB && rss < virtual_size, "{row}");
    }
    cgwarden(&format!("diff {parent} --duration 100ms")).succeeds();
}

#[test]
fn the_tree_under_a_pid_includes_orphans_whatever_their_names() {
    run("cp /bin/workload '/tmp/a) R (\u{1b}b'").succeeds();
    let cgroup = Cgroup::new("tree");
    let script = "(/tmp/a* idle >/dev/null &); workload idle; true";
    let root = cgroup.start(&format!("setsid sh -c '{script}'"));
    let _stranger = cgroup.start("workload idle");
    let arguments = format!("--pid {} --dump", root.pid());
    let tree = || stat(&arguments).row(&cgroup)["process_tree"].as_array().unwrap().clone();

    eventually("the orphan has its name", || {
        tree().iter().any(|process| process["name"] == "a) R (\u{1b}b")
    });

    let mut shape: Vec<_> = tree()
        .iter()
        .map(|p| (p["name"].as_str().unwrap().to_owned(), number(p, "depth")))
        .collect();
    shape.sort();
    assert_eq!(shape, [("a) R (\u{1b}b".into(), 0), ("sh".into(), 0), ("workload".into(), 1)]);
    let table = cgwarden(&format!("stat {arguments} --interval 10ms"))
        .succeeds()
        .prints(r"a) R (\u{1b}b idle");
    assert!(!table.stdout.contains('\u{1b}'));
}

#[test]
fn processes_that_vanish_under_its_eyes_are_normal() {
    let storm = Process::start("workload fork");

    let reports = stat(&format!("--pid {} --count 20 --pss", storm.pid())).json();

    let times: Vec<_> = reports.iter().map(|row| number(row, "cpu_usage_ns")).collect();
    assert!(times.len() == 20 && times.is_sorted(), "{times:?}");
    cgwarden("stat --pid 4000000").exits(2).complains("no process 4000000");
}
