use cgwarden_common::model::{Job, Nanos, Resource};
use serde_json::json;

use super::AnswerError;
use super::containers::{Seen, walk};
use super::history::{Selection, histories};
use super::usage::{By, UsageQuery, usage};
use crate::event::{Event, EventKind};
use crate::policy::advice::{Advice, Confidence, Risk};
use crate::recording::testing::{Load, MIB, Node, path};
use crate::recording::{MINUTE, Period, time};

const SECOND: u64 = 1_000_000_000;

fn advice(node: &Node, name: &str) -> Advice {
    let selection = Selection { names: vec![name.into()], ..Selection::default() };
    let (workload, history) =
        node.read(|it| histories(it, &selection)).unwrap().pop_first().unwrap();
    history.advise(workload).unwrap()
}

/// Each row's name, its containers and its seconds of CPU time, and then the seconds outside any.
fn used(node: &Node, by: By, since_minutes: i64) -> (Vec<(String, u64, u64)>, u64) {
    let [since, until] = [since_minutes, 0].map(|ago| Some(time(node.now() - ago * MINUTE)));
    let found =
        node.read(|it| usage(it, &UsageQuery { by, since, until, ..<_>::default() })).unwrap();
    let rows = found.rows.into_iter().map(|it| {
        (it.name.unwrap_or_default(), it.used.containers, it.used.cpu_usage_ns.0 / SECOND)
    });
    (rows.collect(), found.other_cpu_usage_ns.0 / SECOND)
}

#[test]
fn advice_rests_on_a_start_and_on_a_spike_between_two_passes() {
    let mut node = Node::new();
    *node.load("/a.service") =
        Load { cpu: 2_000, memory: 300, limit: Some(4_096), ..Load::default() };
    node.run(5);
    *node.load("/a.service") =
        Load { cpu: 100, memory: 50, peak: 400, limit: Some(4_096), ..Load::default() };
    node.run(25 * 3_600);

    let Advice { recommended, confidence, evidence, replicas, .. } = advice(&node, "a");
    assert_eq!((confidence, replicas, evidence.days), (Confidence::Medium, 1, 2));
    assert_eq!(evidence.memory_need_peak_bytes, Some(400 * MIB));
    assert_eq!(recommended.requests.get(&Resource::Cpu), Some(110));
    assert_eq!(recommended.limits.to_string(), "cpu=2500m,memory=560Mi");
}

#[test]
fn jobs_that_are_too_short_for_a_series_are_advised_and_exported_from_their_records() {
    let mut node = Node::new();
    for _ in 0..3 {
        *node.load("/cgwarden/job") =
            Load { cpu: 500, memory: 200, limit: Some(4_096), ..Load::default() };
        node.run(1);
        node.remove("/cgwarden/job");
        node.run(20);
    }
    let Advice { recommended, confidence, risk, .. } = advice(&node, "job");
    assert_eq!((confidence, risk), (Confidence::Medium, Risk::None));
    assert_eq!(recommended.limits.get(&Resource::Memory).unwrap().amount(), Some(280 * MIB));
    assert_eq!(node.tape.demands().pop_first().unwrap().1.day.need, Some(200 * MIB));
}

#[test]
fn a_flood_of_short_jobs_takes_no_service_out_of_the_metrics() {
    let mut node = Node::new();
    *node.load("/a.service") = Load { memory: 50, ..Load::default() };
    let jobs = Vec::from_iter((0..4_100).map(|number| format!("/cgwarden/job{number}")));
    jobs.iter().for_each(|job| node.load(job).memory = 1);
    node.run(1);
    jobs.iter().for_each(|job| node.remove(job));
    node.run(65);

    let demands = node.tape.demands();
    assert!(demands.len() > 2_000 && demands.keys().any(|it| it.0.ends_with("a.service")));
}

#[test]
fn a_service_that_keeps_failing_at_its_start_is_advised_no_cut() {
    let mut node = Node::new();
    for _ in 0..3 {
        *node.load("/a.service") = Load { memory: 5, limit: Some(4_096), ..Load::default() };
        node.run(1);
        node.remove("/a.service");
        node.run(20);
    }
    assert_eq!(advice(&node, "a").confidence, Confidence::Low);
}

