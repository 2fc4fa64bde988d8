//! Whether containers that prefer a node get it.
//!
//! A sub-cluster starts to shed them above the threshold, and stops at half of it. Which of the two
//! happened last is read from its agents' history, so submitters agree without keeping any state.

use std::ptr;
use std::time::Duration;

use fastrand::Rng;

use super::apportion::Bid;
use super::{Lot, Offer, Plan, Preference, Settings, Standing, SubCluster};

/// The part of the threshold at which shedding stops.
const RELEASE: f64 = 0.5;

/// What became of a preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    Kept,
    /// The sub-cluster is or would be over the threshold, but no other is less loaded.
    NowhereBetter,
    /// As many stay as take the sub-cluster over the threshold.
    KeptInPart,
    Overloaded,
    /// The load is back under the threshold, but not yet far enough.
    Recovering,
    /// The node can take nothing.
    Unavailable,
}

/// Where containers that leave `home` may go.
#[derive(Clone, Copy)]
pub(super) struct LessLoaded {
    pub home: usize,
    pub load: f64,
}

impl LessLoaded {
    pub(super) fn admits(self, index: usize, standing: &Standing) -> bool {
        index != self.home && standing.is_open() && standing.load() < self.load
    }
}

impl Plan {
    /// Places those that stay. The others may go anywhere, unless this says where.
    pub(super) fn keep_local(
        &mut self,
        preference: Preference,
        sub_clusters: &[SubCluster],
        &Settings { pending_threshold: threshold, .. }: &Settings,
        rng: &mut Rng,
    ) -> Option<LessLoaded> {
        self.locality = Some(Locality::Unavailable);
        let Preference::Node { sub_cluster: home, node } = preference else { return None };
        let standing = Some(self.parts.get(home)?.standing).filter(Standing::is_open)?;
        let (_, offer) = sub_clusters[home].present(self.max_age).find(|(at, _)| *at == node)?;

        let load = standing.load();
        let (locality, room, load) = if load > threshold {
            (Locality::Overloaded, 0, load)
        } else if is_recovering(&sub_clusters[home], &standing, self.max_age, threshold) {
            (Locality::Recovering, 0, load)
        } else {
            let line = ((threshold * standing.cores) as u64).saturating_sub(standing.pending);
            (Locality::KeptInPart, offer.fits + line + 1, threshold.next_up())
        };
        // What the node's own line cannot take stays nearest on its siblings.
        let spare = standing.fits.saturating_sub(offer.fits);
        let beside = if room > 0 { self.unplaced.saturating_sub(room).min(spare) } else { 0 };
        let sibling = |it: &Offer| Bid {
            weight: it.worth,
            room: if ptr::eq(it, offer) { 0 } else { it.fits },
        };
        self.spread(home, &sub_clusters[home], Lot { count: beside, overflow: 0 }, sibling, rng);

        let others = LessLoaded { home, load };
        let can_move =
            self.parts.iter().enumerate().any(|(at, it)| others.admits(at, &it.standing));
        let (locality, count) = match self.unplaced {
            all if all <= room && beside == 0 => (Locality::Kept, all),
            all if all <= room => (locality, all),
            all if !can_move => (Locality::NowhereBetter, all),
            _ => (locality, room),
        };
        self.parts[home].add(node, Lot { count, overflow: count.saturating_sub(offer.fits) });
        self.unplaced -= count;
        self.locality = Some(locality);
        Some(others)
    }
}

/// Whether the load has been over the threshold since it was last down to the point of release.
fn is_recovering(
    sub_cluster: &SubCluster,
    standing: &Standing,
    max_age: Option<Duration>,
    threshold: f64,
) -> bool {
    let mut history = Vec::new();
    for (_, offer) in sub_cluster.present(max_age) {
        history.resize(history.len().max(offer.pending_history.len()), sub_cluster.backlog);
        history
            .iter_mut()
            .zip(&*offer.pending_history)
            .for_each(|(sum, &it)| *sum += u64::from(it));
    }
    let loads = [standing.pending].into_iter().chain(history).map(|it| it as f64 / standing.cores);
    loads.take_while(|&load| load > RELEASE * threshold).any(|load| load > threshold)
}
