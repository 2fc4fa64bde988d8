//! What people other than root may do, and what they may not.

use std::fs;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use cgwarden_tests::{
    Cgroup, Daemon, MIB, Output, Process, cgwarden, eventually, eventually_some, record, run,
};
use rustix::process::{Gid, Uid};
use serde_json::{Value, json};

const CONFIG: &str = "
queue.etl = {}
queue.web = {}
profile.loose = { requests.memory = '32Mi', limits = { cpu = 1, memory = '64Mi' } }
[access]
group = 'batch'
queues = { default = ['*'], etl = ['@data'] }
";

const SIZE: &str = "--set cpu=500m,memory=64Mi";
const BOB: u32 = 4002;
const BATCH: u32 = 4100;

/// Alice and Bob are members, and Eve is none.
fn daemon() -> Daemon {
    let users =
        "alice:x:4001:100::/:/bin/sh\nbob:x:4002:100::/:/bin/sh\neve:x:4003:100::/:/bin/sh\n";
    let groups = "batch:x:4100:alice,bob\ndata:x:4101:alice\n";
    for (file, lines) in [("/etc/passwd", users), ("/etc/group", groups)] {
        let text = fs::read_to_string(file).unwrap();
        fs::write(file, text.replace(lines, "") + lines).unwrap();
    }
    let daemon = Daemon::start(CONFIG);
    eventually("members may read", || by("alice", "queues").status == 0);
    daemon
}

fn line(user: &str, arguments: &str) -> String {
    format!("setpriv --reuid={user} --regid=100 --init-groups cgwarden {arguments}")
}

fn by(user: &str, arguments: &str) -> Output {
    run(&line(user, arguments))
}

/// The status with which the daemon answers a request that no command would make.
fn post_as(uid: u32, route: &str, body: &Value) -> u16 {
    let connect = || {
        rustix::thread::set_thread_groups(&[Gid::from_raw(BATCH)]).unwrap();
        rustix::thread::set_thread_uid(Uid::from_raw(uid)).unwrap();
        UnixStream::connect(Daemon::SOCKET).unwrap()
    };
    let mut stream = std::thread::scope(|it| it.spawn(connect).join().unwrap());
    let body = body.to_string();
    let head = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    stream.write_all(format!("POST {route} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
    io::read_to_string(stream).unwrap().split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_member_runs_as_themselves_in_the_queues_that_are_open_to_them() {
    let _daemon = daemon();
    let script = "sh -c 'id -un; cat /proc/self/cgroup; exit 3' secret";
    by("alice", &format!("run --name load --queue etl {SIZE} -- {script}"))
        .exits(3)
        .prints("alice\n")
        .prints("/alice.load\n");
    let kept = record(job("alice.load"));
    assert_eq!(
        [&kept["user"], &kept["queue"], &kept["exit_status"], &kept["command"][3]],
        [&json!("alice"), &json!("etl"), &json!(3), &json!("secret")]
    );
    by("alice", "history --json").succeeds().prints("secret");
    let seen = by("bob", "history --json").succeeds().prints("alice.load");
    assert!(!seen.stdout.contains("secret"));
    by("bob", "usage --by user").succeeds().prints("alice");

    by("bob", &format!("run {SIZE} -- true")).succeeds().complains("next time ask for --set");
    for (user, flags, why) in [
        ("bob", &*format!("--queue etl {SIZE}"), "bob may not use the queue etl"),
        ("alice", &format!("--queue web {SIZE}"), "alice may not use the queue web"),
        ("alice", "--set memory=64Mi", "without limits"),
        ("alice", "--profile loose --set memory=2x", "not a step"),
        ("alice", &format!("--user root {SIZE}"), "only root"),
    ] {
        by(user, &format!("run {flags} -- true")).exits(125).complains(why);
    }
    by("bob", &format!("run {SIZE} -- cgwarden run {SIZE} -- echo escaped")).exits(125);
    by("eve", &format!("run {SIZE} -- true")).exits(125);
    assert_ne!(by("eve", "queues").status, 0);
}

fn job(name: &str) -> String {
    let path =
        |row: &Value| Some(row["cgroup"].as_str()?.to_owned()).filter(|it| it.ends_with(name));
    let rows = || ["history --json", "stat --json"].map(|it| cgwarden(it).succeeds().json());
    eventually_some("the job shows", || rows().iter().flatten().find_map(path))
}

#[test]
fn a_member_changes_only_their_own_jobs_whatever_a_request_says() {
    let mut daemon = daemon();
    let running = line("alice", &format!("run --name nap {SIZE} -- workload hold --mib 1"));
    let mut running = Process::start(&running);
    let (hers, other) = (Cgroup::at(&job("alice.nap")), Cgroup::new("other"));
    let _other = other.start("workload hold --mib 1");
    daemon.restart();
    eventually("members may read", || by("bob", "queues").status == 0);

    for (user, cgroup) in [("bob", &hers), ("alice", &other)] {
        by(user, &format!("resize {cgroup} --set memory=32Mi"))
            .exits(2)
            .complains("no job of yours");
        by(user, &format!("kill {cgroup}")).exits(2).complains("no job of yours");
    }
    by("alice", &format!("resize {hers} --queue web")).exits(2).complains("may not use the queue");
    by("alice", "pause").exits(2).complains("only root");
    let (cgroup, size) = (
        json!({ "cgroup": hers.path() }),
        json!({ "cpu_millicores": 100, "memory_bytes": 64 * MIB }),
    );
    let launch = json!({
        "name": "x", "launcher": 1, "dry_run": true, "size": { "requests": size, "limits": size },
    });
    let with = |key: &str, value: &str| {
        let mut launch = launch.clone();
        launch[key] = value.into();
        launch
    };
    let statuses = [
        post_as(BOB, "/v1/launch", &launch),
        post_as(BOB, "/v1/launch", &with("user", "alice")),
        post_as(BOB, "/v1/launch", &with("queue", "etl")),
        post_as(BOB, "/v1/enter", &cgroup),
        post_as(BOB, "/v1/finish", &cgroup),
        post_as(4003, "/v1/launch", &launch),
    ];
    assert_eq!(statuses, [200, 403, 403, 403, 403, 403]);
    assert_eq!([hers.memory_limit(), other.memory_limit()], [Some(64 * MIB), None]);
    assert_eq!(hers.read("pids.max"), "4096");
    assert!(running.is_running() && other.pids().len() == 1);

    by("alice", &format!("resize {hers} --set memory=96Mi")).succeeds();
    assert_eq!(hers.memory_limit(), Some(96 * MIB));
    by("alice", &format!("kill {hers}")).succeeds();
    running.wait().exits(143);
}
