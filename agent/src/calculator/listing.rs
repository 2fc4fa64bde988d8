//! Which of the cgroups that a poller finds are listed. Anyone with a subtree of their own can make
//! more, and those must not push older ones out.

use cgwarden_common::model::CgroupPath;

pub struct Listing {
    /// Ids only grow.
    newest_id: u64,
}

impl Listing {
    /// The oldest `most` of one hierarchy's cgroups that are not too deep.
    pub fn of(found: &[(CgroupPath, u64)], most: u32) -> Self {
        let all = Self { newest_id: u64::MAX };
        if found.len() <= most as usize {
            return all;
        }
        let mut ids = Vec::from_iter(found.iter().filter(|it| all.has(&it.0, it.1)).map(|it| it.1));
        ids.sort_unstable();
        ids.get(most as usize).map_or(all, |first_out| Self { newest_id: first_out - 1 })
    }

    pub fn has(&self, cgroup: &CgroupPath, id: u64) -> bool {
        id <= self.newest_id && !cgroup.is_too_deep()
    }
}
