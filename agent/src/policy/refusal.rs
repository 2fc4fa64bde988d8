//! Every reason for which the agent declines to size a container.

use std::time::Duration;

use cgwarden_common::maps::MAX_DEPTH;
use cgwarden_common::model::{Bytes, CgroupPath, Limit, Resource, Size, SizeError};

use super::ledger::{Infeasible, Wait};
use super::pod::PodRefusal;
use super::queue::NoLeaf;
use super::shrink::Footprint;
use super::{CatalogError, LARGEST_PAGE, MAX_BYTES};

/// Why a size is not given. Each message has the cause and the way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("control of this node is paused. Run `cgwarden resume`")]
    Paused,
    #[error("the root cgroup takes no limits. Name one below it")]
    Root,
    #[error("it lies more than {MAX_DEPTH} levels deep. Resize a cgroup above it")]
    TooDeep,
    #[error("it is outside {0}, to which --subtree confines the agent")]
    OutOfScope(CgroupPath),
    #[error(
        "it belongs to Kubernetes, which would not know of the change. Resize the pod instead, or \
         ask a daemon that runs with --node"
    )]
    Kubernetes,
    #[error(transparent)]
    Pod(#[from] PodRefusal),
    #[error(
        "it is no unit of the system's systemd. It may belong to a user's or a container's, which \
         would undo the change. Use `systemctl --user set-property` there, or resize the unit above"
    )]
    Systemd,
    #[error("{0}")]
    Engine(String),
    #[error(
        "only a unit that has a unit file, or a container of Docker or Podman, keeps a size through a \
         reboot. Give it a rule instead"
    )]
    CannotPersist,
    #[error("cgwarden does not manage it, and remembers nothing of it")]
    NotManaged,
    #[error("its pod's annotations decide whether it is managed. Remove those")]
    Annotated,
    #[error("it has gone")]
    Gone,
    #[error("another change to it is under way. Try again")]
    Busy,
    #[error("something else has changed its limit meanwhile. Try again")]
    Overtaken,
    #[error("a later request has replaced this one")]
    Replaced,
    #[error("the request has been withdrawn")]
    Cancelled,
    #[error("it has had no other size")]
    NothingToUndo,
    #[error("it has no resize pending")]
    NothingPending,
    #[error("its size is that of version {version}, not {stated}. Look at it again")]
    StaleVersion { stated: u64, version: u64 },
    #[error(transparent)]
    Queue(#[from] NoLeaf),
    #[error("{wait}. Request less (--request){}", if *has_daemon { "" } else { ", or run the daemon, which queues requests" })]
    NoRoom { wait: Wait, has_daemon: bool },
    #[error("the change was not confirmed within {}, so it is rolled back", humantime::format_duration(*.0))]
    Unconfirmed(Duration),
    #[error(transparent)]
    Infeasible(#[from] Infeasible),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error("that name is taken. Choose another with --name")]
    NameTaken,
    #[error(
        "the kernel takes a {resource} limit from {} to {}. Write `max` for none",
        resource.spell(*least),
        resource.spell(*most)
    )]
    OutOfRange { resource: Resource, least: u64, most: u64 },
    #[error(transparent)]
    Inconsistent(#[from] SizeError),
    #[error(
        "it has no {0} controller. Add that to its parent's cgroup.subtree_control or, on cgroup \
         v1, make the cgroup in that hierarchy"
    )]
    NoController(Resource),
    #[error("this kernel does not account for swap, or its owner cannot limit that on cgroup v1")]
    NoSwapLimit,
    #[error("cgroup v1 limits swap only together with memory. Give it a memory limit too")]
    SwapNeedsMemory,
    #[error("it has no {0} limit to start from. Give an amount")]
    NoLimitToMove(Resource),
    #[error("that would take its {0} below zero, or beyond all bounds. Give an amount")]
    StepTooFar(Resource),
    #[error(
        "{ancestor} above it is limited to {resource}={}, so more would have no effect. Raise that \
         limit first",
        resource.spell(*limit)
    )]
    Ceiling { ancestor: CgroupPath, resource: Resource, limit: u64 },
    #[error(
        "{below} below it is limited to {resource}={}, and cgroup v1 lets no parent have less. \
         Lower that limit first",
        resource.spell(*limit)
    )]
    Floor { below: CgroupPath, resource: Resource, limit: u64 },
    #[error(
        "it uses {} of memory, of which {} is not cache and cannot be reclaimed, so a limit of \
         {limit} could kill it. Ask for more, or free memory first",
        footprint.usage,
        footprint.unreclaimable()
    )]
    InUse { limit: Bytes, footprint: Footprint },
    #[error(
        "it needs {need} of memory, with what is swapped out and the cache that it keeps reading, \
         so a limit of {limit} would starve it. Ask for more"
    )]
    Needed { limit: Bytes, need: Bytes },
    #[error(
        "it still uses {} of memory after reclaim, too much for a limit of {limit}. Try again when \
         it is quieter",
        footprint.usage
    )]
    NotReclaimed { limit: Bytes, footprint: Footprint },
}

impl Refusal {
    /// Whether the request names something that does not exist, and so could not even be tried.
    pub fn is_mistake(&self) -> bool {
        matches!(self, Self::Queue(_) | Self::Catalog(CatalogError::Undeclared { .. }))
    }

    /// The memory reading that it rests on, if it does.
    pub fn footprint(&self) -> Option<Footprint> {
        match self {
            Self::InUse { footprint, .. } | Self::NotReclaimed { footprint, .. } => {
                Some(*footprint)
            }
            _ => None,
        }
    }
}

/// Checks what can be said of a size without looking at any cgroup.
pub fn check_size(size: &Size) -> Result<(), Refusal> {
    for resource in size.types() {
        let (least, most) = match resource {
            // A quota runs from 1 ms to 2^44 µs, and the period is 100 ms.
            Resource::Cpu => (10, 175_000_000_000),
            // A lower limit could round to nothing.
            Resource::Memory => (LARGEST_PAGE, MAX_BYTES),
            Resource::Pids => (1, 1 << 22),
            Resource::Swap => (0, MAX_BYTES),
            // These are counted, and never reach the kernel.
            Resource::Declared(_) => continue,
        };
        let limit = size.limits.get(&resource).and_then(Limit::amount);
        if limit.is_some_and(|limit| !(least..=most).contains(&limit)) {
            return Err(Refusal::OutOfRange { resource, least, most });
        }
    }
    Ok(size.check()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(limits: &str) -> Result<(), Refusal> {
        check_size(&Size::exactly(limits.parse().unwrap()))
    }

    #[test]
    fn a_limit_must_be_one_that_the_kernel_takes() {
        assert_eq!(check("cpu=10m,memory=max,pids=1"), Ok(()));
        assert!(matches!(check("cpu=9m"), Err(Refusal::OutOfRange { .. })));
        assert!(matches!(check("memory=512"), Err(Refusal::OutOfRange { .. })));
        assert_eq!(check("example.com/gpu=0"), Ok(()));
    }
}
