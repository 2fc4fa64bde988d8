//! Who has the say over a cgroup's limits. A write behind an owner's back is undone sooner or
//! later, and until then the owner schedules on wrong numbers.
//!
//! An owner is a module with an [`Owner`] in it, and a line in [`Owners::new`].

mod checks;
mod direct;
mod failure;
pub mod kubernetes;
mod registry;
mod shrink;
mod systemd;

use std::time::Instant;

use cgwarden_common::model::{CgroupPath, Limits, Size};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::failure::Failure;
pub use self::registry::Owners;
use self::shrink::Shrink;
use crate::control::Capabilities;
use crate::kernel::cgroupfs::Hierarchies;

/// Takes cgroups to a size, wholly or not at all. All but the first two methods may block.
///
/// The memory limit is set last, because on v2 it is the one change that cannot safely be taken
/// back. So changes of which the last holds are complete, and any others can be undone.
trait Owner: Send + Sync {
    /// What it takes. The journal stores this as a JSON object, which later releases must still read.
    type Changes: Serialize + DeserializeOwned;

    /// Goes by the path alone.
    fn owns(&self, cgroup: &CgroupPath) -> bool;

    fn capabilities(&self, all: &Hierarchies) -> Capabilities;

    /// Plans to give `cgroup` exactly the requests and limits that `size` names, and writes nothing.
    /// Also returns the limits that it would replace.
    fn plan(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
    ) -> Result<(Self::Changes, Limits), Failure>;

    /// Makes the changes and sees the kernel's files follow, until about `deadline`. `shrink` must
    /// make room once more just before a lower memory limit is set.
    fn apply(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        changes: &Self::Changes,
        shrink: Option<&Shrink>,
        deadline: Instant,
    ) -> Result<(), Failure>;

    /// Takes back whichever of the changes were made.
    fn undo(&self, changes: &Self::Changes) -> Result<(), Failure>;

    /// After a crash: whether the changes stand. If not, they are undone.
    fn is_complete(&self, changes: &Self::Changes) -> bool;
}
