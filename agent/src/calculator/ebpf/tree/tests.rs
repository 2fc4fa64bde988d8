use super::*;
use cgwarden_common::model::{Cpu, Source};

fn key(id: u64) -> Key {
    Key::new(0, id)
}

fn row(id: u64, parent: u64, name: &str, born_ns: u64) -> Row {
    let reading = Reading {
        key: key(id),
        parent: key(parent),
        flags: has::ACCOUNT,
        born_ns,
        ..Reading::zeroed()
    };
    Row { reading, name: Some(name.into()) }
}

/// `/`, `/a` and `/a/b`, of which the last two were made under the agent's eyes.
fn tree() -> Tree {
    let mut tree = Tree::new(vec![Some(1)]);
    tree.swept(row(1, 1, "", 0));
    tree.created(row(2, 1, "a", 10), Nanos(10));
    tree.created(row(3, 2, "b", 20), Nanos(20));
    tree
}

/// Each path with its CPU time, as a pass at `now` would report them.
fn report(tree: &mut Tree, now: Nanos) -> Vec<(String, Option<u64>)> {
    tree.settle(now);
    tree.roll_up();
    tree.locate(&CgroupPath::root(), u32::MAX);
    tree.catch_up(now, |_| true);
    let observations = tree.report(|entry, seen| {
        let usage = entry.seed.map(|seed| seed + entry.total.time + entry.caught_up);
        seen.readings.cpu = usage.map(|it| Cpu::new(it, Source::Ebpf));
    });
    observations
        .iter()
        .map(|seen| (seen.path.to_string(), seen.readings.cpu.map(|cpu| cpu.usage.0)))
        .collect()
}

fn times<const N: usize>(expected: [(&str, Option<u64>); N]) -> Vec<(String, Option<u64>)> {
    expected.map(|(path, time)| (path.to_owned(), time)).into()
}

#[test]
fn time_rolls_up_and_an_older_cgroup_waits_for_its_seed() {
    let mut tree = tree();
    tree.set_own_time(key(2), Nanos(5));
    tree.set_own_time(key(3), Nanos(7));
    assert_eq!(
        report(&mut tree, Nanos(30)),
        times([("/", None), ("/a", Some(12)), ("/a/b", Some(7))])
    );

    assert_eq!(tree.unseeded(), [(key(1), CgroupPath::root())]);
    tree.seed(key(1), Nanos(1_000));
    tree.set_own_time(key(3), Nanos(8));
    assert_eq!(report(&mut tree, Nanos(40))[0].1, Some(1_001));
}

#[test]
fn time_that_arrives_after_removal_is_kept_by_the_record_and_the_parent() {
    let mut tree = tree();
    tree.removed(row(3, 2, "b", 20), Nanos(30));
    report(&mut tree, Nanos(31));
    tree.set_own_time(key(3), Nanos(9));
    assert_eq!(
        report(&mut tree, Nanos(30) + REMOVAL_GRACE)[1..],
        times([("/a", Some(9)), ("/a/b", Some(9))])
    );
    assert_eq!(report(&mut tree, Nanos(31) + REMOVAL_GRACE)[1..], times([("/a", Some(9))]));
}

#[test]
fn the_hook_and_the_totals_take_turns_with_no_fall_and_nothing_counted_twice() {
    let mut tree = tree();
    // The hook is away for the second and third pass, and then the totals are stale.
    let passes =
        [(10, 0), (10, 25), (10, 40), (17, 40), (20, 0), (20, 50)].map(|(hook, total_ns)| {
            let mut row = row(3, 2, "b", 20);
            row.reading.total_ns = total_ns;
            tree.swept(row);
            tree.set_own_time(key(3), Nanos(hook));
            report(&mut tree, Nanos(30))[2].1.unwrap()
        });
    assert_eq!(passes, [10, 25, 40, 47, 50, 50]);
}

#[test]
fn what_runs_between_the_count_and_a_removal_is_counted_once() {
    let (mut tree, mut last) = (tree(), row(3, 2, "b", 20));
    last.reading.total_ns = 9;
    tree.set_own_time(key(3), Nanos(4));
    tree.removed(last, Nanos(31));
    report(&mut tree, Nanos(30));

    tree.set_own_time(key(3), Nanos(9));

    assert_eq!(report(&mut tree, Nanos(31) + REMOVAL_GRACE)[2].1, Some(9));
}

