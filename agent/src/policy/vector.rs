//! Exact arithmetic on resource vectors, in which a type that is not named counts as zero.

use cgwarden_common::model::{Resource, Resources};

pub trait Vector: Sized {
    fn amount(&self, resource: &Resource) -> u64;

    /// `None` on overflow.
    fn checked_add(&self, other: &Self) -> Option<Self>;

    /// How far this exceeds `other`, in the types in which it does.
    fn excess_over(&self, other: &Self) -> Self;

    /// The greater amount of each type.
    fn join(&self, other: &Self) -> Self;

    fn fits_in(&self, room: &Self) -> bool;
}

impl Vector for Resources {
    fn amount(&self, resource: &Resource) -> u64 {
        self.get(resource).unwrap_or(0)
    }

    fn checked_add(&self, other: &Self) -> Option<Self> {
        let sums = other
            .iter()
            .map(|(of, amount)| Some((of.clone(), self.amount(&of).checked_add(amount)?)));
        self.iter().map(Some).chain(sums).collect()
    }

    fn excess_over(&self, other: &Self) -> Self {
        let excess = |(of, amount): (Resource, u64)| {
            (amount > other.amount(&of)).then(|| (of.clone(), amount - other.amount(&of)))
        };
        self.iter().filter_map(excess).collect()
    }

    fn join(&self, other: &Self) -> Self {
        self.iter().chain(other.iter().filter(|(of, amount)| *amount > self.amount(of))).collect()
    }

    fn fits_in(&self, room: &Self) -> bool {
        self.iter().all(|(of, amount)| amount <= room.amount(&of))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(text: &str) -> Resources {
        text.parse().unwrap()
    }

    #[test]
    fn a_missing_type_counts_as_zero() {
        let (a, b) = (vector("cpu=3,pids=1"), vector("cpu=1,gpu=2"));
        assert_eq!(a.checked_add(&b), Some(vector("cpu=4,pids=1,gpu=2")));
        assert_eq!(a.excess_over(&b), vector("cpu=2,pids=1"));
        assert_eq!(a.join(&b), vector("cpu=3,pids=1,gpu=2"));
        assert!(vector("cpu=1,gpu=0").fits_in(&a) && !b.fits_in(&a));
    }

    #[test]
    fn overflow_is_caught() {
        let most = Resources::from_iter([(Resource::Memory, u64::MAX)]);
        assert_eq!(most.checked_add(&vector("memory=1")), None);
    }
}
