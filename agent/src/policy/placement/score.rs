//! Scores for a scheduler that places one pod at a time.
//!
//! A pod shows in a node's use only once it runs. Until then its requests count as used, or a burst
//! would go to whichever node was the idlest before it.

use std::collections::HashMap;
use std::time::Duration;

use cgwarden_common::model::{Nanos, Resource, Resources};

use crate::policy::headroom::{Headroom, MEASURED};
use crate::policy::vector::Vector;

/// The most that kube-scheduler takes from an extender. The last point breaks ties.
const TOP_SCORE: u8 = 10;

/// How long a pod takes to start and to show in a report.
const SETTLING: Duration = Duration::from_secs(30);

/// A bound on memory, far above what a scheduler places while a pod settles.
const MAX_ARRIVALS: usize = 100_000;

/// What a pod counts as in a type that it does not request, as in kube-scheduler.
const UNSTATED: Amounts = [100.0, (200 << 20) as f64];

/// An amount of each of [`MEASURED`].
type Amounts = [f64; 2];

struct Arrival {
    node: String,
    ask: Amounts,
    at: Nanos,
}

/// The nodes' last reports, and the pods that have been sent to them since.
pub struct Steering {
    max_age: Duration,
    reports: HashMap<String, (Headroom, Nanos)>,
    arrivals: HashMap<String, Arrival>,
}

impl Steering {
    pub fn new(max_age: Duration) -> Self {
        Self { max_age, reports: HashMap::new(), arrivals: HashMap::new() }
    }

    pub fn report(&mut self, node: String, report: Headroom, now: Nanos) {
        self.reports.insert(node, (report, now));
    }

    /// Drops the reports that have gone stale and the pods that have settled.
    pub fn expire(&mut self, now: Nanos) {
        let max_age = self.max_age;
        self.reports.retain(|_, (report, at)| is_fresh(report, *at, now, max_age));
        self.arrivals.retain(|_, it| now < it.at + SETTLING.into());
    }

    /// Counts a pod on a node, in place of any other that it was expected on.
    pub fn expect(&mut self, pod: &str, node: &str, requests: &Resources, now: Nanos) {
        if self.arrivals.len() < MAX_ARRIVALS && self.reports.contains_key(node) {
            let arrival = Arrival { node: node.to_owned(), ask: amounts(requests), at: now };
            self.arrivals.insert(pod.to_owned(), arrival);
        } else {
            self.arrivals.remove(pod);
        }
    }

    /// A score for each of `nodes`. The pod is expected on the best one.
    pub fn score(
        &mut self,
        pod: &str,
        requests: &Resources,
        nodes: &[String],
        now: Nanos,
    ) -> Vec<u8> {
        self.arrivals.remove(pod);
        let ask = amounts(requests);
        let mut coming = HashMap::<&str, Amounts>::new();
        for arrival in self.arrivals.values().filter(|it| now < it.at + SETTLING.into()) {
            let sum = coming.entry(&arrival.node).or_insert(ask);
            *sum = [0, 1].map(|of| sum[of] + arrival.ask[of]);
        }
        let rate = |node: &String| {
            let (report, at) = self.reports.get(node)?;
            let coming = coming.get(node.as_str()).unwrap_or(&ask);
            rating(report, coming).filter(|_| is_fresh(report, *at, now, self.max_age))
        };
        let ratings: Vec<_> = nodes.iter().map(rate).collect();

        // An unknown node counts as an average one, and as half full at best.
        let known = || ratings.iter().enumerate().filter_map(|(index, it)| Some((index, (*it)?)));
        let mean = known().map(|(_, it)| it).sum::<f64>() / known().count().max(1) as f64;
        let points = |rating: f64| (rating * f64::from(TOP_SCORE - 1)).round() as u8;
        let mut scores: Vec<_> =
            ratings.iter().map(|it| points(it.unwrap_or(mean.min(0.5)))).collect();
        if let Some((best, _)) = known().max_by(|(_, a), (_, b)| a.total_cmp(b)) {
            scores[best] += 1;
            self.expect(pod, &nodes[best], requests, now);
        }
        scores
    }
}

fn is_fresh(report: &Headroom, received: Nanos, now: Nanos, max_age: Duration) -> bool {
    report.age + now.saturating_sub(received) <= max_age.into()
}

fn amounts(requests: &Resources) -> Amounts {
    let stated = |of: &Resource| Some(requests.amount(of) as f64).filter(|amount| *amount > 0.0);
    [0, 1].map(|of| stated(&MEASURED[of]).unwrap_or(UNSTATED[of]))
}

/// Up to 1, for a node that would still be idle with what is `coming`. One that would be overfull
/// is below zero by how much, so that a burst goes on spreading.
fn rating(report: &Headroom, coming: &Amounts) -> Option<f64> {
    let [cpu, memory] = [0, 1].map(|of| {
        let capacity = report.capacity.get(&MEASURED[of]).filter(|amount| *amount > 0)?;
        let unused = report.unused.get(&MEASURED[of])?.min(capacity);
        Some((unused as f64 - coming[of]) / capacity as f64)
    });
    let (cpu, memory) = cpu.zip(memory)?;
    let scarcer = cpu.min(memory);
    Some(if scarcer > 0.0 { (cpu * memory).sqrt() * report.calm() } else { scarcer })
}