#[test]
fn thrashing_and_throttling_are_lower_bounds() {
    let mut node = Node::new();
    let thrashing =
        Load { memory: 64, limit: Some(64), memory_wait: 500, refaulted: 90, ..Load::default() };
    *node.load("/a.service") = Load { cpu: 300, quota: Some(300), throttled: 600, ..thrashing };
    node.run(120);
    let Advice { evidence, risk, .. } = advice(&node, "a");
    assert_eq!(
        (risk, evidence.memory_cut_off_bytes, evidence.cpu_cut_off_millicores),
        (Risk::HeldBack, Some(64 * MIB), Some(300))
    );
}

#[test]
fn a_kill_by_the_agent_is_a_lower_bound_if_it_was_for_physical_memory() {
    for (readings, cut_off) in [
        (json!({ "usage_bytes": 190 * MIB, "available_bytes": 0 }), Some(200 * MIB)),
        (json!({ "usage_bytes": 900 * MIB, "own_usage_bytes": 210 * MIB }), Some(210 * MIB)),
        (json!({ "usage_bytes": 900 * MIB, "memory": "virtual" }), None),
        (json!({ "processes": 1 }), None),
    ] {
        // The shorter one leaves only a record.
        for seconds in [1, 200] {
            let mut node = Node::new();
            node.load("/cgwarden/job").memory = 200;
            node.run(seconds);
            let (cgroup, readings) = (Some(path("/cgwarden/job")), readings.clone());
            let kill = Event { kind: EventKind::Killed, cgroup, reason: String::new(), readings };
            node.store.record_at(kill, time(node.now())).unwrap();
            node.remove("/cgwarden/job");
            node.run(70);

            let Advice { evidence, risk, .. } = advice(&node, "job");
            assert_eq!(evidence.memory_cut_off_bytes, cut_off, "after {seconds} s");
            assert_eq!(evidence.oom_kills, u64::from(cut_off.is_some()));
            assert_eq!(risk == Risk::Killed, cut_off.is_some());
        }
    }
}

#[test]
fn usage_counts_each_container_once_with_what_it_used_in_a_gap() {
    let mut node = Node::new();
    for (cgroup, cpu) in [
        ("/", 4_000),
        ("/a.slice", 3_000),
        ("/a.slice/a.service", 2_000),
        ("/a.slice/a.service/inner", 2_000),
        ("/a.slice/b.service", 1_000),
    ] {
        node.load(cgroup).cpu = cpu;
    }
    node.run(100);
    node.restart(200);
    node.run(299);
    node.remove("/a.slice/b.service");
    node.run(1);
    node.load("/cgwarden/job").cpu = 1_000;
    let job = json!({ "user": "alice", "uid": 7, "queue": "etl", "requested": {}, "wait_ns": 0 });
    node.store
        .add_job(&path("/cgwarden/job"), 6, &serde_json::from_value::<Job>(job).unwrap())
        .unwrap();
    node.run(2);
    node.remove("/cgwarden/job");
    node.run(1);

    let row = |name: &str, count, seconds| (name.to_owned(), count, seconds);
    let rows =
        vec![row("unit/a.service", 1, 1_206), row("unit/b.service", 1, 600), row("run/job", 1, 3)];
    assert_eq!(used(&node, By::Workload, 60), (rows, 4 * 603 - 1_809));
    assert_eq!(used(&node, By::User, 60).0, [row("", 2, 1_806), row("alice", 1, 3)]);
    assert_eq!(used(&node, By::Workload, 2).0[0], row("unit/a.service", 1, 2 * 123));
    let from_within_the_gap = used(&node, By::Workload, 7).0[0].2;
    assert!(from_within_the_gap >= 2 * 503, "{from_within_the_gap}");
}

