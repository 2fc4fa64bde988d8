//! What else, in or below a cgroup, would go on holding its workload to a limit that is raised.

use cgwarden_common::model::{CgroupPath, Limit, Limits};
use rustix::fs::getxattr;

use super::limits::{Kind, bound, spelled, whole_pages};
use super::{Control, Dir, FileError, Step, Version};

/// On a cgroup's directory, while its `memory.high` is a brake of cgwarden's.
pub const BRAKE_ATTRIBUTE: &str = "user.cgwarden.brake";

/// A cgroup with more children than this is a group of workloads, and not the shell around one.
const MAX_CHILDREN: usize = 16;

/// What it takes below a cgroup for a higher limit to take effect.
#[derive(Default)]
pub struct Inner {
    /// Parents come before their children.
    pub steps: Vec<Step>,
    /// A child that keeps a limit of its own, which the new one will not get past.
    pub tighter: Option<(CgroupPath, u64)>,
}

impl Control {
    /// The cgroup's `memory.high`.
    pub fn high(&self) -> Option<u64> {
        let (Kind::Memory, Version::V2) = (self.kind, self.version) else { return None };
        bound(Some(self.dir.read("memory.high").ok()?.trim()))
    }

    /// Its `memory.high`, unless that is a brake.
    pub fn own_high(&self) -> Option<u64> {
        let high = self.high()?;
        getxattr(self.dir.path(), BRAKE_ATTRIBUTE, &mut [0; 0][..]).is_err().then_some(high)
    }

    /// A `memory.high`, moved in proportion as the limit rises from `old` to `new`.
    pub fn raised(high: u64, old: Limit<u64>, new: Limit<u64>) -> Option<Limit<u64>> {
        if old == new {
            return None;
        }
        // Without a limit, that was what held the workload.
        let old = old.amount().unwrap_or(high);
        if new <= Limit::At(old.max(high)) {
            return None;
        }
        let scale = |new| u128::from(new) * u128::from(high.min(old)) / u128::from(old.max(1));
        let moved = new.amount().map(|new| whole_pages(scale(new).try_into().unwrap_or(new)));
        Some(moved.map_or(Limit::Unlimited, Limit::At))
    }

    /// The write that raises the cgroup's own `memory.high` along with its limit.
    pub fn high_step(&self, old: Limit<u64>, new: Limit<u64>) -> Result<Option<Step>, FileError> {
        let Some(high) = self.own_high().and_then(|high| Self::raised(high, old, new)) else {
            return Ok(None);
        };
        Step::towards(&self.dir, "memory.high", spelled(high.amount(), "max"))
    }

    /// Follows a rise from `old` to `new` down through the children that repeat the limit, as crun
    /// and some init systems make them. `others` are the limits that are set along with it.
    pub fn inner(
        &self,
        cgroup: &CgroupPath,
        (old, new): (Limit<u64>, Limit<u64>),
        others: &Limits,
        may_write: impl Fn(&CgroupPath) -> bool,
    ) -> Result<Inner, FileError> {
        let (mut inner, mut outer) = (Inner::default(), (cgroup.clone(), self.clone()));
        let (old, new) = (self.rounded(old), self.rounded(new));
        if new <= old {
            return Ok(inner);
        }
        loop {
            let mut children = outer.1.children(&outer.0);
            let is_alone = children.len() == 1;
            children.retain(|(_, _, limit)| is_alone || *limit != Limit::Unlimited);
            match &children[..] {
                [(path, child, limit)]
                    if (*limit == old || is_alone && *limit > old) && may_write(path) =>
                {
                    if *limit < new {
                        inner.steps.extend(child.limit_steps(new, others)?);
                    }
                    inner.steps.extend(child.high_step(old, new)?);
                    outer = (path.clone(), child.clone());
                }
                _ => {
                    // One of several that was given less than their parent has a share of it.
                    let holds_back = |limit| limit < new && (is_alone || limit >= old);
                    let held = children.into_iter().find(|(_, _, limit)| holds_back(*limit));
                    inner.tighter = held.and_then(|(path, _, limit)| Some((path, limit.amount()?)));
                    return Ok(inner);
                }
            }
        }
    }

    /// Each with its limit, unless they are many.
    fn children(&self, cgroup: &CgroupPath) -> Vec<(CgroupPath, Self, Limit<u64>)> {
        let dirs = Vec::from_iter(self.dir.children().take(MAX_CHILDREN + 1));
        let each = dirs.iter().filter(|_| dirs.len() <= MAX_CHILDREN).filter_map(|entry| {
            let child = Self { dir: Dir(entry.path()), ..self.clone() };
            let limit = child.limit().ok()?;
            Some((cgroup.child(entry.file_name()), child, limit))
        });
        each.collect()
    }
}
