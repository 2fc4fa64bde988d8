//! Dominant-resource fairness as a sort key. Being a key of exact ratios, it is a total order by
//! construction.

use cgwarden_common::model::{Resource, Resources};
use num_rational::Ratio;

use crate::policy::queue::{Policy, Weight};
use crate::policy::vector::Vector;

/// A queue or a container that wants more.
pub struct Contender<'a> {
    pub usage: &'a Resources,
    pub min: &'a Resources,
    pub weight: Weight,
    /// The types that it wants more of.
    pub asks: &'a [Resource],
}

/// The lesser is served first. Ratios are compared one by one, and the first difference decides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It is below its minimum in something that it asks for: how much of each such minimum it has,
    /// the least first.
    Needy(Vec<Ratio<u128>>),
    /// Its shares of the node divided by its weight, the greatest first.
    Sharing(Vec<Ratio<u128>>),
    /// It has no weight, so it gets only what nobody else wants.
    Weightless,
}

impl Contender<'_> {
    pub fn standing(&self, policy: Policy, capacity: &Resources) -> Standing {
        let fraction = |part: u64, whole: u128| Ratio::new_raw(part.into(), whole);
        let unmet = self.asks.iter().map(|of| (self.usage.amount(of), self.min.amount(of)));
        let mut met: Vec<_> = unmet
            .filter(|(has, min)| has < min)
            .map(|(has, min)| fraction(has, min.into()))
            .collect();
        if !met.is_empty() {
            met.sort_unstable();
            return Standing::Needy(met);
        }
        if self.weight.0 == 0 {
            return Standing::Weightless;
        }
        let counts = |of: &Resource| match policy {
            Policy::Drf => true,
            Policy::Fair => *of == Resource::Memory,
            Policy::Fifo => false,
        };
        let share = |(of, whole): (Resource, u64)| {
            fraction(self.usage.amount(&of), u128::from(whole) * u128::from(self.weight.0))
        };
        let mut shares: Vec<_> =
            capacity.iter().filter(|(of, whole)| *whole > 0 && counts(of)).map(share).collect();
        shares.sort_unstable_by(|a, b| b.cmp(a));
        Standing::Sharing(shares)
    }
}

