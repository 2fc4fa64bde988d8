use num_rational::Ratio;
use proptest::prelude::*;

use super::*;
use crate::policy::seeded;

/// How many tasks of size `task` fit in `room`.
fn fitting(task: [u64; 2], room: [u64; 2]) -> u64 {
    (0..2).filter_map(|of| room[of].checked_div(task[of])).min().unwrap_or(0)
}

#[derive(Clone, Debug)]
enum Step {
    Ask(usize, [u64; 2], i32),
    Cancel(usize),
    Exit(usize),
    /// Confirms or revokes one of the open grants.
    Close(prop::sample::Index, bool),
    Reload,
}

const QUEUES: [&str; 3] = ["p.x", "p.y", "default"];
const CAPACITY: [u64; 2] = [10, 10];
const MAX_OF_P: [u64; 2] = [7, 6];

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        5 => (0..8_usize, [0..8_u64, 0..8], 0..2).prop_map(|(who, target, priority)| Step::Ask(who, target, priority)),
        1 => (0..8_usize).prop_map(Step::Cancel),
        2 => (0..8_usize).prop_map(Step::Exit),
        5 => any::<(prop::sample::Index, bool)>().prop_map(|(which, confirmed)| Step::Close(which, confirmed)),
        1 => Just(Step::Reload),
    ]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn drf_is_fair_to_within_one_task(
        capacity in [20..60_u64, 20..60],
        tasks in prop::collection::vec([1..7_u64, 1..7], 2..5),
    ) {
        let names = &["a", "b", "c", "d"][..tasks.len()];
        let mut node = Node::new(capacity, &Vec::from_iter(names.iter().map(|name| (*name, Queue::default()))));
        for (name, task) in names.iter().zip(&tasks) {
            node.backlog(name, *task, fitting(*task, capacity) as usize + 1);
        }
        let granted = node.settle();
        let counts: Vec<_> = names.iter().map(|name| granted.iter().filter(|task| task.starts_with(name)).count() as u64).collect();

        // Tasks are whole, so another queue may overshoot by one of its own, which may be the largest.
        let dominant_share = |task: &[u64; 2]| (0..2).map(|of| Ratio::new(task[of], capacity[of])).max().unwrap();
        let one_task = tasks.iter().map(dominant_share).max().unwrap();
        for (task, &count) in tasks.iter().zip(&counts) {
            let equal_part = Ratio::new(1, tasks.len() as u64);
            prop_assert!(dominant_share(task) * count + one_task >= equal_part, "sharing incentive: {counts:?}");
            for (theirs, &their_count) in tasks.iter().zip(&counts) {
                let all_but_one = theirs.map(|amount| amount * their_count.saturating_sub(1));
                prop_assert!(count >= fitting(*task, all_but_one), "envy-freeness: {counts:?}");
            }
        }
        // All that is left in some resource is less than the one task that it is reserved for.
        let free = node.ledger.free();
        let reserved = node.ledger.reserved.as_ref().map(|holder| node.ledger.entries[holder].wanted());
        let unreserved = free.excess_over(&reserved.clone().unwrap_or_default());
        prop_assert!(reserved.is_none_or(|task| !task.fits_in(&free)));
        prop_assert!(tasks.iter().all(|task| !vector(*task).fits_in(&unreserved)), "Pareto efficiency: {counts:?}");
    }

    #[test]
    fn nothing_overcommits_the_ledger_or_leaks(steps in prop::collection::vec(step(), 0..80)) {
        let owed = Queue { min: vector([2, 0]), ..Queue::default() };
        let declared = [("p", Queue { max: vector(MAX_OF_P), ..Queue::default() }), ("p.x", owed), ("p.y", Queue::default())];
        let mut node = Node::new(CAPACITY, &declared);
        let mut open: Vec<(CgroupPath, u64)> = Vec::new();
        for step in steps {
            match step {
                Step::Ask(who, target, priority) => drop(node.ask(&who.to_string(), QUEUES[who % 3], target, priority)),
                Step::Cancel(who) => node.ledger.cancel(&path(&who.to_string())),
                Step::Exit(who) => node.ledger.remove(&path(&who.to_string())),
                Step::Close(..) if open.is_empty() => {}
                Step::Close(which, confirmed) => {
                    let (container, version) = open.remove(which.index(open.len()));
                    if confirmed { node.ledger.confirm(&container, version) } else { node.ledger.revoke(&container, version) }
                }
                Step::Reload => prop_assert!(node.ledger.reconfigure(vector(CAPACITY), &queues(&declared)).is_empty()),
            }
            open.extend(node.ledger.schedule());

            let ledger = &node.ledger;
            let sum = |prefix: &str| {
                let entries = ledger.entries.values().filter(|entry| entry.queue.as_str().starts_with(prefix));
                entries.fold(Resources::default(), |sum, entry| sum.checked_add(&entry.held()).unwrap())
            };
            prop_assert!(sum("").fits_in(&vector(CAPACITY)) && sum("p").fits_in(&vector(MAX_OF_P)));
            prop_assert_eq!(&sum(""), ledger.tree.total());
            prop_assert!(ledger.reserved.as_ref().is_none_or(|holder| ledger.entries[holder].request.is_some()));
            let waiting = ledger.entries.keys().filter_map(|container| ledger.wait(container));
            let waiting: Vec<_> = waiting.collect();
            prop_assert!(!waiting.contains(&Wait::Paused), "a request waits for no reason");
            prop_assert_eq!(ledger.report().iter().map(|report| report.waiting.len()).sum::<usize>(), waiting.len());
        }

        (0..8).for_each(|who| node.ledger.remove(&path(&who.to_string())));
        prop_assert!(node.ledger.report().iter().all(|report| report.usage.is_empty() && report.pending == 0));
        node.ask("all", "default", CAPACITY, 0).unwrap();
        prop_assert_eq!(node.settle(), ["all"]);
    }
}
