//! The two rounds of a split, each first over sub-clusters and then over their nodes.

use fastrand::Rng;

use super::apportion::{Bid, apportion};
use super::{Lot, Offer, Plan, Settings, Standing, SubCluster};

impl Plan {
    /// Places what fits now among `takers`.
    pub(super) fn fill(
        &mut self,
        takers: &[usize],
        sub_clusters: &[SubCluster],
        settings: &Settings,
        rng: &mut Rng,
    ) {
        let standings: Vec<_> = takers.iter().map(|&index| self.parts[index].standing).collect();
        let shares = blend(&standings, settings.headroom_blend);
        let bids: Vec<_> = standings
            .iter()
            .zip(&shares)
            .map(|(it, &weight)| Bid { weight, room: it.fits })
            .collect();
        let counts = apportion(self.unplaced, &bids, rng);
        for ((&index, share), count) in takers.iter().zip(shares).zip(counts) {
            self.parts[index].share = Some(share);
            let bid = |offer: &Offer| Bid { weight: offer.worth, room: offer.fits };
            self.spread(index, &sub_clusters[index], Lot { count, overflow: 0 }, bid, rng);
        }
    }

    /// Lines up the rest, by the size of each of `takers` and against the length of its line, until
    /// that is at `max_load`.
    pub(super) fn overflow(
        &mut self,
        takers: &[usize],
        max_load: f64,
        sub_clusters: &[SubCluster],
        settings: &Settings,
        rng: &mut Rng,
    ) {
        let bid = |&index: &usize| {
            let standing = self.parts[index].standing;
            let relief = (settings.pending_threshold / standing.load()).min(2.0);
            let room = ((max_load * standing.cores) as u64).saturating_sub(standing.pending);
            Bid { weight: standing.holds as f64 * relief, room }
        };
        let bids: Vec<_> = takers.iter().map(bid).collect();
        for (&index, count) in takers.iter().zip(apportion(self.unplaced, &bids, rng)) {
            let bid =
                |offer: &Offer| Bid::unbounded(offer.holds as f64 / (1 + offer.pending) as f64);
            self.spread(index, &sub_clusters[index], Lot { count, overflow: count }, bid, rng);
        }
    }

    /// Divides a lot that either fits or overflows as a whole over a sub-cluster's nodes.
    pub(super) fn spread(
        &mut self,
        index: usize,
        sub_cluster: &SubCluster,
        lot: Lot,
        bid: impl Fn(&Offer) -> Bid,
        rng: &mut Rng,
    ) {
        if lot.count == 0 {
            return;
        }
        let (nodes, bids): (Vec<_>, Vec<_>) =
            sub_cluster.present(self.max_age).map(|(node, offer)| (node, bid(offer))).unzip();
        for (node, count) in nodes.into_iter().zip(apportion(lot.count, &bids, rng)) {
            self.parts[index].add(node, Lot { count, overflow: count.min(lot.overflow) });
            self.unplaced -= count;
        }
    }
}

/// Shares that add up to 1. A sub-cluster whose use is unknown counts as an average one.
fn blend(standings: &[Standing], headroom_blend: f64) -> Vec<f64> {
    let known = || standings.iter().filter_map(|it| it.worth);
    let (all, total_worth) = (standings.len() as f64, known().sum::<f64>());
    let known_part = known().count() as f64 / all;
    let total_weight: f64 = standings.iter().map(|it| it.weight).sum();
    let share = |it: &Standing| {
        let headroom = match it.worth {
            Some(worth) if total_worth > 0.0 => worth / total_worth * known_part,
            _ => 1.0 / all,
        };
        headroom_blend * headroom + (1.0 - headroom_blend) * it.weight / total_weight
    };
    standings.iter().map(share).collect()
}
