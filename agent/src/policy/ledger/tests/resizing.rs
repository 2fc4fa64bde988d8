//! The cases of YARN's tests of resizing, in GiB of memory.

use super::*;

/// A node of `capacity` whose containers `c1`, `c2` and so on have these sizes.
fn node(capacity: u64, sizes: &[u64]) -> Node {
    let mut node = Node::new([0, capacity], &[]);
    (1..)
        .zip(sizes)
        .for_each(|(index, &size)| node.adopt(&format!("c{index}"), "default", [0, size]));
    node
}

impl Node {
    fn resize(&mut self, name: &str, size: u64) -> u64 {
        self.ask(name, "default", [0, size], 0).unwrap()
    }

    /// Resizes and schedules, but leaves the grant unconfirmed.
    fn grant(&mut self, name: &str, size: u64) -> u64 {
        let version = self.resize(name, size);
        assert_eq!(self.ledger.schedule(), [(path(name), version)]);
        version
    }

    /// What is pending, reserved and used.
    fn totals(&self) -> [u64; 3] {
        let reports = self.ledger.report();
        let waiting = || reports.iter().flat_map(|report| &report.waiting);
        let wants = |waiting: &report::Waiting| waiting.wanted.amount(&Resource::Memory);
        [
            waiting().map(wants).sum(),
            waiting().filter(|w| w.reserved).map(wants).sum(),
            reports[0].usage.amount(&Resource::Memory),
        ]
    }
}

/// c1 wants 6 more, of which 5 are free.
fn reserved() -> Node {
    let mut node = node(8, &[1, 2]);
    node.resize("c1", 7);
    assert!(node.settle().is_empty());
    assert_eq!(node.totals(), [6, 6, 3]);
    node
}

#[test]
fn an_increase_is_pending_and_then_granted() {
    let mut node = node(20, &[1]);
    node.resize("c1", 3);
    assert_eq!(node.totals(), [2, 0, 1]);
    node.settle();
    assert_eq!((node.totals(), node.ledger.free().amount(&Resource::Memory)), ([0, 0, 3], 17));
}

/// YARN frees it at once, though the container may still be using it.
#[test]
fn a_decrease_frees_its_room_only_once_it_is_confirmed() {
    let mut node = node(4, &[3]);
    let decrease = node.grant("c1", 1);
    node.resize("new", 2);
    assert!(node.settle().is_empty());
    node.ledger.confirm(&path("c1"), decrease);
    assert_eq!((node.settle(), node.totals()), (vec!["new".to_owned()], [0, 0, 3]));
}

#[test]
fn a_reserved_increase_is_granted_when_room_comes_free() {
    let mut node = reserved();
    node.ledger.remove(&path("c2"));
    node.settle();
    assert_eq!((node.totals(), node.held("c1")), ([0, 0, 7], [0, 7]));
}

#[test]
fn small_requests_cannot_starve_a_reserved_one() {
    let mut node = reserved();
    node.resize("small", 1);
    assert!(node.settle().is_empty());
    assert_eq!(node.ledger.wait(&path("small")), Some(Wait::Behind { container: path("c1") }));
    node.ledger.remove(&path("c2"));
    assert_eq!(node.settle(), ["c1", "small"]);
}

#[test]
fn launches_cannot_keep_an_increase_from_its_reservation() {
    let mut node = node(3, &[1, 1]);
    node.resize("c1", 3);
    node.ledger.remove(&path("c2"));
    node.backlog("default", [0, 1], 30);
    let mut launched = 0;
    while node.held("c1") != [0, 3] {
        for name in node.settle().iter().filter(|name| *name != "c1") {
            node.ledger.remove(&path(name));
            launched += 1;
        }
    }
    assert!(launched <= 9, "{launched}");
}

#[test]
fn an_increase_over_its_queue_s_maximum_waits_without_a_reservation() {
    let mut node = node(8, &[1, 2]);
    let limited = Queue { max: vector([0, 8]), ..Queue::default() };
    node.ledger.reconfigure(vector([0, 8]), &queues(&[("default", limited)]));
    node.resize("c2", 8);
    node.settle();
    assert_eq!(node.totals(), [6, 0, 3]);
    assert!(matches!(node.ledger.wait(&path("c2")), Some(Wait::QueueMax { .. })));
}

