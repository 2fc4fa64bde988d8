//! The rules that are compared. The rivals only choose sub-clusters: within one, they get our
//! choice of nodes.

use fastrand::Rng;

use super::cluster::{NODES, Queueing, Target, View};
use super::workload::{Job, Scenario};
use crate::policy::placement::apportion::{Bid, apportion};
use crate::policy::placement::{Plan, Preference, Request, Settings, SubCluster, place};

#[derive(Clone, Copy)]
pub enum Router {
    ByCapacity,
    /// Static weights that know each sub-cluster's mean local load in advance.
    BySpareCapacity,
    /// `LocalityMulticastAMRMProxyPolicy`, with its rerouting by pending requests for each core.
    Yarn {
        alpha: f64,
        threshold: f64,
    },
    Cgwarden,
}

impl Router {
    pub fn route(self, job: &Job, scenario: &Scenario, view: &View, rng: &mut Rng) -> Vec<Target> {
        let (offers, count) = (&view.offers[job.shape], job.runtimes.len() as u64);
        let request = Request { count, overflow: true, prefer: None };
        let at_home = |home| std::array::from_fn(|index| f64::from(index == home));
        let weights: [f64; 10] = match (self, job.home) {
            (_, Some(home)) if job.is_local => at_home(home),
            (Self::Cgwarden, home) => {
                let prefer = home.map(|sub_cluster| Preference::Node { sub_cluster, node: 0 });
                return targets(
                    0,
                    place(Request { prefer, ..request }, offers, &Settings::default(), rng),
                );
            }
            (Self::Yarn { threshold, .. }, Some(home)) => {
                yarn_s_rerouting(home, offers, threshold).unwrap_or(at_home(home))
            }
            (Self::Yarn { alpha, .. }, None) => yarn_s_blend(alpha, view),
            (_, Some(home)) => at_home(home),
            (Self::ByCapacity, None) => NODES.map(|nodes| nodes as f64),
            (Self::BySpareCapacity, None) => {
                std::array::from_fn(|index| NODES[index] as f64 * scenario.spare(index))
            }
        };
        let counts = apportion(count, &weights.map(Bid::unbounded), rng);
        let within = |(index, count): (usize, u64)| match scenario.queueing {
            Queueing::Central => vec![(index, 0, count)],
            Queueing::OnNodes => {
                let request = Request { count, ..request };
                targets(index, place(request, &offers[index..=index], &Settings::default(), rng))
            }
        };
        counts.into_iter().enumerate().filter(|(_, count)| *count > 0).flat_map(within).collect()
    }
}

fn targets(first: usize, plan: Plan) -> Vec<Target> {
    let parts = (first..).zip(plan.parts);
    parts
        .flat_map(|(at, it)| it.nodes.into_iter().map(move |(node, lot)| (at, node, lot.count)))
        .collect()
}

fn yarn_s_blend(alpha: f64, view: &View) -> [f64; 10] {
    let free: [f64; 10] =
        std::array::from_fn(|index| view.free_memory[index].iter().sum::<u32>().into());
    let (all_free, all_nodes) = (free.iter().sum::<f64>(), NODES.iter().sum::<usize>() as f64);
    std::array::from_fn(|index| {
        let headroom = if all_free > 0.0 { free[index] / all_free } else { 0.1 };
        alpha * headroom + (1.0 - alpha) * NODES[index] as f64 / all_nodes
    })
}

/// Only the most loaded sub-cluster sheds.
fn yarn_s_rerouting(home: usize, offers: &[SubCluster], threshold: f64) -> Option<[f64; 10]> {
    let loads: [f64; 10] = std::array::from_fn(|index| offers[index].standing(None).load());
    let sheds = loads[home] >= threshold && loads.iter().all(|&load| load <= loads[home]);
    sheds.then(|| loads.map(|load| (threshold / load).min(2.0)))
}
