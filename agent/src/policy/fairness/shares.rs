//! Divides one resource by weight, within minimums and maximums, so that the parts add up exactly.

use std::cmp::Reverse;

use crate::policy::queue::Weight;

#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub weight: Weight,
    pub min: u64,
    pub max: Option<u64>,
}

impl Claim {
    /// The maximum beats the minimum.
    fn bounds(self) -> (u128, u128) {
        let max = self.max.unwrap_or(u64::MAX);
        (self.min.min(max).into(), max.into())
    }
}

/// The shares add up to `total`, unless the minimums exceed it or nobody with a weight can take more.
pub fn fair_shares(total: u64, claims: &[Claim]) -> Vec<u64> {
    let mut shares: Vec<u128> = claims.iter().map(|claim| claim.bounds().0).collect();
    let mut open: Vec<_> = (0..claims.len()).filter(|&index| claims[index].weight.0 > 0).collect();
    let mut left = u128::from(total).saturating_sub(shares.iter().sum())
        + open.iter().map(|&i| shares[i]).sum::<u128>();

    // Amounts are scaled by the sum of the weights, so that nothing is divided until the end.
    while !open.is_empty() {
        let scale: u128 = open.iter().map(|&index| u128::from(claims[index].weight.0)).sum();
        let due = |index: usize| left * u128::from(claims[index].weight.0);
        let below = |&index: &usize| (claims[index].bounds().0 * scale).saturating_sub(due(index));
        let above = |&index: &usize| due(index).saturating_sub(claims[index].bounds().1 * scale);
        let [deficit, surplus]: [u128; 2] =
            [open.iter().map(below).sum(), open.iter().map(above).sum()];
        if deficit == 0 && surplus == 0 {
            let whole: u128 = open.iter().map(|&index| due(index) / scale).sum();
            open.sort_by_key(|&index| Reverse(due(index) % scale));
            for (place, &index) in (0..).zip(&open) {
                shares[index] = due(index) / scale + u128::from(place < left - whole);
            }
            break;
        }
        // Those on the side that is further out stay out, however the others settle.
        let at_minimum = deficit >= surplus;
        let is_out =
            |index: &mut usize| if at_minimum { below(index) > 0 } else { above(index) > 0 };
        for index in open.extract_if(.., is_out).collect::<Vec<_>>() {
            let (min, max) = claims[index].bounds();
            shares[index] = if at_minimum { min } else { max };
            left -= shares[index];
        }
    }
    shares.into_iter().map(|share| share.try_into().unwrap_or(u64::MAX)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::seeded;

    const G: u64 = 1_000_000_000;
    const X: u64 = i64::MAX as u64;
    const ANY: u64 = u64::MAX;

    /// Each claim is a weight, a minimum and a maximum.
    fn shares(total: u64, claims: &[(u32, u64, u64)]) -> Vec<u64> {
        let claim = |&(weight, min, max): &(u32, u64, u64)| Claim {
            weight: Weight(weight),
            min,
            max: Some(max),
        };
        fair_shares(total, &claims.iter().map(claim).collect::<Vec<_>>())
    }

    #[test]
    fn yarn_s_cases_come_out_the_same() {
        assert_eq!(shares(40, &[(1, 0, ANY); 4]), [10; 4]);
        assert_eq!(shares(40, &[100, 50, 11, 3].map(|max| (1, 0, max))), [13, 13, 11, 3]);
        assert_eq!(shares(40, &[20, 18, 0, 2].map(|min| (1, min, ANY))), [20, 18, 0, 2]);
        assert_eq!(shares(45, &[4, 2, 2, 1].map(|weight| (weight, 0, ANY))), [20, 10, 10, 5]);
        assert_eq!(
            shares(45, &[(4, 20, ANY), (2, 0, ANY), (2, 5, ANY), (1, 15, ANY)]),
            [20, 5, 5, 15]
        );
        assert_eq!(shares(16 * G, &[(1, 0, 4 * G); 4]), [4 * G; 4]);
        assert_eq!(shares(16 * G, &[(1, X, X), (1, 4 * G, 4 * G)]), [X, 4 * G]);
        assert_eq!(shares(1000, &[(0, G, G), (0, X - 1, ANY), (1, 0, G)]), [G, X - 1, 0]);
        assert!(shares(40, &[]).is_empty());
        assert_eq!(shares(40, &[(1, 30, ANY); 2]), [30, 30]);
    }

    #[test]
    fn unlike_yarn_s_they_add_up_exactly() {
        assert_eq!(shares(10, &[(1, 0, ANY); 3]), [4, 3, 3]);
        assert_eq!(shares(1000 * G + 2, &[(1, 0, ANY); 3]), [333_333_333_334; 3]);
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn shares_keep_their_bounds_add_up_and_follow_the_weights(
            total in 0..200_u64,
            claims in prop::collection::vec((1..5_u32, 0..30_u64, 30..100_u64), 0..6),
        ) {
            let found = shares(total, &claims);
            let (least, most) = (claims.iter().map(|c| c.1).sum(), claims.iter().map(|c| c.2).sum());
            prop_assert_eq!(found.iter().sum::<u64>(), total.clamp(least, most));
            for (&(weight, min, max), &share) in claims.iter().zip(&found) {
                prop_assert!((min..=max).contains(&share));
                for (&(other_weight, other_min, _), &other) in claims.iter().zip(&found) {
                    let could_take_from_it = share < max && other > other_min;
                    prop_assert!(!could_take_from_it || (other - 1) * u64::from(weight) < (share + 1) * u64::from(other_weight));
                }
            }
        }
    }
}
