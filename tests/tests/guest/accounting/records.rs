//! The final records against the kernel's own figures.

use std::collections::BTreeSet;

use cgwarden_tests::{
    Cgroup, Daemon, MIB, Signal, events, history, keep_to_one_cpu, number, record, repetitions, run,
};
use serde_json::json;

use super::{BOTH_MODES, WITHOUT_HOOK, ebpf_daemon};

#[test]
fn every_short_life_has_a_record_and_they_add_up_to_the_parent() {
    for mode in BOTH_MODES {
        let mut daemon = Daemon::start(mode);
        let (parent, count) = (Cgroup::new("churn"), repetitions(200, 2000));

        churn(&parent, count);
        daemon.stop().succeeds();

        assert_records_add_up(&parent, count);
    }
}

#[test]
fn without_the_hook_a_tree_that_its_cache_keeps_dying_has_exact_records() {
    let _daemon = Daemon::start(&format!("{WITHOUT_HOOK}\naccounting.interval = '1h'"));
    let top = Cgroup::new("dying");
    let job = top.child("job");
    job.run("sh -c 'echo kept >/dev/shm/kept; workload spin --cpu 50ms'").succeeds();

    top.remove();

    let [top, job] = [&top, &job].map(record).map(|it| number(&it, "cpu_usage_ns"));
    assert!(top == job && job > 50_000_000, "{top} and {job}");
}

/// The daemon is stopped, so that it cannot look for the CPU in time.
#[test]
fn a_job_on_a_cpu_that_has_just_come_online_has_an_exact_record() {
    let (one_cpu, parent) = (keep_to_one_cpu(), Cgroup::new("late"));
    let mut daemon = Daemon::start(WITHOUT_HOOK);
    daemon.signal(Signal::STOP);
    drop(one_cpu);

    let dir = parent.dir("cpuacct");
    run(&format!("taskset 2 workload churn --count 20 {}", dir.display())).succeeds();
    daemon.signal(Signal::CONT);
    daemon.stop().succeeds();

    assert_records_add_up(&parent, 20);
}

pub fn assert_records_add_up(parent: &Cgroup, count: usize) {
    let records = history(parent.path());
    let ids: BTreeSet<_> = records.iter().map(|record| number(record, "cgroup_id")).collect();
    assert_eq!((records.len(), ids.len()), (count, count));
    for record in &records {
        let origin = json!([record["cpu_source"], record["cpu_seed_ns"], record["incomplete"]]);
        assert_eq!(origin, json!(["ebpf", 0, false]), "{record}");
        assert!(record["started_at"].is_string() && number(record, "cpu_usage_ns") > 0, "{record}");
    }
    let sum: u64 = records.iter().map(|record| number(record, "cpu_usage_ns")).sum();
    println!("{count} records: {sum} ns, and the parent: {:?}", parent.cpu_time());
    assert_eq!(u128::from(sum / 1000), parent.cpu_time().as_micros());
}

/// Makes `count` short-lived children, in batches that even a slow guest ends in good time.
pub fn churn(parent: &Cgroup, count: usize) {
    for _ in 0..count / 200 {
        run(&format!("workload churn --count 200 {}", parent.dir("cpuacct").display())).succeeds();
    }
}

#[test]
fn an_oom_kill_names_its_victim_and_the_limit_though_the_cgroup_goes_at_once() {
    let _daemon = Daemon::start("");
    assert_oom_kills_are_described();
}

#[test]
fn an_oom_kill_is_described_by_ebpf_alone() {
    let _daemon = ebpf_daemon();
    assert_oom_kills_are_described();
}

fn assert_oom_kills_are_described() {
    // Only some kills under a parent's limit find the kernel's statistics stale.
    for is_own_limit in [true].into_iter().chain((0..repetitions(2, 20)).map(|_| false)) {
        let parent = Cgroup::new("oom");
        let job = parent.child("job");
        let limiting = if is_own_limit { &job } else { &parent };
        limiting.set_memory_limit(32 * MIB);

        let mut hog = job.spawn("workload hog");
        hog.wait().exits(137);
        job.remove();

        let record = record(&job);
        assert_eq!((&record["oom_kills"], &record["memory_source"]), (&json!(1), &json!("ebpf")));
        assert!(number(&record, "memory_peak_bytes") >= 30 * MIB, "{record}");
        let victim = json!({
            "at": record["oom_victims"][0]["at"], "cgroup": job.path(),
            "pid": hog.pid(), "command": "workload",
            "limiting_cgroup": limiting.path(), "limit_bytes": 32 * MIB,
            "trigger": { "cgroup": job.path(), "pid": hog.pid(), "command": "workload" },
            "memory": record["oom_victims"][0]["memory"],
        });
        // A huge page may be charged and on no list yet.
        assert!(number(&victim["memory"], "anon_bytes") >= 28 * MIB, "{victim}");
        assert_eq!(record["oom_victims"], json!([victim]));
        let mut kills = events(&format!("{parent} --kind oom_kill"));
        kills[0]["readings"].as_object_mut().unwrap().remove("growth");
        assert_eq!(Vec::from_iter(kills.iter().map(|event| &event["readings"])), [&victim]);
    }
}

#[test]
fn a_plain_sigkill_is_no_oom_kill() {
    let _daemon = Daemon::start("");
    let job = Cgroup::new("killed");
    job.set_memory_limit(32 * MIB);

    job.start("workload hold --mib 8").stop(Signal::KILL).exits(137);
    job.remove();

    let record = record(&job);
    assert_eq!((&record["oom_kills"], &record["oom_victims"]), (&json!(0), &json!([])));
    assert_eq!(record["memory_limit_bytes"], 32 * MIB);
    assert_eq!(record["memory_source"], "ebpf");
    assert_eq!((history("--oom"), events("--kind oom_kill")), (vec![], vec![]));
}
