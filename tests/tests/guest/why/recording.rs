//! What is recorded, what it survives, and how it is shown.

use std::fs;

use cgwarden_tests::{
    Cgroup, Daemon, MIB, Process, Signal, Terminal, cgwarden, eventually, number, run,
};
use serde_json::{Value, json};

use super::{QUICK, await_probe, on_cpu, record_for, series, why};

fn sum(points: &[Value], column: &str) -> u64 {
    points.iter().filter_map(|it| it[column].as_u64()).sum()
}

/// The run-queue wait of a process's threads, as they count it themselves.
fn own_wait(process: &Process) -> u64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
    let counts =
        threads.map(|it| fs::read_to_string(it.unwrap().path().join("schedstat")).unwrap());
    counts.map(|it| it.split(' ').nth(1).unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn the_probe_s_run_queue_wait_agrees_with_schedstat() {
    let _daemon = Daemon::start(&format!("{QUICK}accounting.hook_budget = '100%'"));
    let crowd = Cgroup::new("crowd");
    let _crowd = [0, 1, 1].map(|cpu| on_cpu(cpu, &crowd, "workload spin"));
    let mut subjects = ["threads --count 3", "migrate", "ping-pong"].map(|workload| {
        let cgroup = Cgroup::new("waiter");
        (cgroup.start(&format!("workload {workload}")), cgroup)
    });
    await_probe();
    let mut count_at_rest = || {
        subjects.iter_mut().for_each(|(process, _)| process.signal(Signal::STOP));
        record_for(4);
        let counts = subjects
            .each_ref()
            .map(|(process, cgroup)| [own_wait(process), sum(&series(cgroup), "cpu_run_queue_ns")]);
        subjects.iter_mut().for_each(|(process, _)| process.signal(Signal::CONT));
        counts
    };

    let before = count_at_rest();
    record_for(4);
    for (before, after) in before.into_iter().zip(count_at_rest()) {
        let [own, probed] = [0, 1].map(|it| (after[it] - before[it]) as f64);
        println!("schedstat has {own} ns, and the probe {probed}");
        assert!(own > 5e8 && (probed / own - 1.0).abs() < 0.01);
    }
}

#[test]
fn a_series_has_every_spike_and_all_the_cpu_time_through_a_stepped_clock_and_a_full_disk() {
    fs::create_dir_all("/var/lib/cgwarden").unwrap();
    run("mount -t tmpfs -o size=4m tmpfs /var/lib/cgwarden").succeeds();
    let mut daemon = Daemon::start(QUICK);
    record_for(1);
    run("dd if=/dev/zero of=/var/lib/cgwarden/ballast bs=4k").exits(1);
    let cgroup = Cgroup::new("job");
    cgroup.set_memory_limit(64 * MIB);
    cgroup.run("workload spike --mib 40 --hold 10ms").succeeds();
    record_for(1);
    let now = jiff::Timestamp::now().as_second();
    run(&format!("date -s @{}", now - 7_200)).succeeds();
    cgroup.run("workload spin --cpu 1s").succeeds();
    record_for(2);
    assert_eq!(why(&cgroup)["findings"], json!([]));
    cgroup.run("workload hog").exits(137);
    daemon.wait_for_log("the recording is held in memory");
    assert_eq!(why(&cgroup)["findings"][0]["cause"], "oom_kill");

    fs::remove_file("/var/lib/cgwarden/ballast").unwrap();
    daemon.stop();
    run(&format!("date -s @{}", jiff::Timestamp::now().as_second() + 7_200)).succeeds();
    daemon.restart();
    record_for(1);

    let points = series(&cgroup);
    assert_eq!(sum(&points, "cpu_usage_ns") / 1_000, cgroup.cpu_time().as_micros() as u64);
    let first_peak = points.iter().map(|it| number(it, "memory_bytes") / MIB).find(|it| *it >= 40);
    assert!(first_peak < Some(50) && first_peak.is_some(), "{points:?}");
    let report = why(&cgroup);
    assert_eq!(
        (&report["findings"][0]["cause"], report["gaps"].as_array().unwrap().len()),
        (&json!("oom_kill"), 1)
    );
    cgwarden(&format!("series {cgroup}")).succeeds().prints("(a gap of");
    let csv = cgwarden(&format!("series {cgroup} --csv --step 1d"))
        .succeeds()
        .complains("nothing was recorded");
    assert_eq!(csv.stdout.lines().next(), Some("seconds,cpu_millicores,memory_bytes"));
}

#[test]
fn a_time_that_is_malformed_or_not_kept_gets_the_range() {
    cgwarden("why").exits(2).complains("Nothing is recorded yet");
    let mut daemon = Daemon::start("");
    record_for(2);
    for has_daemon in [true, false] {
        for arguments in
            ["why --at teatime", "why --at 3d", "series --since 2020-01-01 --until 2020-01-02"]
        {
            cgwarden(arguments).exits(2).complains("The recording runs from");
        }
        cgwarden("why --since 3d")
            .succeeds()
            .prints("All was well")
            .complains("The recording runs from");
        cgwarden("why nobody").exits(2).complains("there is no container named nobody");
        if has_daemon {
            daemon.stop();
        }
    }
}

#[test]
fn a_run_that_died_at_once_is_explained_with_or_without_a_daemon() {
    let dies = |name| {
        cgwarden(&format!("run --name {name} --set memory=16Mi -- workload hog")).exits(137);
        let text =
            cgwarden(&format!("why {name} --html /tmp/page.html")).succeeds().prints("spike");
        assert!(text.stdout.replace("\n  ", "").contains("its own limit of 16Mi"), "{text}");
        assert!(fs::read_to_string("/tmp/page.html").unwrap().contains("its own limit of 16Mi"));
    };
    dies("alone");
    let _daemon = Daemon::start("");
    record_for(1);
    dies("watched");
}

#[test]
fn top_opens_with_its_charts_filled_and_steps_through_the_past() {
    let mut daemon = Daemon::start("");
    let top = Cgroup::new("top");
    record_for(2);
    let gone = top.child("gone");
    let _work = gone.start("workload hold --mib 100");
    record_for(7);
    let then = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1);
    gone.remove();
    record_for(2);

    let filled = Terminal::start(&format!("cgwarden top {top}"));
    eventually("memory that has gone is in the chart", || {
        filled.screen().contents().contains("▅▅▅▅")
    });
    drop(filled);

    let mut past = Terminal::start(&format!("cgwarden top {top} --at {then}"));
    past.shows(&["PAST"])
        .shows(&["gone", "Mi"])
        .press("0")
        .shows(&["daemon"])
        .shows(&["cgroups 1"]);
    past.press("{").shows(&["PAST"]).press("q").ends_cleanly();
    daemon.stop();
    Terminal::start(&format!("cgwarden top {top} --at {then}"))
        .shows(&["gone"])
        .press("}")
        .shows(&["cgroups 1"])
        .shows(&["PAST"]);
    Terminal::start("cgwarden top --at 9d").shows(&["The recording runs"]);
}
