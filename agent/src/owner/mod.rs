//! Who has the say over a cgroup's limits. A write behind an owner's back is undone sooner or
//! later, and until then the owner schedules on wrong numbers.
//!
//! An owner is a module with an [`Owner`] in it, and a line in [`Owners::new`].

mod checks;
mod direct;
pub mod engine;
mod failure;
pub mod kubernetes;
mod reactor;
mod registry;
mod shrink;
mod systemd;
mod writes;

use std::time::{Duration, Instant};

use cgwarden_common::model::{CgroupPath, Limit, Limits, Resource, Size};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::failure::Failure;
pub use self::registry::Owners;
use self::shrink::Shrink;
use crate::control::{Capabilities, Manner, Terms};
use crate::kernel::cgroupfs::{Hierarchies, Setting};

/// A whole percent of a CPU, in millicores.
const CPU_STEP: u64 = 10;

/// How often the files are read while an owner has yet to write them.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Takes cgroups to a size, wholly or not at all. All but the first two methods may block.
///
/// The memory limit is set last, because on v2 it is the one change that cannot safely be taken
/// back. So changes of which the last holds are complete, and any others can be undone.
trait Owner: Send + Sync {
    /// What it takes. The journal stores this as a JSON object, which later releases must still read.
    type Changes: Serialize + DeserializeOwned;

    /// Goes by the path alone.
    fn owns(&self, cgroup: &CgroupPath) -> bool;

    fn capabilities(&self, all: &Hierarchies, cgroup: &CgroupPath) -> Capabilities;

    /// Plans to give `cgroup` exactly the requests and limits that `size` names, and writes nothing.
    /// Also returns the limits that it would replace.
    fn plan(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
        manner: Manner,
    ) -> Result<(Self::Changes, Limits), Failure>;

    /// What it expects of a brake, once the changes are made.
    fn terms(&self, _: &Self::Changes) -> Terms {
        Terms::default()
    }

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

/// `size` with its CPU limit rounded up to a whole percent. Most versions of systemd keep no more
/// than that on disk, so a finer limit would change at the next reload.
fn rounded(size: &Size) -> Size {
    let limits = size.limits.iter().map(|limit| match limit {
        (Resource::Cpu, Limit::At(millicores)) => {
            (Resource::Cpu, Limit::At(millicores.div_ceil(CPU_STEP).saturating_mul(CPU_STEP)))
        }
        other => other,
    });
    Size { requests: size.requests.clone(), limits: limits.collect() }
}

/// Waits until the kernel's files show what an owner has agreed to. An owner only logs a write that fails.
fn confirm<'a>(
    outcomes: impl IntoIterator<Item = &'a Setting>,
    deadline: Instant,
) -> Result<(), Failure> {
    for outcome in outcomes {
        while !outcome.holds() {
            if Instant::now() > deadline || outcome.is_gone() {
                return Err(Failure::Unconfirmed {
                    path: outcome.path(),
                    value: outcome.value.clone(),
                });
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cpu_limit_is_rounded_and_only_upwards() {
        for (given, kept) in [("cpu=251m,pids=7", "cpu=260m,pids=7"), ("cpu=250m", "cpu=250m")] {
            let size = Size::exactly(given.parse().unwrap());
            assert_eq!(rounded(&size), Size { limits: kept.parse().unwrap(), ..size });
        }
    }
}
