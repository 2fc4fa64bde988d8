//! Divides whole containers by weight, so that the parts add up exactly.

use fastrand::Rng;

/// Weights become integers of up to this size, and all that follows is exact.
const RESOLUTION: f64 = (1_u64 << 40) as f64;

#[derive(Clone, Copy, Debug)]
pub struct Bid {
    pub weight: f64,
    /// The most that it takes.
    pub room: u64,
}

impl Bid {
    pub fn unbounded(weight: f64) -> Self {
        Self { weight, room: u64::MAX }
    }
}

/// The parts add up to `count`, unless those with a weight have less room. Each is its exact share
/// rounded up or down, with the odds that make it right on average.
pub fn apportion(count: u64, bids: &[Bid], rng: &mut Rng) -> Vec<u64> {
    let mut parts = vec![0; bids.len()];
    let heaviest = bids.iter().map(|bid| bid.weight).fold(0.0, f64::max);
    let weights: Vec<_> = bids
        .iter()
        .map(|bid| u128::from((bid.weight / heaviest * RESOLUTION).ceil() as u64))
        .collect();
    let room = |index: usize| u128::from(bids[index].room);
    let mut open: Vec<_> = (0..bids.len()).filter(|&it| weights[it] > 0 && room(it) > 0).collect();
    let (mut left, mut scale) = (u128::from(count), open.iter().map(|&it| weights[it]).sum());

    let is_full = |it: usize, left: u128, scale: u128| {
        room(it).checked_mul(scale).is_some_and(|room| room <= left * weights[it])
    };
    if open.iter().any(|&it| is_full(it, left, scale)) {
        // Whoever has the least room for its weight fills first, and leaves the others more.
        open.sort_by(|&a, &b| (room(b) * weights[a]).cmp(&(room(a) * weights[b])));
        while let Some(full) = open.pop_if(|it| is_full(*it, left, scale)) {
            parts[full] = bids[full].room;
            left -= room(full);
            scale -= weights[full];
        }
    }

    // The shares lie end to end on a line with a mark at each whole number, from a random start.
    let mut carried = rng.u128(..scale.max(1));
    for index in open {
        carried += left * weights[index];
        if carried >= scale {
            parts[index] = (carried / scale) as u64;
            carried %= scale;
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use proptest::prelude::*;

    use super::*;
    use crate::policy::seeded;

    #[test]
    fn yarn_s_case_adds_up_with_each_part_within_one_of_its_share() {
        let bids = [0.0, 0.1, 0.2, 0.2, -0.1, 0.1, 0.2, 0.1, 0.1].map(Bid::unbounded);
        for seed in 0..100 {
            let parts = apportion(19, &bids, &mut Rng::with_seed(seed));
            assert_eq!((parts.iter().sum::<u64>(), parts[0], parts[4]), (19, 0, 0));
            let floors = [0, 1, 3, 3, 0, 1, 3, 1, 1];
            assert!(parts.iter().zip(floors).all(|(&part, it)| part == it || part == it + 1));
        }
    }

    #[test]
    fn single_containers_follow_the_weights_on_average() {
        let (bids, mut rng) = ([7.0, 2.0, 1.0].map(Bid::unbounded), Rng::with_seed(1));
        let draws: Vec<_> = (0..10_000).map(|_| apportion(1, &bids, &mut rng)).collect();
        for (index, expected) in [7_000, 2_000, 1_000].into_iter().enumerate() {
            assert!(draws.iter().map(|parts| parts[index]).sum::<u64>().abs_diff(expected) < 150);
        }
    }

    #[test]
    fn nothing_goes_where_nothing_has_a_weight() {
        let bids = [0.0, f64::NAN].map(Bid::unbounded);
        assert_eq!(apportion(5, &bids, &mut Rng::with_seed(1)), [0, 0]);
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn parts_add_up_keep_to_their_room_and_follow_the_weights(
            count in 0..200_u64,
            bids in prop::collection::vec((1..9_u32, 0..60_u64), 0..8),
            seed: u64,
        ) {
            let bid = |&(weight, room): &(u32, u64)| Bid { weight: weight.into(), room };
            let bids: Vec<_> = bids.iter().map(bid).collect();
            let parts = apportion(count, &bids, &mut Rng::with_seed(seed));
            prop_assert_eq!(parts.iter().sum::<u64>(), count.min(bids.iter().map(|it| it.room).sum()));
            for (bid, &part) in bids.iter().zip(&parts) {
                prop_assert!(part <= bid.room);
                for (rival, &other) in bids.iter().zip(&parts).filter(|_| part < bid.room) {
                    prop_assert!((other as f64 - 1.0) * bid.weight <= (part + 1) as f64 * rival.weight);
                }
            }
        }
    }
}
