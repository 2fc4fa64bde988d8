//! `history`: its filters, its orders and its table.

use std::path::Path;

use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden, history, record, run, unprivileged};
use serde_json::json;

use super::column;

#[test]
fn it_filters_and_sorts_alike_with_and_without_the_daemon() {
    let mut daemon = Daemon::start("");
    let (idle, busy, hog) = ("/it's_%/idle", "/it's_%/busy", "/cgwarden/hog");
    let longest = Cgroup::create(idle);
    Cgroup::create(busy).run("workload spin --cpu 200ms").succeeds();
    cgwarden("run --name hog --set memory=32Mi -- workload hog").exits(137);
    drop(longest);
    record(idle);
    let middle = record(hog)["ended_at"].to_string();
    assert_eq!(record(hog)["memory_limit_bytes"], 32 * MIB);

    let check = || {
        for (flags, expected) in [
            ("", vec![idle, hog, busy]),
            ("--reverse --limit 2", vec![busy, hog]),
            (r#""/it's_%" --sort cpu"#, vec![busy, idle]),
            (r#"/cgwarden "/it's_%/busy""#, vec![hog, busy]),
            ("/it /cgward", vec![]),
            ("--sort memory --limit 1", vec![hog]),
            ("--sort lifetime --limit 1", vec![idle]),
            ("--oom", vec![hog]),
            ("--name hog", vec![hog]),
            (r#"--name "' OR 1 --""#, vec![]),
            (&format!("--since {middle}"), vec![idle, hog]),
            (&format!("--since 1h --until {middle}"), vec![hog, busy]),
            ("--until 2001-01-01", vec![]),
        ] {
            assert_eq!(column(&history(flags), "cgroup"), json!(expected), "{flags}");
        }
    };
    check();
    daemon.stop().succeeds();
    run("test ! -s /var/lib/cgwarden/state.db-wal").succeeds();
    // Every reader writes to SQLite's shared index, which holds no data.
    let folder = || run("sh -c 'md5sum /var/lib/cgwarden/* | grep -v db-shm'").succeeds().stdout;
    let before = folder();
    check();
    assert_eq!(folder(), before);
    unprivileged("cgwarden history").exits(2).complains("sudo");
}

#[test]
fn only_a_table_is_cut_short_and_it_says_so() {
    let mut daemon = Daemon::start("");
    let parent = Cgroup::new("many");
    run(&format!("workload churn --count 60 {}", parent.dir("cpuacct").display())).succeeds();
    daemon.stop().succeeds();

    let table = cgwarden("history").succeeds().complains("50 of 60 records");
    assert_eq!((table.stdout.lines().count(), history("").len()), (1 + 50, 60));
}

#[test]
fn a_name_is_shown_where_it_says_more_than_the_path() {
    let _daemon = Daemon::start("");
    let _unit = Cgroup::create("/system.slice/nginx.service");
    assert!(!cgwarden("stat --interval 10ms").succeeds().stdout.contains("NAME"));

    let unit = Cgroup::create(r"/system.slice/a\x2db\x1b.service");
    cgwarden("stat --interval 10ms").succeeds().prints("NAME").prints(r"a-b\u{1b}.service");
    unit.remove();
    assert_eq!(record(&unit)["name"], "a-b\x1b.service");
    cgwarden("history").succeeds().prints(r"a-b\u{1b}.service");
}

#[test]
fn reading_where_nothing_was_stored_makes_nothing() {
    cgwarden("history").succeeds().complains("no records");
    assert_eq!(cgwarden("events").succeeds().stdout, "");
    cgwarden("history --since soon").exits(2).complains("2h");
    assert!(!Path::new("/var/lib/cgwarden").exists());
}
