//! Lists the cgroups of a hierarchy from its directories.

use std::fs::{self, DirEntry};
use std::os::unix::fs::{DirEntryExt, MetadataExt};

use cgwarden_common::model::CgroupPath;

use super::{Dir, Hierarchy};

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
                let children = dir.children();
                found.extend(children.map(|child| (parent.child(child.file_name()), child.ino())));
            }
        }
        found
    }
}

impl Dir {
    /// Its subdirectories, of which there are none once it has gone.
    pub(super) fn children(&self) -> impl Iterator<Item = DirEntry> + use<> {
        let entries = fs::read_dir(self.path()).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
    }

    /// This directory and those below it, each after its children.
    pub(super) fn bottom_up(self) -> Vec<Self> {
        let (mut found, mut unvisited) = (Vec::new(), vec![self]);
        while let Some(dir) = unvisited.pop() {
            unvisited.extend(dir.children().map(|child| Self(child.path())));
            found.push(dir);
        }
        found.reverse();
        found
    }
}
