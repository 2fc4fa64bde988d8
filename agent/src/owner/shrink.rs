//! Making room under a lower memory limit, so that setting it kills nothing.

use std::time::{Duration, Instant};

use cgwarden_common::model::{Bytes, Limit};

use super::Failure;
use crate::kernel::cgroupfs::{Control, FileError, Step, Version};
use crate::kernel::meminfo::Meminfo;
use crate::policy::Refusal;
use crate::policy::shrink::{self, Footprint};

/// How long reclaim may go on before a shrink is refused.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(5);
/// The most that one write asks for, so that the deadline is looked at in between.
const RECLAIM_BATCH: Bytes = Bytes(256 << 20);

/// A lowering of a memory limit, for which reclaim can make room.
#[derive(Debug)]
pub struct Shrink {
    memory: Control,
    limit: Bytes,
    /// The memory in use when it was planned.
    pub planned_at: Footprint,
    /// The throttle that reclaim may set for a moment.
    pub throttle: Option<Step>,
}

impl Shrink {
    /// The shrink to `new`, if that is one. It is refused if what is not cache does not fit.
    pub fn plan(memory: Control, new: Limit<u64>) -> Result<Option<Self>, Failure> {
        let old = memory.limit()?;
        let lower = Some(memory.rounded(new)).filter(|new| *new < old);
        let Some(limit) = lower.and_then(Limit::amount).map(Bytes) else { return Ok(None) };
        let planned_at = footprint(&memory)?;
        shrink::check(planned_at, limit)?;
        let throttle = memory.throttle_step(shrink::goal(limit))?;
        Ok(Some(Self { memory, limit, planned_at, throttle }))
    }

    /// What to hold in place meanwhile, if reclaim is likely and could swap.
    pub fn no_swap_step(&self) -> Result<Option<Step>, FileError> {
        let reclaims = self.planned_at.usage > shrink::goal(self.limit);
        match reclaims && Meminfo::read().is_some_and(|it| it.has_swap) {
            true => self.memory.no_swap_step(),
            false => Ok(None),
        }
    }

    /// Whether the kernel reclaims only as the limit is written.
    pub fn reclaims_in_write(&self) -> bool {
        self.memory.version == Version::V1
    }

    /// Reclaims until a fresh reading fits under the new limit, with room to spare.
    pub fn make_room(&self, deadline: Instant) -> Result<(), Failure> {
        let deadline = deadline.min(Instant::now() + RECLAIM_TIMEOUT);
        loop {
            let footprint = footprint(&self.memory)?;
            let Some(excess) = shrink::excess(footprint, self.memory.page_cache()?, self.limit)?
            else {
                return Ok(());
            };
            if Instant::now() > deadline {
                return Err(self.fell_short());
            }
            match (&self.throttle, self.memory.version) {
                // v1 reclaims within the write of the limit, and fails it rather than kill.
                (_, Version::V1) => return Ok(()),
                (Some(throttle), _) => throttle.pulse()?,
                (None, _) => self.memory.reclaim(excess.min(RECLAIM_BATCH))?,
            }
            if self.memory.memory_usage()? >= footprint.usage {
                // Dirty pages need time to be written back.
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }

    /// The refusal for when reclaim has not made enough room.
    pub fn fell_short(&self) -> Failure {
        match footprint(&self.memory) {
            Ok(footprint) => Refusal::NotReclaimed { limit: self.limit, footprint }.into(),
            Err(gone) => gone.into(),
        }
    }
}

fn footprint(memory: &Control) -> Result<Footprint, Refusal> {
    memory.memory_state().map(Footprint::from).ok_or(Refusal::Gone)
}