#[test]
fn a_parent_and_child_that_end_together_are_counted_once() {
    let mut tree = tree();
    tree.seed(key(1), Nanos(0));
    tree.set_own_time(key(2), Nanos(5));
    tree.set_own_time(key(3), Nanos(7));
    tree.removed(row(3, 2, "b", 20), Nanos(30));
    tree.removed(row(2, 1, "a", 10), Nanos(30));
    report(&mut tree, Nanos(30) + REMOVAL_GRACE);
    assert_eq!(report(&mut tree, Nanos(31) + REMOVAL_GRACE), times([("/", Some(12))]));
}

#[test]
fn a_cgroup_whose_events_were_all_lost_still_counts_towards_its_parent() {
    let mut tree = tree();
    tree.adopt(key(4), &Account { parent: key(3), ..Account::zeroed() }, Nanos(6));
    tree.begin_sweep();
    for live in [row(1, 1, "", 0), row(2, 1, "a", 10), row(3, 2, "b", 20)] {
        tree.swept(live);
    }
    tree.end_sweep(Nanos(30));
    assert_eq!(tree.settle(Nanos(30) + REMOVAL_GRACE), [key(4)]);
    for _ in 0..2 {
        assert_eq!(
            report(&mut tree, Nanos(30) + REMOVAL_GRACE)[1..],
            times([("/a", Some(6)), ("/a/b", Some(6))])
        );
    }
}

#[test]
fn paths_start_at_the_mount_point_and_follow_renames() {
    let mut tree = tree();
    tree.mount_ids = vec![Some(2)];
    assert_eq!(report(&mut tree, Nanos(30)), times([("/", Some(0)), ("/b", Some(0))]));
    tree.renamed(row(3, 2, "c", 20));
    assert_eq!(report(&mut tree, Nanos(40))[1].0, "/c");
}

#[test]
fn a_tree_at_rest_notices_every_kind_of_change() {
    let paths_after = |change: fn(&mut Tree)| {
        let mut tree = tree();
        tree.seed(key(1), Nanos(0));
        report(&mut tree, Nanos(30));
        assert!(tree.is_at_rest);
        change(&mut tree);
        report(&mut tree, Nanos(40) + REMOVAL_GRACE);
        report(&mut tree, Nanos(50) + REMOVAL_GRACE).into_iter().map(|it| it.0).collect::<Vec<_>>()
    };
    let missed_by_a_sweep = |tree: &mut Tree| {
        tree.begin_sweep();
        [row(1, 1, "", 0), row(2, 1, "a", 10)].into_iter().for_each(|live| tree.swept(live));
        tree.end_sweep(Nanos(40));
    };
    assert_eq!(paths_after(missed_by_a_sweep), ["/", "/a"]);
    assert_eq!(paths_after(|it| it.removed(row(3, 2, "b", 20), Nanos(40))), ["/", "/a"]);
    assert_eq!(paths_after(|it| it.renamed(row(2, 1, "z", 10))), ["/", "/z", "/z/b"]);
    assert_eq!(paths_after(|it| it.swept(row(4, 1, "c", 0))), ["/", "/a", "/a/b", "/c"]);
}

#[test]
fn a_cgroup_that_ends_in_a_pass_of_its_own_leaves_its_time_to_its_parent_once() {
    let mut tree = tree();
    tree.created(row(4, 3, "c", 25), Nanos(25));
    tree.set_own_time(key(2), Nanos(5));
    report(&mut tree, Nanos(26));
    tree.removed(row(4, 3, "c", 25), Nanos(30));
    tree.removed(row(3, 2, "b", 20), Nanos(30));

    let subtree = tree.subtree(&"/a/b".parse().unwrap()).unwrap();
    assert_eq!(tree.settle_subtree(&subtree, Nanos(30) + REMOVAL_GRACE), [key(4), key(3)]);
    tree.count_subtree(&subtree, |key| Some(Nanos(key.id() * 100)), |_| true);
    let last = tree.report_subtree(subtree, |entry, seen| {
        seen.readings.cpu = Some(Cpu::new(entry.total.time, Source::Ebpf));
    });

    assert_eq!(Vec::from_iter(last.iter().map(|it| it.readings.cpu.unwrap().usage.0)), [700, 400]);
    assert_eq!(report(&mut tree, Nanos(u64::MAX)), times([("/", None), ("/a", Some(705))]));
}
