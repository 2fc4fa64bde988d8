mod locality;
mod properties;
mod score;
mod split;

use cgwarden_common::model::{Nanos, Resource, Resources};

use super::*;
use crate::policy::headroom::Headroom;
use crate::policy::queue::Weight;

const SECOND: u64 = 1_000_000_000;

/// A node of 5,000 cores, of which `free` are neither requested nor used. On it the usual threshold
/// is 1,000 pending requests.
fn node(free: u64) -> Headroom {
    let free = Resources::from_iter([(Resource::Cpu, 1_000 * free)]);
    Headroom { unallocated: free.clone(), unused: free, ..Headroom::idle("cpu=5000") }
}

fn unmeasured(free: u64) -> Headroom {
    Headroom { unused: Resources::default(), ..node(free) }
}

fn stale(report: Headroom) -> Headroom {
    Headroom { age: Nanos(61 * SECOND), ..report }
}

/// What these nodes offer to containers of one core.
fn sub_cluster(nodes: &[Headroom]) -> SubCluster {
    let ask = "cpu=1".parse().unwrap();
    let nodes = nodes.iter().map(|it| Some(Offer::new(it, &ask))).collect();
    SubCluster { nodes, ..SubCluster::default() }
}

fn one_each<const N: usize>(nodes: [Headroom; N]) -> [SubCluster; N] {
    nodes.map(|node| sub_cluster(&[node]))
}

fn silent() -> SubCluster {
    SubCluster { nodes: vec![None], ..SubCluster::default() }
}

fn anywhere(count: u64) -> Request {
    Request { count, ..Request::default() }
}

fn settings() -> Settings {
    Settings { pending_threshold: 0.2, ..Settings::default() }
}

fn blended(headroom_blend: f64, request: Request, sub_clusters: &[SubCluster]) -> Plan {
    let settings = Settings { headroom_blend, ..settings() };
    place(request, sub_clusters, &settings, &mut Rng::with_seed(1))
}

fn plan(request: Request, sub_clusters: &[SubCluster]) -> Plan {
    blended(1.0, request, sub_clusters)
}

fn counts(plan: &Plan) -> Vec<u64> {
    plan.parts.iter().map(|part| part.total().count).collect()
}
