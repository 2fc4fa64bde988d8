use cgwarden_common::model::Notice;

use super::*;
use crate::recording::testing::{Load, MIB, Node, path};
use crate::recording::{HOUR, MINUTE, time};

fn why(node: &Node, about: &str) -> Report {
    node.ask(report, about, Question::default()).unwrap()
}

/// Each finding as its cause, its cgroup, and its first culprit.
fn brief(report: &Report) -> Vec<String> {
    let culprit = |it: &Finding| it.culprits.first().map_or("?".into(), |it| it.cgroup.to_string());
    report.findings.iter().map(|it| format!("{} {} {}", it.cause, it.cgroup, culprit(it))).collect()
}

/// A minute of these loads, between two quiet ones.
fn after(loads: &[(&str, Load)]) -> Node {
    let mut node = Node::new();
    for is_busy in [false, true, false] {
        for (cgroup, load) in loads {
            *node.load(cgroup) = if is_busy { *load } else { Load::default() };
        }
        node.run(60);
    }
    node
}

#[test]
fn small_waits_and_one_short_one_are_no_finding() {
    let mut node = after(&[(
        "/a",
        Load { cpu: 900, cpu_wait: 100, io_wait: 100, memory_wait: 300, ..<_>::default() },
    )]);
    node.load("/a").cpu_wait = 1_000;
    node.run(2);
    node.load("/a").cpu_wait = 0;
    node.run(20);
    assert_eq!(brief(&why(&node, "/a")), [""; 0]);
}

#[test]
fn the_wait_behind_a_parent_s_quota_is_no_contention_and_is_told_once() {
    let waiting = Load { cpu: 200, cpu_wait: 800, ..<_>::default() };
    let node = after(&[
        ("/", waiting),
        ("/p", Load { quota: Some(200), throttled: 800, ..waiting }),
        ("/p/a", waiting),
    ]);
    for about in ["/", "/p", "/p/a"] {
        assert_eq!(brief(&why(&node, about)), ["cpu_quota /p/a /p"]);
    }
    assert!(
        !node
            .notices
            .iter()
            .any(|it| matches!(it, Notice::Pressure { cause, .. } if cause != "cpu_quota"))
    );
}

#[test]
fn the_dearest_comes_first_and_thrashing_is_no_wait_for_the_disk() {
    let thrashing = Load {
        memory_wait: 300,
        io_wait: 700,
        refaulted: 50,
        max_events: 9,
        limit: Some(64),
        ..<_>::default()
    };
    let node = after(&[
        ("/a", Load { cpu_wait: 400, behind: Some("/b"), ..<_>::default() }),
        ("/b", thrashing),
        ("/c", Load { io_wait: 200, written: 1, ..<_>::default() }),
        ("/d", Load { written: 90, cpu: 1_000, ..<_>::default() }),
    ]);
    assert_eq!(
        brief(&why(&node, "/")),
        ["memory_thrashing /b /b", "cpu_contention /a /b", "io_wait /c /d"]
    );
}

#[test]
fn without_the_probe_the_busiest_is_not_blamed() {
    let node = after(&[
        ("/a", Load { cpu_wait: 400, ..<_>::default() }),
        ("/busy", Load { cpu: 1_000, ..<_>::default() }),
    ]);
    let report = why(&node, "/a");
    assert_eq!(brief(&report), ["cpu_contention /a ?"]);
    assert!(report.findings[0].summary.contains("went to /busy"), "{report:?}");
}

#[test]
fn only_our_own_brake_is_owned_to() {
    let mut node = Node::new();
    for cgroup in ["/ours", "/theirs"] {
        *node.load(cgroup) = Load { memory_wait: 900, high_events: 5, ..<_>::default() };
    }
    node.tape.set_brake(path("/ours"), Some(Bytes(60 * MIB)));
    node.run(5);
    node.tape.set_brake(path("/ours"), None);
    node.run(5);
    let brakes = ["/ours", "/theirs"]
        .map(|it| why(&node, it).findings.remove(0))
        .map(|it| (it.cause, it.figures.brake));
    assert_eq!(brakes, [(Cause::MemoryBrake, Some(Bytes(60 * MIB))), (Cause::MemoryBrake, None)]);
}

#[test]
fn a_short_stall_is_still_found_by_the_minute() {
    let mut node = Node::new();
    node.load("/a").io_wait = 500;
    node.run(10);
    node.load("/a").io_wait = 0;
    let at = Some(time(node.now()));
    node.run(2 * 3_600);
    assert_eq!(brief(&why(&node, "/a")), [""; 0]);
    assert_eq!(
        brief(&node.ask(report, "/a", Question { at, ..<_>::default() }).unwrap()),
        ["io_wait /a ?"]
    );
}