/// The type of which `usage` is the greatest part of `capacity`, with that part.
pub fn dominant(usage: &Resources, capacity: &Resources) -> Option<(Resource, Ratio<u64>)> {
    let used = capacity.iter().filter(|(of, whole)| *whole > 0 && usage.amount(of) > 0);
    used.map(|(of, whole)| (of.clone(), Ratio::new_raw(usage.amount(&of), whole)))
        .max_by_key(|(_, share)| *share)
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering::{self, Equal, Greater, Less};

    use proptest::prelude::*;

    use super::*;
    use crate::policy::seeded;

    /// Memory and CPU: the usage, the minimum and the weight.
    type Entity = ([u64; 2], [u64; 2], u32);

    fn vector([memory, cpu]: [u64; 2]) -> Resources {
        Resources::from_iter([(Resource::Memory, memory), (Resource::Cpu, cpu)])
    }

    fn standing(
        policy: Policy,
        node: [u64; 2],
        (usage, min, weight): Entity,
        asks: &[Resource],
    ) -> Standing {
        let (usage, min) = (&vector(usage), &vector(min));
        Contender { usage, min, weight: Weight(weight), asks }.standing(policy, &vector(node))
    }

    fn compare(node: [u64; 2], a: Entity, b: Entity) -> Ordering {
        let [a, b] = [a, b]
            .map(|entity| standing(Policy::Drf, node, entity, &[Resource::Memory, Resource::Cpu]));
        a.cmp(&b)
    }

    const NONE: [u64; 2] = [0, 0];

    #[test]
    fn yarn_s_cases_come_out_the_same() {
        for (node, a, b, order) in [
            ([8000, 4], ([1000, 1], NONE, 1), ([2000, 1], NONE, 1), Less),
            ([8000, 8], ([4000, 3], NONE, 1), ([2000, 5], NONE, 1), Less),
            ([8000, 8], ([2000, 5], [0, 6], 1), ([4000, 3], NONE, 1), Less),
            ([8000, 100], ([2000, 5], [3000, 6], 1), ([4000, 3], [5000, 4], 1), Less),
            ([8000, 8], ([3000, 1], NONE, 2), ([2000, 1], NONE, 1), Less),
            ([8000, 8], ([1000, 3], NONE, 2), ([1000, 2], NONE, 1), Less),
            ([8000, 8], ([3000, 1], NONE, 2), ([1000, 2], NONE, 1), Less),
            ([4000, 5], ([2000, 1], NONE, 1), ([1000, 2], NONE, 1), Greater),
            ([8000, 8], ([100, 1], NONE, 0), ([7000, 7], NONE, 1), Greater),
            ([8000, 8], ([1000, 1], NONE, 1), ([1000, 1], NONE, 1), Equal),
        ] {
            assert_eq!(compare(node, a, b), order, "{a:?} against {b:?} on {node:?}");
        }
    }

    #[test]
    fn yarn_s_faults_are_not_repeated() {
        let (small, above_minimum) = (([1000, 1], NONE, 1), ([4000, 1], [3000, 0], 1));
        assert_eq!(compare([8000, 8], small, above_minimum), Less);
        assert_eq!(compare([8000, 8], above_minimum, small), Greater);
        assert_eq!(compare([8000, 8], (NONE, NONE, 0), ([7000, 7], NONE, 1)), Greater);
    }

    /// YARN looks at the minimum of the dominant resource only.
    #[test]
    fn a_shortfall_counts_in_any_resource_that_is_asked_for() {
        let other = standing(Policy::Drf, [8000, 8], ([1000, 1], NONE, 1), &[Resource::Cpu]);
        for short_of_cpu in [([4000, 1], [0, 4], 1), ([2000, 2], [0, 4], 1)] {
            assert!(standing(Policy::Drf, [8000, 8], short_of_cpu, &[Resource::Cpu]) < other);
            assert!(standing(Policy::Drf, [8000, 8], short_of_cpu, &[Resource::Memory]) > other);
        }
    }

    #[test]
    fn fair_looks_only_at_memory_and_fifo_at_nothing() {
        let order = |policy| {
            let [a, b] = [[1000, 7], [2000, 1]]
                .map(|usage| standing(policy, [8000, 8], (usage, NONE, 1), &[]));
            a.cmp(&b)
        };
        assert_eq!([Policy::Drf, Policy::Fair, Policy::Fifo].map(order), [Greater, Less, Equal]);
    }

    #[test]
    fn one_byte_in_an_exbibyte_decides() {
        let huge = 1 << 60;
        assert_eq!(
            compare([u64::MAX, 1], ([huge, 0], NONE, u32::MAX), ([huge + 1, 0], NONE, u32::MAX)),
            Less
        );
    }

    #[test]
    fn the_dominant_resource_has_the_greatest_share() {
        let found = dominant(
            &"memory=10,cpu=5,gpu=2".parse().unwrap(),
            &"memory=100,cpu=10,gpu=5".parse().unwrap(),
        );
        assert_eq!(found, Some((Resource::Cpu, Ratio::new(1, 2))));
    }

    fn amounts() -> impl Strategy<Value = [u64; 2]> {
        let amount = || prop_oneof![4 => 0..4_u64, 1 => any::<u64>()];
        [amount(), amount()]
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn the_order_is_total(node in amounts(), entities in prop::array::uniform3((amounts(), amounts(), 0..3_u32))) {
            let [a, b, c] = entities;
            prop_assert_eq!(compare(node, a, a), Equal);
            prop_assert_eq!(compare(node, a, b), compare(node, b, a).reverse());
            if compare(node, a, b).is_le() && compare(node, b, c).is_le() {
                prop_assert_eq!(compare(node, a, c), compare(node, a, b).then(compare(node, b, c)));
            }
        }
    }
}
