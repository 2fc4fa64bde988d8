//! What it costs to choose the next request, as the backlog grows tenfold.

use std::collections::VecDeque;
use std::time::Instant;

use super::*;

const TASKS_PER_QUEUE: usize = 10;
const TURNS: u32 = 2000;

/// A node on which each task that ends is replaced by another that waits in the same queue.
struct Busy {
    node: Node,
    running: VecDeque<String>,
    random: fastrand::Rng,
}

impl Busy {
    fn new(queues: usize, queue: &Queue, capacity: [u64; 2]) -> Self {
        let names = Vec::from_iter((0..queues).map(|index| format!("q{index}")));
        let declared = Vec::from_iter(names.iter().map(|name| (name.as_str(), queue.clone())));
        let (node, random) = (Node::new(capacity, &declared), fastrand::Rng::with_seed(1));
        let mut busy = Self { node, running: VecDeque::new(), random };
        for name in &names {
            (0..TASKS_PER_QUEUE).for_each(|task| busy.submit(&format!("{name}-{task}")));
        }
        busy.running.extend(busy.node.settle());
        busy
    }

    fn submit(&mut self, task: &str) {
        let size = [self.random.u64(100..400), self.random.u64(100..400)];
        self.node.ask(task, task.split_once('-').unwrap().0, size, 0).unwrap();
    }

    fn microseconds_per_turn(&mut self) -> f64 {
        let began = Instant::now();
        for _ in 0..TURNS {
            let task = self.running.pop_front().unwrap();
            self.node.ledger.remove(&path(&task));
            self.submit(&task);
            self.running.extend(self.node.settle());
        }
        (began.elapsed() / TURNS).as_secs_f64() * 1e6
    }
}

#[test]
fn choosing_among_ten_times_as_many_costs_at_most_twice_as_much() {
    let capped = Queue { max: vector([400, 400]), ..Queue::default() };
    let cases = [
        ("the node is full", Queue::default(), [8000, 8000]),
        ("each queue is at its maximum", capped, [1 << 40, 1 << 40]),
    ];
    let ratios = cases.map(|(case, queue, capacity)| {
        let mut nodes = [100, 1000].map(|queues| Busy::new(queues, &queue, capacity));
        let mut rounds =
            Vec::from_iter((0..11).map(|_| nodes.each_mut().map(Busy::microseconds_per_turn)));
        rounds.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
        let [low, ratio, high] = [2, 5, 8].map(|round| rounds[round][1] / rounds[round][0]);
        let [few, many] = rounds[5];
        println!(
            "{case}: {few:.1} us with 1,000 requests in 100 queues, {many:.1} us with 10,000 in \
             1,000: {ratio:.2} ({low:.2} to {high:.2}) times"
        );
        ratio
    });
    assert!(ratios.iter().all(|&ratio| ratio <= 2.0), "{ratios:?}");
}
