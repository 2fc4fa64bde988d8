//! What a daemon left when it was stopped, with a job that had grown, an open container and a kill.

use serde_json::json;
use tempfile::TempDir;

use super::{MIB, open};
use crate::recording::Unstored;
use crate::store::{Archive, Detail, EventQuery, HistoryQuery, Recording, Retention, Store};

const BOOT: &str = "78790b4e-a235-42ac-9efb-2c3fe3f6a206";

fn v4() -> (Store, TempDir) {
    open(include_bytes!("../fixtures/v4.db"), BOOT)
}

fn read_recording(read: impl FnOnce(&Recording)) {
    let (_store, dir) = v4();
    let whole = |recording: &Recording| {
        read(recording);
        assert!(recording.unreadable().is_empty());
    };
    Archive(dir.path().into()).recording(Unstored::default(), whole).unwrap();
}

#[test]
fn it_keeps_its_records_and_events_and_how_many_to_keep() {
    let (store, _dir) = v4();
    let record = json!(store.history(&HistoryQuery::default()).unwrap().records[0]);
    let events = store.events(&EventQuery::default()).unwrap().events;

    assert_eq!(
        json!([record["command"][2], record["exit_status"], record["memory_need_peak_bytes"]]),
        json!(["sleep 6; exec workload hog", 137, 33_325_056])
    );
    assert_eq!(record["oom_victims"][0]["memory"]["anon_bytes"], 33_411_072);
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| &*event.kind)).join(" "),
        "resized launched resized resized launched oom_kill finished pressure"
    );
    assert_eq!(store.checkpoints().unwrap().len(), 3);
    assert_eq!(store.retention().unwrap(), Retention { records: 2_000, events: 3_000 });
}

#[test]
fn it_keeps_its_containers() {
    let (store, _dir) = v4();
    let rows = store.containers().unwrap().rows.into_iter();
    let mut all = Vec::from_iter(rows.map(|(_, it)| it.container.unwrap().0));
    all.sort_by_key(|container| container.cgroup_id);

    let [open, job] = &all[..] else { panic!("expected two") };
    assert_eq!(open.spec.size.limits.to_string(), "memory=64Mi,swap=16Mi");
    assert_eq!(open.spec.opening.as_ref().map(|it| it.limit), Some(256 * MIB));
    assert_eq!(open.first.limits.to_string(), "memory=max,swap=max");
    assert_eq!(job.spec.size.limits.to_string(), "cpu=100m,memory=72Mi");
    assert_eq!(job.own.to_string(), "memory=32Mi");
}

#[test]
fn it_keeps_its_jobs_and_what_they_have_needed() {
    let (store, _dir) = v4();
    let (_, sample, job) = store.jobs().unwrap().remove(0);
    let (workload, learnt) = store.workloads().unwrap().pop_first().unwrap();

    assert_eq!((sample.cgroup_id, &*job.user, job.wait.0), (117, "root", 145_224_125));
    assert_eq!((&*workload.0, learnt.start.0), ("run/job", 63 * MIB));
    assert_eq!(learnt.later.to_string(), "memory=72Mi");
}

#[test]
fn its_passes_and_its_minutes_both_add_up_to_the_job() {
    read_recording(|recording| {
        let period = recording.range().unwrap();
        let series = recording.series(period, None).unwrap();
        let job = series.iter().find(|it| it.sample.cgroup_id == 117).unwrap().id;
        assert_eq!(series.len(), 5);

        for detail in [Detail::Finest, Detail::Minutes] {
            let sum = json!(recording.sums(period, detail, |id| id == job).unwrap()[&job]);
            assert_eq!(
                json!([sum["cpu_usage_ns"], sum["cpu_periods"], sum["memory_limit_bytes"]]),
                json!([8_420_970_000_u64, 842, 72 * MIB])
            );
        }
    });
}

#[test]
fn it_keeps_the_passes_before_its_kill() {
    read_recording(|recording| {
        let kill = recording.kills(recording.range().unwrap()).unwrap().remove(0);
        let curves = recording.curves(&kill).unwrap();
        let points = curves.entries().iter().flat_map(|entry| curves.points(entry));

        assert_eq!(kill.kill.pid, 283);
        assert!(points.map(|it| json!(it)).any(|it| it["memory_limit_bytes"] == 32 * MIB));
    });
}
