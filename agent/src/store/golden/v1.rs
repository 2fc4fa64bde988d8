//! What 0.1.0 left when it was killed, paused, in the middle of a resize.

use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{MIB, open};
use crate::control::Origin;
use crate::policy::enforcement::Enforcement;
use crate::store::{EventQuery, HistoryQuery, Store};

const BOOT: &str = "ca52318c-268f-4d46-9ffa-ff1f032dc650";

fn v1() -> (Store, TempDir) {
    open(include_bytes!("../fixtures/v1.db"), BOOT)
}

#[test]
fn it_keeps_its_records() {
    let (store, _dir) = v1();
    let history = store.history(&HistoryQuery::default()).unwrap();

    assert!(history.unreadable.is_empty(), "{history:?}");
    let [victim, done] = &history.records[..] else { panic!("{history:?}") };
    let done = json!(done);
    assert_eq!((&done["name"], &done["cpu_usage_ns"]), (&json!("done"), &json!(37_743_540)));
    let expected = json!({
        "cgroup": "/cgwarden/victim", "cgroup_id": 342, "boot_id": BOOT, "incomplete": false,
        "name": "victim", "role": "run",
        "started_at": "2026-12-27T13:02:20.572590099Z", "ended_at": "2026-12-27T13:02:21.143506917Z",
        "cpu_usage_ns": 428_083_516, "cpu_source": "ebpf", "cpu_limit_millicores": "max",
        "memory_bytes": 24_576, "memory_peak_bytes": 32 * MIB, "memory_limit_bytes": 32 * MIB,
        "oom_kills": 1,
        "oom_victims": [{
            "at": "2026-12-27T13:02:21.008457967Z", "cgroup": "/cgwarden/victim", "pid": 215,
            "command": "workload", "limiting_cgroup": "/cgwarden/victim", "limit_bytes": 32 * MIB,
        }],
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&json!(victim)[field], value, "{field}");
    }
    let struck = store.history(&HistoryQuery { oom: true, ..HistoryQuery::default() }).unwrap();
    assert_eq!(struck.records, std::slice::from_ref(victim));
}

#[test]
fn it_keeps_its_events_and_its_pause() {
    let (store, _dir) = v1();
    let events = store.events(&EventQuery::default()).unwrap().events;

    assert_eq!(
        Vec::from_iter(events.iter().map(|event| &*event.kind)).join(" "),
        "resized resized launched finished launched oom_kill finished launched resized resized \
         resized resized queued paused"
    );
    let kill = json!(events[5]);
    assert_eq!(
        json!([kill["sequence"], kill["at"], kill["cgroup"], kill["readings"]["pid"]]),
        json!([6, "2026-12-27T13:02:21.079765554Z", "/cgwarden/victim", 215])
    );
    assert_eq!(events[13].reason, "control was paused on request");
    assert!(store.is_paused().unwrap());
}

#[test]
fn it_keeps_its_checkpoints() {
    let (store, _dir) = v1();
    let mut samples = Vec::from_iter(store.checkpoints().unwrap().into_iter().map(|it| it.sample));
    samples.sort_by_key(|sample| sample.cgroup_id);

    let ids = Vec::from_iter(samples.iter().map(|sample| sample.cgroup_id));
    assert_eq!(ids, [27, 72, 117, 162, 207, 252, 387]);
    let parent = json!(samples[5]);
    assert_eq!(
        json!([parent["cgroup"], parent["started_at"], parent["cpu_usage_ns"]]),
        json!(["/cgwarden", "2026-12-27T13:02:19.487946971Z", 394_280_678])
    );
    assert_eq!(store.heartbeat().unwrap(), "2026-12-27T13:02:21.752200137Z".parse().ok());
}

/// A size whose requests and limits are both `amounts`.
fn exactly(amounts: &Value) -> Value {
    json!({ "requests": amounts, "limits": amounts })
}

#[test]
fn it_keeps_its_containers() {
    let (store, _dir) = v1();
    let found = store.containers().unwrap();
    assert_eq!(found.set_aside, [""; 0]);
    let mut all =
        Vec::from_iter(found.rows.into_iter().map(|(at, it)| (at, it.container.unwrap())));
    all.sort_by_key(|(_, (container, _))| container.cgroup_id);

    let summary = all
        .iter()
        .map(|(path, (it, _))| json!([path, it.cgroup_id, format!("{:?}", it.origin), it.version]));
    assert_eq!(
        Value::from_iter(summary),
        json!([
            ["/scaled", 27, "Rule", 1],
            ["/polled", 72, "Rule", 1],
            ["/manual", 117, "Resize", 2],
            ["/waiter", 162, "Resize", 1],
            ["/cut", 207, "Resize", 1],
            ["/cgwarden/job", 387, "Run", 1],
        ])
    );
    let [scaled, polled, manual, waiter, _, job] = [0, 1, 2, 3, 4, 5].map(|at| &all[at].1.0);

    assert_eq!(
        json!(scaled.spec.size),
        json!({ "requests": {}, "limits": { "cpu_millicores": 500, "memory_bytes": 64 * MIB } })
    );
    assert_eq!(
        json!(scaled.spec.policy.autoscale),
        json!({
            "min": { "memory_bytes": 32 * MIB }, "max": { "memory_bytes": 256 * MIB },
            "window_ns": 3_600_000_000_000_u64,
        })
    );
    assert_eq!(
        polled.spec.policy.enforcement,
        Enforcement::Poll { grace: Duration::from_secs(3), virtual_ratio: "2.1".parse().ok() }
    );
    assert_eq!(
        json!(manual.spec.size),
        json!({
            "requests": { "cpu_millicores": 1000, "memory_bytes": 128 * MIB },
            "limits": { "cpu_millicores": "max", "memory_bytes": 200 * MIB },
        })
    );
    assert_eq!(
        json!(manual.previous.as_ref().unwrap().size),
        exactly(&json!({ "cpu_millicores": 1000, "memory_bytes": 100 * MIB }))
    );
    let pending = &all[3].1.1.as_ref().unwrap().target;
    assert_eq!((pending.version, pending.priority, pending.origin), (2, 3, Origin::Resize));
    assert_eq!(json!(pending.spec.size), exactly(&json!({ "memory_bytes": 900 * MIB })));
    assert_eq!(json!(waiter.spec.size), exactly(&json!({ "memory_bytes": 16 * MIB })));
    assert_eq!((job.launcher, job.spec.queue.as_str()), (Some(216), "etl"));
    assert_eq!(
        json!(job.spec.size),
        exactly(&json!({ "memory_bytes": 96 * MIB, "pids": 50, "example.com/gpu": 1 }))
    );
}

#[test]
fn it_keeps_its_interrupted_resize() {
    let (store, _dir) = v1();
    let rows = store.containers().unwrap().rows;
    let journal =
        Vec::from_iter(rows.iter().filter_map(|(at, it)| Some((at, it.journal.as_ref()?))));

    let [(cgroup, entry)] = journal[..] else { panic!("expected one") };
    let container = &entry.after;
    assert_eq!((&*cgroup.to_string(), container.version), ("/cut", 2));
    assert_eq!(
        json!(container.spec.size),
        exactly(&json!({ "cpu_millicores": 2000, "memory_bytes": 32 * MIB }))
    );
    let steps = entry.writes.0["steps"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(steps.map(|step| json!([step["file"], step["from"], step["to"]]))),
        json!([
            ["cpu.weight", "100", "200"],
            ["cpu.max", "100000 100000", "200000 100000"],
            ["memory.low", "0", "33554432"],
            ["memory.max", "max", "33554432"],
        ])
    );
}