#[test]
fn pressure_is_an_event_once_it_has_lasted_and_only_once() {
    let mut node = Node::new();
    node.load("/b");
    *node.load("/a") = Load { cpu_wait: 500, behind: Some("/b"), ..<_>::default() };
    node.run(50);
    assert!(node.notices.is_empty() && node.tape.wants_probe());
    node.run(300);
    let [Notice::Pressure { reason, .. }] = &node.notices[..] else { panic!("{:?}", node.notices) };
    assert!(
        reason.contains("for 1min it waited for a CPU, and lost 50% of the time, mostly behind /b"),
        "{reason}"
    );
    assert_eq!(node.tape.lasting_pressure(), [(path("/a"), Cause::CpuContention)]);

    node.load("/a").cpu_wait = 0;
    node.run(50);
    assert!(node.tape.lasting_pressure().is_empty() && !node.tape.wants_probe());
}

#[test]
fn a_slow_leak_that_ran_the_node_out_is_blamed_and_its_last_passes_outlast_the_hour() {
    let mut node = Node::new();
    node.load("/big.service").memory = 450;
    node.load("/victim.service").memory = 50;
    node.run(3 * 3_600);
    for mib in 0..500 {
        node.load("/leak.service").memory = mib;
        node.run(5);
    }
    node.load("/new.service").memory = 20;
    node.run(5);
    node.kill("/victim.service", None);
    node.run(1);
    node.remove("/victim.service");
    node.run(2 * 3_600);

    let report = why(&node, "victim");
    assert_eq!(brief(&report), ["oom_kill /victim.service /leak.service"]);
    let finding = &report.findings[0];
    assert_eq!(finding.figures.shape, Some(Shape::Leak));
    assert!((35 * MINUTE..50 * MINUTE).contains(&finding.period.length()), "{finding:?}");
    let passes = node.read(|it| {
        let curves = it.curves(&it.kills(Period::ALL).unwrap()[0]).unwrap();
        curves.entries().iter().map(|entry| curves.points(entry).count()).max()
    });
    assert_eq!(passes, Some(121));
}

#[test]
fn a_kill_is_dated_by_the_clock_as_it_is_set_and_repeats_are_counted() {
    let mut node = Node::new();
    for _ in 0..3 {
        *node.load("/a") = Load { memory: 10, limit: Some(64), ..<_>::default() };
        node.run(40);
        node.load("/a").peak = 64;
        node.kill("/a", Some("/a"));
        node.run(1);
    }
    node.epoch -= 5 * HOUR;
    node.run(1);
    let [finding] = &why(&node, "/a").findings[..] else { panic!() };
    assert_eq!((finding.occurrences, finding.figures.shape), (3, Some(Shape::Spike)));
    assert_eq!(finding.period.to, node.now() - 1_500);
}

#[test]
fn a_time_that_is_not_kept_gets_the_range() {
    let node = after(&[("/a", Load::default())]);
    let at = Some(time(node.now() - HOUR));
    let error = node.ask(report, "/a", Question { at, ..<_>::default() }).unwrap_err().to_string();
    assert!(error.ends_with(&words::period(Period::before(node.now(), 3 * MINUTE))), "{error}");
}

#[test]
fn a_name_stays_text_on_the_page_and_in_the_sentences() {
    const NAME: &str = "/<img src=x onerror=\"a()\">\u{1b}[2J";
    let node = after(&[
        ("/a", Load { cpu_wait: 400, behind: Some(NAME), ..<_>::default() }),
        (NAME, Load { io_wait: 900, written: 1, ..<_>::default() }),
    ]);
    let page = page::render(&why(&node, "/"));
    assert!(page.contains("&lt;img src=x onerror=&quot;a()&quot;&gt;\\u{1b}"), "{page}");
    assert!(
        !page.contains("<img")
            && !page.contains('\u{1b}')
            && !page.contains("http:")
            && !page.contains("<script")
    );
}

#[test]
fn a_gap_is_not_taken_for_all_being_well() {
    let mut node = after(&[("/a", Load::default())]);
    node.restart(600);
    node.run(10);
    let [since, until] = [9, 1].map(|ago| Some(time(node.now() - ago * MINUTE)));
    assert!(node.ask(report, "/a", Question { since, until, ..<_>::default() }).is_err());
}

#[test]
fn a_neighbour_that_has_hardly_grown_or_written_is_not_blamed() {
    let mut node = Node::new();
    (node.load("/big").memory, node.load("/victim").memory) = (860, 20);
    node.run(10);
    node.restart(1);
    (node.load("/small").memory, node.load("/victim").io_wait) = (5, 500);
    node.run(20);
    node.load("/small").written = 1;
    node.run(1);
    node.load("/small").written = 0;
    node.run(20);
    node.kill("/victim", None);
    node.run(1);
    assert_eq!(brief(&why(&node, "/victim")), ["oom_kill /victim /big", "io_wait /victim ?"]);
}

#[test]
fn the_probe_s_word_on_a_last_turn_counts_after_its_cgroup_has_gone() {
    let mut node = Node::new();
    node.load("/b");
    *node.load("/old") = Load { cpu_wait: 500, behind: Some("/b"), ..<_>::default() };
    node.run(11);
    *node.load("/job") = Load { cpu_wait: 700, behind: Some("/b"), ..<_>::default() };
    node.run(6);
    node.remove("/job");
    node.run(10);
    assert_eq!(brief(&why(&node, "/job")), ["cpu_contention /job /b"]);
}
