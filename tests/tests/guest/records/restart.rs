//! What the daemon knows after it has been away.

use std::fs;

use cgwarden_tests::{
    Cgroup, Daemon, Process, Signal, cgwarden, command, events, eventually, history, number,
    record, run, stat,
};
use serde_json::json;

use super::column;

#[test]
fn without_bpffs_what_ended_during_a_crash_is_incomplete_and_the_gap_is_an_event() {
    run("mount -t tmpfs -o ro tmpfs /sys/fs/bpf").succeeds();
    let mut daemon = Daemon::start("");
    daemon.wait_for_log("nothing can be pinned");
    cgwarden("doctor").prints("Mount bpffs");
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
    let mut daemon = Daemon::start("accounting.pin = false");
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

/// The names of the programs that the kernel holds.
fn loaded() -> Vec<String> {
    let all = fs::read_to_string("/proc/kallsyms").unwrap();
    let names = all
        .lines()
        .filter_map(|line| line.split_once("bpf_prog_").filter(|_| line.ends_with("[bpf]")));
    names.map(|(_, name)| name.to_owned()).collect()
}

#[test]
fn only_programs_for_rare_events_are_left_and_unload_or_an_interrupt_removes_those() {
    let has = |name: &str| loaded().iter().any(|it| it.contains(name));
    let mut daemon = Daemon::start("");
    assert!(has("sched_stat_runtime"));

    daemon.kill();
    let frequent = ["sched_stat_runtime", "sched_process_fork", "hrtimer", "reclaim"];
    eventually("the others have gone", || !frequent.into_iter().any(has));
    cgwarden("unload --dry-run").succeeds().prints("would remove /sys/fs/bpf/cgwarden/");
    assert!(has("cgroup_rmdir") && has("mark_victim"));
    cgwarden("unload").succeeds();
    eventually("all have gone", || !has("cgroup_rmdir") && !has("mark_victim"));

    daemon.restart();
    daemon.signal(Signal::INT);
    eventually("it has left nothing", || !daemon.is_running() && !has("cgroup_rmdir"));
}

#[test]
fn daemons_with_ever_new_state_folders_leave_only_the_latest_pins() {
    let (_lasting, mut folders) = (Daemon::start(""), Vec::new());
    for _ in 0..5 {
        let folder = tempfile::tempdir().unwrap();
        let at = folder.path().display();
        let line = format!("cgwarden daemon --listen off --state-dir {at} --socket {at}/socket");
        Process::spawn(command(&line))
            .wait_until("it has started", |it| it.stderr().contains("started"));
        folders.push(folder);
    }

    // The last one's, the two before it, and those of the one that runs.
    assert_eq!(cgwarden("unload --json").succeeds().json().len(), 4);
}

#[test]
fn what_finds_no_room_between_two_daemons_is_counted_and_an_older_cgroup_keeps_what_was_known() {
    let older = Cgroup::new("older");
    older.run("workload spin --cpu 50ms").succeeds();
    let mut daemon = Daemon::start("");
    daemon.stop().succeeds();

    older.remove();
    let brief = Cgroup::new("crowd").dir("cpuacct").with_file_name("brief");
    // The kernel keeps 4,096. The two above have taken a place for each of their hierarchies.
    for _ in 0..4_100 {
        fs::create_dir(&brief).and_then(|()| fs::remove_dir(&brief)).unwrap();
    }
    daemon.restart();

    daemon.wait_for_log("removals and OOM kills found no room");
    let lost = number(&Daemon::get("/v1/snapshot")["health"], "lost_events");
    assert!((6..=12).contains(&lost), "{lost}");
    let record = record(&older);
    assert!(record["incomplete"] == false && record["memory_anon_bytes"].is_u64(), "{record}");
}
