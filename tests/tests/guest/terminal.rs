//! `top` on a real terminal, and the manners of the other commands there and in pipes.

use std::path::Path;

use cgwarden_tests::{Cgroup, Daemon, Process, Signal, Terminal, cgwarden, command, run};
use serde_json::Value;

fn has_colour(terminal: &Terminal) -> bool {
    let screen = terminal.screen();
    let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
    cells.any(|(row, column)| screen.cell(row, column).unwrap().fgcolor() != vt100::Color::Default)
}

#[test]
fn top_shows_what_the_daemon_manages_and_outlasts_its_restart() {
    let mut daemon = Daemon::start("[queue.etl]\nmax = { cpu = '300m' }");
    let launch =
        |name| format!("cgwarden run --name {name} --queue etl --set cpu=200m,memory=64Mi");
    let _spinner = Process::start(&format!("{} -- workload spin", launch("spinner")));
    cgwarden("run --name hog --set memory=16Mi -- workload hog").exits(137);
    let _waiter = Process::spawn(command(&format!("{} -- true", launch("waiter"))));

    let mut top = Terminal::start("cgwarden top");

    top.shows(&["spinner", "200m", "64Mi"]).shows(&["throttled 1"]);
    assert!(has_colour(&top));
    top.press("/spin\r\r").shows(&["queue etl", "strict"]).shows(&["launched"]);
    top.press("/\x7f\x7f\x7f\x7f\r\r2").shows(&["/cgwarden/waiter waits in etl"]);
    top.press("3/hog\r\r").shows(&["hog", "16Mi", "1"]).shows(&["oom_kill", "workload"]);
    daemon.stop();
    top.shows(&["stale"]);
    daemon.restart();
    cgwarden("run --name hog-2 -- true").succeeds();
    top.shows(&["hog-2"]).press("q").ends_cleanly();
}

#[test]
fn top_works_alone_and_without_colour_and_leaves_nothing() {
    let parent = Cgroup::new("watched");
    let mut top = Terminal::start(&format!("NO_COLOR=1 cgwarden top {parent} --interval 200ms"));
    top.shows(&["no daemon"]).shows(&[parent.path()]);

    let odd = parent.child("a\x1b]0;b\x07");
    top.shows(&[r"a\u{1b}]0;b\u{7}"]);
    assert!(!has_colour(&top));
    odd.remove();
    top.press("3").shows(&["ENDED"]).shows(&[r"\u{7}"]);
    top.press("2").shows(&["Only the daemon"]);
    top.signal(Signal::TERM).ends_cleanly();

    assert!(!top.bytes().contains(&0x07));
    assert!(!Path::new("/var/lib/cgwarden").exists());
}

#[test]
fn top_without_a_terminal_points_to_stat() {
    cgwarden("top").exits(2).complains("needs a terminal").complains("cgwarden stat");
}

#[test]
fn no_color_holds_for_errors_and_the_log() {
    for (line, text) in [("cgwarden stat --count x", "error"), ("cgwarden daemon", "started")] {
        assert!(has_colour(Terminal::start(line).shows(&[text])));
        assert!(!has_colour(Terminal::start(&format!("NO_COLOR=1 {line}")).shows(&[text])));
    }
}

#[test]
fn the_daemon_logs_json_until_it_stops_on_sigterm() {
    let mut daemon = Daemon::start_with("", "--log-format json");
    cgwarden("pause").succeeds();

    let log = daemon.stop().succeeds().stderr;

    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["kind"] == "paused" && line["level"] == "INFO"), "{log}");
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

#[test]
fn every_command_ends_quietly_on_a_closed_pipe() {
    cgwarden("run --name job -- true").succeeds();
    let cgroup = Cgroup::new("sized");
    let resize = format!("resize {cgroup} --set cpu=1");
    let commands =
        ["doctor", "stat", "history", "events --follow", &resize, "containers", "queues", "resume"];
    // A FIFO that has had its only reader taken away.
    run("mkfifo /tmp/pipe").succeeds();
    for command in commands.iter().flat_map(|it| [it.to_string(), format!("{it} --json")]) {
        let script = format!("exec 3<>/tmp/pipe >/tmp/pipe 3<&-; exec cgwarden {command}");
        assert_eq!(run(&format!("sh -c '{script}'")).succeeds().stderr, "", "{command}");
    }
}

#[test]
fn a_table_fits_the_terminal_in_the_order_asked_for_and_is_whole_in_a_pipe() {
    let parent = Cgroup::new("wide");
    let (small, large) = (parent.child("a"), parent.child(&format!("{}-large", "z".repeat(249))));
    let _holders = [small.start("workload hold --mib 1"), large.start("workload hold --mib 20")];
    let line = format!("stat {parent} --sort memory --interval 10ms");

    let mut stat = Terminal::start(&format!("cgwarden {line}"));

    stat.shows(&["/wide", "…z", "z-large", "Mi"]).ends_cleanly();
    assert!((0..24).all(|row| !stat.screen().row_wrapped(row)), "{}", stat.screen().contents());
    let piped = cgwarden(&line).succeeds().stdout;
    let paths = Vec::from_iter(piped.lines().skip(1).flat_map(|row| row.split(' ').next()));
    assert_eq!(paths, [&parent, &large, &small].map(Cgroup::path));
}

#[test]
fn a_name_passes_for_no_field_of_the_log_and_a_slip_is_named() {
    let mut daemon = Daemon::start("[[rule]]\nmatch = '/x*'\nlimits.memory = '1g'");
    let odd = Cgroup::create("/x kind=\"fake\"\x1b");

    daemon.wait_for_log(r#"kind="resized" cgroup="/x kind=\"fake\"\\u{1b}""#);

    let log = daemon.log();
    assert!(!log.contains("kind=\"fake") && log.contains("line 3: memory=1g is decimal"), "{log}");
    cgwarden(&format!("resize '{}' --limit cpu=500 --request cpu=1", odd.path()))
        .succeeds()
        .complains("write 500m");
    assert_eq!(odd.cpu_limit().unwrap().millicores(), 500_000);
    let events = |flags| cgwarden(&format!("events --kind 'failed, resized' --json {flags}"));
    assert_eq!(["--since 1h", "--until 1h"].map(|it| events(it).succeeds().json().len()), [2, 0]);
}
