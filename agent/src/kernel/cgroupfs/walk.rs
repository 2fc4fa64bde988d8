//! Lists the cgroups of a hierarchy from its directories.

use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};

use cgwarden_common::model::CgroupPath;

use super::Hierarchy;

/// The id of a hierarchy's real root, whose files count in another way than all others'.
pub const ROOT_ID: u64 = 1;

impl Hierarchy {
    /// `top` and its descendants with their ids, parents first. Those that vanish are left out.
    pub fn walk(&self, top: &CgroupPath) -> Vec<(CgroupPath, u64)> {
        let mut found = Vec::from_iter(self.dir(top).id().map(|id| (top.clone(), id)));
        let mut next = 0;
        while let Some((parent, _)) = found.get(next).cloned() {
            next += 1;
            let dir = self.dir(&parent);
            // Each subdirectory adds a link, so most cgroups need not be listed at all.
            if fs::metadata(dir.path()).is_ok_and(|metadata| metadata.nlink() > 2) {
                let entries = fs::read_dir(dir.path()).into_iter().flatten().flatten();
                let children =
                    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
                found.extend(children.map(|child| (parent.child(child.file_name()), child.ino())));
            }
        }
        found
    }
}
