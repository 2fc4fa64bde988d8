//! Whose points a series holds.

use std::hash::Hasher;
use std::os::unix::ffi::OsStrExt;

use cgwarden_common::model::{CgroupPath, Identity, Role, Sample};
use fnv::FnvHasher;

use super::Millis;

/// A hash of what identifies a cgroup for good. So it needs no store, and lasts through a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SeriesId(pub i64);

impl SeriesId {
    pub fn of(boot_id: &str, sample: &Sample) -> Self {
        let mut hasher = FnvHasher::default();
        hasher.write(boot_id.as_bytes());
        hasher.write(&sample.cgroup_id.to_le_bytes());
        hasher.write(sample.cgroup.as_path().as_os_str().as_bytes());
        Self(hasher.finish().cast_signed())
    }
}

#[derive(Clone, Debug)]
pub struct Series {
    pub id: SeriesId,
    /// It has no readings.
    pub sample: Sample,
    pub from: Millis,
    /// Absent while it is being recorded.
    pub to: Option<Millis>,
    /// The last that it was charged to.
    pub queue: Option<String>,
}

/// What people call the cgroup at `path`: its own name, or its path from the nearest container or unit.
pub fn name_of<'a>(
    path: &CgroupPath,
    identity: impl Fn(&CgroupPath) -> Option<&'a Identity>,
) -> String {
    if path.is_root() {
        return "the node".into();
    }
    let is_slice = |it: &Identity| it.role == Role::Unit && it.name.ends_with(".slice");
    let named = |above: CgroupPath| {
        let name = &identity(&above).filter(|it| above == *path || !is_slice(it))?.name;
        let below = path.as_path().strip_prefix(above.as_path()).ok()?.to_string_lossy();
        Some(if below.is_empty() { name.clone() } else { format!("{name}/{below}") })
    };
    path.ancestors()
        .find_map(named)
        .unwrap_or_else(|| path.as_path().to_string_lossy().into_owned())
}
