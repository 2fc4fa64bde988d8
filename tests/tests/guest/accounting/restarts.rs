//! What the pinned programs keep while no daemon runs.

use std::thread;

use cgwarden_tests::{Cgroup, Daemon, MIB, events, number, record, repetitions, stat};

use super::records::{assert_records_add_up, churn};

#[test]
fn jobs_that_span_a_crash_and_a_restart_have_records_that_add_up() {
    let mut daemon = Daemon::start("");
    let (parent, third) = (Cgroup::new("churn"), repetitions(200, 800));
    let mut amid_churn = |action: fn(&mut Daemon)| {
        thread::scope(|scope| {
            let before = parent.cpu_time();
            scope.spawn(|| churn(&parent, third));
            cgwarden_tests::eventually("it has begun", || {
                (parent.cpu_time() - before).as_millis() > 50
            });
            action(&mut daemon);
        });
    };

    amid_churn(Daemon::kill);
    amid_churn(Daemon::restart);
    amid_churn(Daemon::restart);
    daemon.stop().succeeds();

    assert_records_add_up(&parent, 3 * third);
}

#[test]
fn a_kill_between_two_daemons_is_described_and_no_counter_falls() {
    let mut daemon = Daemon::start("");
    let idle = Cgroup::new("idle");
    idle.run("workload spin --cpu 20ms").succeeds();
    let time = |of: &str| number(&stat(of).row(of), "cpu_usage_ns");
    let (_, before) = idle.stat_while_quiet("", |it| time(it.path()));
    let root_before = time("/");
    daemon.kill();

    let (job, newborn) = (Cgroup::new("job"), Cgroup::new("newborn"));
    job.set_memory_limit(32 * MIB);
    let mut hog = job.spawn("workload hog");
    hog.wait().exits(137);
    job.remove();
    daemon.restart();

    let record = record(&job);
    assert!(record["incomplete"] == false && record["started_at"].is_string(), "{record}");
    assert!(record["process_moves"].is_null(), "{record}");
    assert_eq!(record["oom_victims"][0]["pid"], hog.pid(), "{record}");
    assert!(stat(newborn.path()).row(&newborn)["started_at"].is_string());
    assert!(time(idle.path()) == before && time("/") >= root_before);
    daemon.restart();
    assert_eq!(events("--kind oom_kill").len(), 1);
}