#[test]
fn use_is_set_against_a_request_only_for_as_long_as_there_was_one() {
    let mut node = Node::new();
    *node.load("/a.service") = Load { cpu: 500, memory: 256, ..Load::default() };
    node.run(60);
    let charge = ("etl".parse().unwrap(), "cpu=1,memory=1Gi".parse().unwrap());
    node.tape.set_charges(&[(path("/a.service"), charge)].into());
    node.run(120);

    let query =
        UsageQuery { by: By::Queue, until: Some(time(node.now())), ..UsageQuery::default() };
    let row = node.read(|it| usage(it, &query)).unwrap().rows.remove(0);
    assert_eq!(
        (row.name.unwrap(), row.used.cpu_usage_under_request_ns, row.used.cpu_requested_ns),
        ("etl".into(), Nanos(60 * SECOND), Nanos(120 * SECOND))
    );
    assert_eq!(
        [row.used.memory_byte_seconds, row.used.memory_requested_byte_seconds],
        [180 * 256 * MIB, 120 * 1_024 * MIB]
    );
}

#[test]
fn usage_counts_a_cgroup_once_when_its_parent_is_named_too() {
    let mut node = Node::new();
    node.load("/a.slice").cpu = 3_000;
    node.load("/a.slice/a.service").cpu = 2_000;
    node.run(120);
    let other = |cgroups: &[&str]| {
        let cgroups = cgroups.iter().copied().map(path).collect();
        let query = UsageQuery { cgroups, until: Some(time(node.now())), ..UsageQuery::default() };
        node.read(|it| usage(it, &query)).unwrap().other_cpu_usage_ns
    };

    assert!(other(&["/a.slice"]) > Nanos(0));
    assert_eq!(other(&["/a.slice", "/a.slice/a.service"]), other(&["/a.slice"]));
}

#[test]
fn advice_for_too_many_workloads_is_refused_and_the_last_can_still_be_named() {
    let mut node = Node::new();
    for number in 0..5_002 {
        *node.load(&format!("/job{number:04}.service")) = Load { memory: 5, ..Load::default() };
    }
    node.run(65);

    let all = node.read(|it| histories(it, &Selection::default()));

    assert!(all.is_err_and(|it| it.to_string().contains("more than 5000 such workloads")));
    assert_eq!(advice(&node, "job5001").workload.0, "unit/job5001.service");
}

#[test]
fn usage_by_too_many_workloads_is_refused_and_by_queue_it_is_whole() {
    let mut node = Node::new();
    let jobs = Vec::from_iter((0..20_001).map(|number| format!("/cgwarden/job{number}")));
    node.run(60);
    jobs.iter().for_each(|job| node.load(job).cpu = 1);
    node.run(1);
    jobs.iter().for_each(|job| node.remove(job));
    node.run(60);

    let until = Some(time(node.now()));
    let by_workload = node.read(|it| usage(it, &UsageQuery { until, ..<_>::default() }));

    assert!(by_workload.is_err_and(|it| it.to_string().contains("more than 20000")));
    assert_eq!(used(&node, By::Queue, 5).0[0].1, 20_001);
}

#[test]
fn a_refusal_ends_the_walk_among_the_minutes_and_among_the_records() {
    let (mut node, units) = (Node::new(), ["/a.service", "/b.service"]);
    units.iter().for_each(|unit| node.load(unit).cpu = 1);
    node.run(180);
    units.iter().for_each(|unit| node.remove(unit));
    node.run(60);

    for at_a_record in [false, true] {
        let mut refusals = 0;
        let walked = node.read(|recording| {
            walk(recording, Period::ALL, |_, _, _, seen| {
                refusals += u32::from(matches!(seen, Seen::Ended(_)) == at_a_record);
                if refusals > 0 { Err(AnswerError::Empty) } else { Ok(()) }
            })
        });
        assert!(walked.is_err() && refusals == 1, "{refusals}");
    }
}

#[test]
fn workloads_that_have_used_as_much_are_in_the_order_of_their_names() {
    let mut node = Node::new();
    ('a'..='z').for_each(|name| node.load(&format!("/{name}.service")).cpu = 100);
    node.run(180);

    let (rows, _) = used(&node, By::Workload, 5);
    assert!(rows.len() == 26 && rows.is_sorted(), "{rows:?}");
}
