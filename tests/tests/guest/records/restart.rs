//! What the daemon knows after it has been away.

use std::fs;

use cgwarden_tests::{Cgroup, Daemon, events, history, number, record, stat};
use serde_json::json;

use super::column;

#[test]
fn what_ended_during_a_crash_is_incomplete_and_the_gap_is_an_event() {
    let mut daemon = Daemon::start("");
    let (doomed, survivor) = (Cgroup::new("doomed"), Cgroup::new("survivor"));
    let before = stat("");
    // Passes are stored in order, so with this record the two above have been noted.
    let early = Cgroup::new("early").to_string();
    let stored = record(&early);

    daemon.kill();
    doomed.remove();
    daemon.restart();

    let lost = record(&doomed);
    assert_eq!(lost["incomplete"], true);
    assert_eq!(lost["started_at"], before.row(&doomed)["started_at"]);
    assert_eq!(events("--kind gap")[0]["readings"]["ended_cgroups"], 1);

    let started_at = &before.row(&survivor)["started_at"];
    assert!(started_at.is_string());
    assert_eq!(&stat(survivor.path()).row(&survivor)["started_at"], started_at);
    survivor.remove();
    let seen = record(&survivor);
    assert_eq!((&seen["started_at"], &seen["incomplete"]), (started_at, &json!(false)));

    daemon.restart();
    assert_eq!(history("--reverse"), [stored, lost, seen]);
    assert_eq!(column(&events(""), "kind"), json!(["gap", "gap"]));
}

#[test]
fn a_clean_stop_stores_what_has_ended_and_the_readings_of_the_rest() {
    let older = Cgroup::new("older");
    let mut daemon = Daemon::start("");
    older.run("workload spin --cpu 50ms").succeeds();
    let brief = Cgroup::new("brief").to_string();

    daemon.stop().succeeds();
    assert_eq!(column(&history(&brief), "incomplete"), json!([false]));

    older.remove();
    daemon.restart();
    let record = record(&older);
    assert!(number(&record, "cpu_usage_ns") >= 50_000_000, "{record}");
    assert_eq!((record.get("started_at"), &record["incomplete"]), (None, &json!(true)));
}

#[test]
fn a_stop_stores_what_waited_for_the_state_file_or_says_that_it_is_lost() {
    const STATE: &str = "/var/lib/cgwarden/state.db";
    fs::create_dir_all("/var/lib/cgwarden").unwrap();
    fs::write(STATE, [b'x'; 4096]).unwrap();
    Daemon::start("").stop().succeeds().complains("records and events are lost");

    let mut daemon = Daemon::start("");
    let brief = Cgroup::new("brief").to_string();
    fs::remove_file(STATE).unwrap();
    daemon.stop().succeeds();

    assert_eq!(column(&history(&brief), "incomplete"), json!([false]));
}
