//! Where new containers should go, over sub-clusters and their nodes.
//!
//! What fits now is split by a blend of configured weights and headroom. What does not is either
//! reported, or lined up where the least waits. Every share is proportional and rounded at random,
//! so that submitters who hold the same old reports do not all pick the same node.

mod apportion;
#[cfg(test)]
mod bench;
mod locality;
mod offer;
mod score;
mod split;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use self::locality::LessLoaded;
pub use self::locality::Locality;
pub use self::offer::{Absence, Offer, Standing, SubCluster};
pub use self::score::Steering;

/// The operator's choices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// From 0, for the configured weights alone, to 1, for headroom alone.
    pub headroom_blend: f64,
    /// The pending requests for each core above which a sub-cluster sheds work that prefers it.
    pub pending_threshold: f64,
    /// The age at which a report is stale.
    pub max_age: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { headroom_blend: 0.9, pending_threshold: 0.05, max_age: Duration::from_secs(30) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub count: u64,
    /// Whether what does not fit now is placed all the same.
    pub overflow: bool,
    pub prefer: Option<Preference>,
}

#[derive(Clone, Copy, Debug)]
pub enum Preference {
    Node {
        sub_cluster: usize,
        node: usize,
    },
    /// A node of a sub-cluster that could not be asked for its nodes.
    Unlisted,
}

/// Some containers, of which `overflow` do not fit yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Lot {
    pub count: u64,
    pub overflow: u64,
}

impl std::iter::Sum for Lot {
    fn sum<I: Iterator<Item = Self>>(lots: I) -> Self {
        lots.fold(Self::default(), |all, lot| Self {
            count: all.count + lot.count,
            overflow: all.overflow + lot.overflow,
        })
    }
}

/// What one sub-cluster gets.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub standing: Standing,
    /// Its blend of weight and headroom, if it had a part in the split.
    pub share: Option<f64>,
    /// The nodes that get anything, by their index.
    pub nodes: BTreeMap<usize, Lot>,
}

impl Part {
    pub fn total(&self) -> Lot {
        self.nodes.values().copied().sum()
    }

    fn add(&mut self, node: usize, lot: Lot) {
        if lot.count > 0 {
            let held = self.nodes.entry(node).or_default();
            *held = [*held, lot].into_iter().sum();
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// One for each sub-cluster, in their order.
    pub parts: Vec<Part>,
    pub unplaced: u64,
    pub locality: Option<Locality>,
    /// The age past which reports were left out. There is none if all were stale.
    pub max_age: Option<Duration>,
}

pub fn place(
    request: Request,
    sub_clusters: &[SubCluster],
    settings: &Settings,
    rng: &mut Rng,
) -> Plan {
    // An agent with an old report still answers, so it is a better guess than none.
    let open = sub_clusters.iter().filter(|it| it.weight.0 > 0);
    let any_fresh =
        (open.flat_map(|it| it.nodes.iter().flatten())).any(|offer| offer.age <= settings.max_age);
    let max_age = any_fresh.then_some(settings.max_age);

    let part = |it: &SubCluster| Part {
        standing: it.standing(max_age),
        share: None,
        nodes: BTreeMap::new(),
    };
    let parts = sub_clusters.iter().map(part).collect();
    let mut plan = Plan { parts, unplaced: request.count, locality: None, max_age };
    let leaving = request.prefer.and_then(|it| plan.keep_local(it, sub_clusters, settings, rng));
    let mut takers: Vec<_> = (0..sub_clusters.len())
        .filter(|&index| plan.parts[index].standing.is_open())
        .filter(|&index| leaving.is_none_or(|it| it.admits(index, &plan.parts[index].standing)))
        .collect();
    plan.fill(&takers, sub_clusters, settings, rng);
    if let Some(LessLoaded { home, load }) = leaving {
        // Once the others are as loaded as home, leaving it gains nothing.
        plan.overflow(&takers, load, sub_clusters, settings, rng);
        takers.push(home);
    }
    if request.overflow || request.prefer.is_some() {
        plan.overflow(&takers, f64::INFINITY, sub_clusters, settings, rng);
    }
    plan
}
