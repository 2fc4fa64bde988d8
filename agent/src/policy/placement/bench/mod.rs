//! A seeded simulation of placement beside static weights and YARN's rule, and the cost of a decision.

mod cluster;
mod routers;
mod workload;

use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;
use rustix::time::{ClockId, clock_gettime};

use self::cluster::{Cluster, Queueing};
use self::routers::Router;
use self::workload::{SECONDS, Scenario, WARM_UP};
use super::{Offer, Request, Settings, SubCluster, place};
use crate::policy::headroom::Headroom;

const SEEDS: [u64; 3] = [1, 2, 3];

/// The waits of the routed containers, in seconds and in order. Of those that prefer a node, the part that
/// stayed in its sub-cluster, which is what a shorter wait can cost.
struct Waits(Vec<u32>, f64);

impl Waits {
    /// Every router meets the same jobs, and sees the cluster through reports of the same age.
    fn of(scenario: &Scenario, router: Router) -> Self {
        let (mut waits, mut preferring, mut stayed) = (Vec::new(), 0, 0);
        for seed in SEEDS {
            let (mut work, mut luck) = (Rng::with_seed(seed), Rng::with_seed(!seed));
            let mut cluster = Cluster::new(scenario.queueing);
            for now in 0..SECONDS {
                for job in scenario.jobs(now, &mut work) {
                    let targets = router.route(&job, scenario, &cluster.view, &mut luck);
                    let is_counted = now >= WARM_UP && !job.is_local;
                    for &(site, _, count) in targets.iter().filter(|_| is_counted) {
                        preferring += job.home.map_or(0, |_| count);
                        stayed += if job.home == Some(site) { count } else { 0 };
                    }
                    cluster.submit(&job, &targets, is_counted);
                }
                cluster.tick();
            }
            waits.extend(cluster.drain());
        }
        waits.sort_unstable();
        Self(waits, stayed as f64 / preferring.max(1) as f64)
    }

    fn p99(&self) -> u32 {
        self.0[self.0.len() * 99 / 100]
    }

    fn mean(&self) -> f64 {
        self.0.iter().map(|&wait| f64::from(wait)).sum::<f64>() / self.0.len() as f64
    }
}

#[test]
fn waits() {
    let skewed = Scenario {
        name: "skewed",
        queueing: Queueing::Central,
        is_skewed: true,
        has_mixed_shapes: true,
        preferring: 0.2,
    };
    let scenarios = [
        skewed,
        Scenario { name: "no preferences", preferring: 0.0, ..skewed },
        Scenario { name: "one shape", has_mixed_shapes: false, ..skewed },
        Scenario {
            name: "queues on nodes",
            queueing: Queueing::OnNodes,
            preferring: 0.0,
            ..skewed
        },
        Scenario { name: "even", is_skewed: false, ..skewed },
    ];
    let yarn_s =
        [0.5, 0.9, 1.0].map(|alpha| [0.05, 0.2].map(|threshold| Router::Yarn { alpha, threshold }));
    println!("\np99, mean, kept  static weights      YARN's rule         cgwarden");
    let p99s = scenarios.map(|scenario| {
        // The rivals get whichever of their settings turns out the best.
        let best = |routers: &[Router]| {
            routers
                .iter()
                .map(|&router| Waits::of(&scenario, router))
                .min_by_key(Waits::p99)
                .unwrap()
        };
        let waits = [
            best(&[Router::ByCapacity, Router::BySpareCapacity]),
            best(yarn_s.as_flattened()),
            best(&[Router::Cgwarden]),
        ];
        let [fixed, yarn, ours] = waits
            .each_ref()
            .map(|it| format!("{} s, {:.1} s, {:.0}%", it.p99(), it.mean(), 100.0 * it.1));
        println!("{:16} {fixed:19} {yarn:19} {ours}", scenario.name);
        waits.map(|it| it.p99())
    });
    assert!(p99s[..3].iter().all(|&[fixed, _, ours]| 2 * ours <= fixed));
    assert!(p99s.iter().all(|&[_, yarn, ours]| ours < yarn));
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// From the reports to the plan, for more containers than fit, so that both rounds run.
fn decision_time(nodes: usize) -> Duration {
    let (ask, mut rng) = ("cpu=1,memory=4Gi".parse().unwrap(), Rng::with_seed(1));
    let report = |_| Headroom {
        unused: format!("cpu={},memory={}Gi", rng.u8(..16), rng.u8(..64)).parse().unwrap(),
        cpu_pressure: Some(rng.f64()),
        ..Headroom::idle("cpu=16,memory=64Gi")
    };
    let reports: Vec<_> = (0..nodes).map(report).collect();
    let request = Request { count: 10 * nodes as u64, overflow: true, prefer: None };
    let decide = |_| {
        let began = cpu_time();
        let sub_cluster = |reports: &[Headroom]| SubCluster {
            nodes: reports.iter().map(|report| Some(Offer::new(report, &ask))).collect(),
            ..SubCluster::default()
        };
        let sub_clusters: Vec<_> = reports.chunks(nodes / 10).map(sub_cluster).collect();
        black_box(place(request, &sub_clusters, &Settings::default(), &mut rng));
        cpu_time() - began
    };
    (0..25).map(decide).min().unwrap()
}

#[test]
fn decision_cost() {
    println!("\n  nodes  decision  for each n log2 n");
    let unit_costs = [500, 5_000, 50_000].map(|nodes| {
        let time = decision_time(nodes);
        let unit_cost = time.as_nanos() as f64 / (nodes as f64 * (nodes as f64).log2());
        println!("{nodes:7}  {time:8.2?}  {unit_cost:.0} ns");
        unit_cost
    });
    // The largest does not fit in the processor's caches.
    assert!(unit_costs[2] < 1.5 * unit_costs[0]);
}
