//! Who has most of something that a cgroup counts together with its descendants.

use cgwarden_common::model::CgroupPath;
use rustc_hash::FxHashMap;

/// What each has beyond its children, the most first.
pub fn own(totals: impl IntoIterator<Item = (CgroupPath, u64)>) -> Vec<(CgroupPath, u64)> {
    let mut own = sum(totals);
    for (path, total) in own.clone() {
        let above = path.ancestors().skip(1).find(|it| own.contains_key(it));
        if let Some(rest) = above.and_then(|it| own.get_mut(&it)) {
            *rest = rest.saturating_sub(total);
        }
    }
    ranked(own)
}

/// Each cgroup once, the most first, and none that has nothing.
pub fn ranked(amounts: impl IntoIterator<Item = (CgroupPath, u64)>) -> Vec<(CgroupPath, u64)> {
    let mut ranked = Vec::from_iter(sum(amounts).into_iter().filter(|(_, amount)| *amount > 0));
    ranked.sort_unstable_by(|one, other| other.1.cmp(&one.1).then_with(|| one.0.cmp(&other.0)));
    ranked
}

fn sum(amounts: impl IntoIterator<Item = (CgroupPath, u64)>) -> FxHashMap<CgroupPath, u64> {
    let mut sums = FxHashMap::<_, u64>::default();
    for (path, amount) in amounts {
        let sum = sums.entry(path).or_default();
        *sum = sum.saturating_add(amount);
    }
    sums
}