#[test]
fn a_reservation_ends_with_its_request_or_its_container() {
    let mut node = reserved();
    node.ledger.remove(&path("c2"));
    node.resize("c1", 1);
    node.settle();
    assert_eq!(node.totals(), [0, 0, 1]);

    let mut node = reserved();
    node.ledger.remove(&path("c1"));
    assert_eq!(node.totals(), [0, 0, 2]);
    node.ledger.remove(&path("c2"));
    assert_eq!(node.totals(), [0, 0, 0]);
}

#[test]
fn increases_are_served_by_priority_and_then_by_arrival() {
    let mut node = node(10, &[1; 7]);
    for (name, priority) in [("c2", 3), ("c3", 3), ("c4", 2), ("c5", 2), ("c6", 4), ("c7", 4)] {
        node.ask(name, "default", [0, 2], priority).unwrap();
    }
    assert_eq!(node.totals(), [6, 0, 7]);
    assert_eq!(node.settle(), ["c4", "c5", "c2"]);
    assert_eq!(node.totals(), [3, 0, 10]);
}

#[test]
fn a_grant_that_is_not_confirmed_rolls_back_to_the_last_that_was() {
    let c2 = path("c2");
    let mut node = node(20, &[1, 1]);
    let unused = node.grant("c2", 3);
    assert_eq!(node.totals()[2], 4);
    node.ledger.revoke(&c2, unused);
    assert_eq!(node.totals()[2], 2);

    let (three, five) = (node.grant("c2", 3), node.grant("c2", 5));
    assert_eq!(node.totals()[2], 6);
    node.ledger.confirm(&c2, three);
    node.ledger.revoke(&c2, five);
    assert_eq!(node.totals()[2], 4);
}

#[test]
fn a_decrease_overrides_an_unconfirmed_increase() {
    for (smaller, late_confirmation) in [(2, false), (4, true)] {
        let mut node = node(20, &[3]);
        let (increase, decrease) = (node.grant("c1", 6), node.grant("c1", smaller));
        node.ledger.confirm(&path("c1"), decrease);
        if late_confirmation {
            node.ledger.confirm(&path("c1"), increase);
        }
        assert_eq!(node.held("c1"), [0, smaller]);
    }
}

/// YARN ignores the part that shrinks.
#[test]
fn a_mixed_resize_holds_both_sizes_until_it_is_confirmed() {
    let mut node = Node::new([8, 8], &[]);
    node.adopt("c1", "default", [4, 2]);
    let version = node.ask("c1", "default", [2, 4], 0).unwrap();
    node.ledger.schedule();
    assert_eq!(node.held("c1"), [4, 4]);
    node.ledger.confirm(&path("c1"), version);
    assert_eq!(node.held("c1"), [2, 4]);
}

#[test]
fn what_can_never_fit_is_refused_and_replaces_nothing() {
    let mut node = reserved();
    assert!(matches!(
        node.ask("c1", "default", [0, 9], 0),
        Err(Infeasible::Capacity { asked: 9, most: 8, .. })
    ));
    assert_eq!(node.totals(), [6, 6, 3]);
    assert_eq!(node.ledger.reconfigure(vector([0, 2]), &queues(&[])).len(), 1);
    assert_eq!(node.totals(), [0, 0, 3]);
}

#[test]
fn a_container_moves_only_to_a_queue_that_has_room_for_it() {
    let small = Queue { max: vector([4, 4]), ..Queue::default() };
    let mut node = Node::new([10, 10], &[("small", small)]);
    node.adopt("a", "default", [3, 3]);
    node.adopt("b", "default", [1, 2]);

    node.ask("a", "small", [3, 3], 0).unwrap();
    assert_eq!(node.settle(), ["a"]);
    let full =
        Infeasible::QueueFull { queue: "small".parse().unwrap(), resource: Resource::Memory };
    assert_eq!(node.ask("b", "small", [1, 2], 0), Err(full));
}

#[test]
fn a_revised_request_keeps_its_place_and_waits_for_its_new_size() {
    let mut node = Node::new([10, 10], &[]);
    node.adopt("blocker", "default", [10, 10]);
    let version = node.ask("first", "default", [1, 1], 0).unwrap();
    node.ask("second", "default", [1, 6], 0).unwrap();

    let ask = |target| Ask { version, target: vector(target), priority: 0 };
    assert!(node.ledger.revise(&path("first"), ask([1, 11])).is_err());
    node.ledger.revise(&path("first"), ask([1, 8])).unwrap();
    node.ledger.remove(&path("blocker"));
    assert_eq!((node.settle(), node.held("first")), (vec!["first".to_owned()], [1, 8]));
}
