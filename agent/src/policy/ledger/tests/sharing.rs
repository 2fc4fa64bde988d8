//! How queues divide a node.

use super::*;
use crate::policy::queue::{Policy, Weight};

fn count(granted: &[String], queue: &str) -> usize {
    granted.iter().filter(|name| name.starts_with(queue)).count()
}

/// How many tasks each of two backlogged queues gets.
fn divide(
    capacity: [u64; 2],
    declared: &[(&str, Queue)],
    tasks: [(&str, [u64; 2]); 2],
) -> [usize; 2] {
    let mut node = Node::new(capacity, declared);
    tasks.iter().for_each(|(queue, task)| node.backlog(queue, *task, 40));
    let granted = node.settle();
    tasks.map(|(queue, _)| count(&granted, queue))
}

fn plain() -> [(&'static str, Queue); 2] {
    [("a", Queue::default()), ("b", Queue::default())]
}

#[test]
fn the_examples_of_the_drf_paper() {
    let mut node = Node::new([9, 18], &plain());
    node.backlog("b", [3, 1], 9);
    node.backlog("a", [1, 4], 9);
    assert_eq!(node.settle(), ["b0", "a0", "a1", "b1", "a2"]);
    assert_eq!(divide([30, 30], &plain(), [("a", [1, 3]), ("b", [1, 1])]), [5, 15]);
}

#[test]
fn a_queue_takes_back_the_room_of_its_own_task() {
    let mut node = Node::new([9, 18], &plain());
    node.backlog("a", [1, 4], 9);
    node.backlog("b", [3, 1], 9);
    node.settle();
    node.ledger.remove(&path("a0"));
    assert_eq!(node.settle(), ["a3"]);
}

#[test]
fn weights_minimums_and_maximums_shift_the_division() {
    let with = |queue| {
        divide([12, 12], &[("a", queue), ("b", Queue::default())], [("a", [1, 1]), ("b", [1, 1])])
    };
    assert_eq!(with(Queue { weight: Weight(2_000), ..Queue::default() }), [8, 4]);
    assert_eq!(with(Queue { weight: Weight(0), ..Queue::default() }), [0, 12]);
    assert_eq!(with(Queue { min: vector([10, 0]), ..Queue::default() }), [10, 2]);
    assert_eq!(with(Queue { max: "cpu=3m".parse().unwrap(), ..Queue::default() }), [3, 9]);
}

#[test]
fn each_policy_orders_in_its_own_way() {
    let under = |policy| {
        let [a, b] = plain();
        divide(
            [12, 12],
            &[("root", Queue { policy, ..Queue::default() }), a, b],
            [("a", [2, 1]), ("b", [1, 1])],
        )
    };
    assert_eq!([Policy::Drf, Policy::Fair, Policy::Fifo].map(under), [[3, 6], [4, 4], [6, 0]]);
}

#[test]
fn a_parent_competes_as_one_and_its_maximum_binds_its_children() {
    let nested = |max: &str| {
        let parent = Queue { max: max.parse().unwrap(), ..Queue::default() };
        let leaves = ["p.x", "p.y", "q"];
        let mut node = Node::new(
            [12, 12],
            &[&[("p", parent)][..], &leaves.map(|leaf| (leaf, Queue::default()))].concat(),
        );
        leaves.iter().for_each(|leaf| node.backlog(leaf, [1, 1], 12));
        let granted = node.settle();
        let shares = node
            .ledger
            .report()
            .into_iter()
            .filter(|report| leaves.contains(&report.queue.as_str()));
        let shares: Vec<_> =
            shares.map(|report| report.fair_share.amount(&Resource::Cpu) as usize).collect();
        assert_eq!(shares, leaves.map(|leaf| count(&granted, leaf)));
        shares
    };
    assert_eq!(nested(""), [3, 3, 6]);
    assert_eq!(nested("cpu=4m"), [2, 2, 8]);
}

#[test]
fn fairness_revokes_nothing() {
    let mut node = Node::new(
        [4, 4],
        &[("a", Queue::default()), ("b", Queue { min: vector([4, 4]), ..Queue::default() })],
    );
    node.backlog("a", [1, 1], 6);
    assert_eq!(node.settle().len(), 4);
    node.backlog("b", [1, 1], 1);
    assert!(node.settle().is_empty());
    node.ledger.remove(&path("a0"));
    assert_eq!(node.settle(), ["b0"]);
}

#[test]
fn a_reservation_holds_back_only_what_it_needs_and_yields_to_a_minimum() {
    let mut node =
        Node::new([4, 4], &[("owed", Queue { min: vector([1, 0]), ..Queue::default() })]);
    node.adopt("other", "default", [1, 0]);
    node.adopt("grower", "default", [1, 0]);
    node.ask("grower", "default", [4, 0], 0).unwrap();
    node.settle();
    node.ask("cpu", "default", [1, 0], 0).unwrap();
    node.ask("memory", "default", [0, 4], 0).unwrap();
    node.backlog("owed", [1, 0], 2);
    assert_eq!(node.settle(), ["owed0", "memory"]);
}

#[test]
fn growth_may_take_all_that_is_free_unless_another_queue_wants_it_too() {
    let mut node = Node::new([12, 12], &plain());
    [("x", "a"), ("y", "b"), ("bystander", "default")]
        .into_iter()
        .for_each(|(name, queue)| node.adopt(name, queue, [2, 2]));
    let room = |rivals: &[QueueName]| node.ledger.room_for(&path("x"), &Resource::Cpu, rivals);
    assert_eq!([room(&[]), room(&["b".parse().unwrap()])], [6, 3]);
}

#[test]
fn growth_leaves_a_reservation_its_part_of_a_queue_s_maximum() {
    let small = Queue { max: vector([4, 10]), ..Queue::default() };
    let mut node = Node::new([4, 100], &[("small", small)]);
    node.adopt("other", "default", [2, 0]);
    node.adopt("grower", "small", [0, 2]);
    node.ask("launch", "small", [3, 5], 0).unwrap();
    node.settle();

    assert_eq!(node.ledger.room_for(&path("grower"), &Resource::Memory, &[]), 3);
}
