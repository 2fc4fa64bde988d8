use cgwarden_common::model::Bytes;

use crate::answers::series::{self, Row};
use crate::answers::{Question, replay};
use crate::recording::testing::{Load, MIB, Node};
use crate::recording::{Column, HOUR, MINUTE, Period, SECOND, time};

/// All that is kept of a cgroup, page by page.
fn series(node: &Node, about: &str, step_ms: u32) -> Vec<Row> {
    let (mut since, mut rows) = (Some(time(0)), Vec::new());
    while since.is_some() {
        let question = Question { since, step_ms: step_ms.try_into().ok(), ..<_>::default() };
        let page = node.ask(series::page, about, question).unwrap();
        rows.extend(page.points);
        since = page.next;
    }
    rows
}

fn sum(rows: &[Row], column: Column) -> u64 {
    rows.iter().map(|it| it.point.values.or_zero(column)).sum()
}

fn gaps(node: &Node) -> Vec<i64> {
    node.read(|it| it.gaps(Period::ALL).unwrap().iter().map(|it| it.length() / SECOND).collect())
}

fn busy() -> Node {
    let mut node = Node::new();
    *node.load("/a.service") = Load { cpu: 250, memory: 10, ..Load::default() };
    node
}

#[test]
fn passes_are_kept_for_an_hour_and_then_each_minute_with_its_peaks() {
    let mut node = busy();
    node.run(200);
    *node.load("/a.service") = Load { cpu: 1_000, memory: 10, peak: 500, ..Load::default() };
    node.run(1);
    node.load("/a.service").cpu = 250;
    node.run(3 * 3_600);

    let rows = series(&node, "a", 0);
    let (minutes, passes) =
        rows.split_at(rows.partition_point(|it| it.point.period.length() == MINUTE));
    assert!((3_600..3_700).contains(&passes.len()), "{}", passes.len());
    assert!(rows.windows(2).all(|it| it[0].point.period.to == it[1].point.period.from));
    assert_eq!(sum(&rows, Column::CpuTime), (250 * (200 + 3 * 3_600) + 1_000) * 1_000_000);
    let peaks = |it: &Row| {
        [Column::Memory, Column::Need, Column::CpuPeak]
            .map(|column| it.point.values.or_zero(column))
    };
    assert_eq!(
        [2, 3, 4].map(|it| peaks(&minutes[it])),
        [[10 * MIB, 10 * MIB, 250], [500 * MIB, 500 * MIB, 1_000], [10 * MIB, 10 * MIB, 250]]
    );

    let steps = series(&node, "a", 600_000);
    assert_eq!((steps.len(), sum(&steps, Column::CpuTime)), (19, sum(&rows, Column::CpuTime)));
}

#[test]
fn a_restart_a_stall_and_a_reboot_each_leave_a_gap_and_no_false_rate() {
    let mut node = busy();
    node.run(75);
    node.restart(30);
    node.run(75);
    node.stall(200);
    node.run(75);
    node.reboot(49);
    *node.load("/a.service") = Load { cpu: 250, ..Load::default() };
    node.run(2 * 3_600);

    assert_eq!(gaps(&node), [30, 200, 50]);
    assert!(series(&node, "a", 0).iter().all(|it| it.cpu.unwrap().0 == 250));
    let at = node.read(|it| it.gaps(Period::ALL).unwrap()[1]);
    let replay = node
        .ask(replay::replay, "/", Question { at: Some(time(at.to - 1)), ..<_>::default() })
        .unwrap();
    assert_eq!((replay.gap, replay.cgroups.len()), (Some(at), 0));
}

#[test]
fn a_stepped_clock_moves_the_whole_boot_and_deletes_nothing() {
    let mut node = busy();
    let mut seconds = 0;
    for step in [-3 * HOUR, 900 * 24 * HOUR, -900 * 24 * HOUR, -30 * SECOND] {
        node.run(100);
        node.epoch += step;
        node.run(5);
        seconds += 105;

        let rows = series(&node, "a", 0);
        assert_eq!((rows.len(), rows[seconds - 1].point.period.to), (seconds, node.now()));
        assert_eq!(gaps(&node), [0; 0]);
    }
}

#[test]
fn what_a_full_disk_refuses_is_read_from_memory_and_stored_later() {
    let mut node = busy();
    node.run(100);
    node.is_disk_full = true;
    node.run(500);
    assert_eq!(series(&node, "a", 0).len(), 600);

    node.is_disk_full = false;
    node.restart(1);
    assert_eq!(series(&node, "a", 0).len(), 600);
}

#[test]
fn the_size_is_kept_by_dropping_the_oldest_with_their_names() {
    let mut node = busy();
    node.size = Bytes(MIB);
    for job in 0..4_000 {
        let name = format!("/job-{job}.scope");
        node.load(&name).cpu = 1;
        node.run(10);
        node.remove(&name);
    }
    node.store.consolidate().unwrap();

    let sql = "SELECT sum(pgsize) FROM dbstat WHERE name GLOB 'blocks*' OR name GLOB 'series*'";
    let used: Vec<i64> = node.store.query(sql, [], |row| row.get(0)).unwrap();
    assert!((MIB / 3..=MIB).contains(&(used[0] as u64)), "{used:?}");
    assert_eq!(node.read(|it| it.range()).unwrap().to, node.now());
    let names = node.read(|it| it.series(Period::ALL, Some("job-")).unwrap().len());
    assert!((1_000..3_500).contains(&names), "{names}");
    assert!(!series(&node, "job-3999.scope", 0).is_empty() && !series(&node, "a", 0).is_empty());
}

#[test]
fn a_series_ends_on_its_record_and_a_short_life_gets_none() {
    let mut node = Node::new();
    for (name, seconds) in [("/long", 70), ("/short", 2)] {
        node.load(name).cpu = 100;
        node.run(seconds);
        node.remove(name);
    }
    node.run(70);

    assert_eq!(sum(&series(&node, "/long", 0), Column::CpuTime), 71 * 100_000_000);
    assert_eq!(node.read(|it| it.series(Period::ALL, Some("short")).unwrap().len()), 0);
}

#[test]
fn a_damaged_block_is_named_and_hides_no_other() {
    let mut node = busy();
    node.run(180);
    node.store.execute("UPDATE blocks SET data = x'ff' WHERE id = 3", []).unwrap();

    let page = node.ask(series::page, "a", Question::default()).unwrap();
    assert_eq!((page.points.len(), page.unreadable.len()), (120, 1));
}

#[test]
fn an_earlier_boot_whose_clock_was_ahead_does_not_hide_the_present() {
    let mut node = busy();
    node.run(100);
    node.reboot(10);
    node.epoch -= 24 * HOUR;
    node.run(100);
    assert_eq!(node.read(|it| it.range()).unwrap().to, node.now());
}

#[test]
fn the_pages_of_one_that_has_ended_stop_at_its_end_and_its_open_turn_has_no_pressure() {
    let mut node = busy();
    node.run(25);
    let known =
        Vec::from_iter(series(&node, "a", 0).iter().map(|it| it.point.values.get(Column::CpuWait)));
    assert_eq!(known, [[Some(0); 20].as_slice(), &[None; 5]].concat());
    node.remove("/a.service");
    node.run(2 * 3_600);
    assert_eq!(sum(&series(&node, "a", 0), Column::CpuTime), 26 * 250_000_000);
}
