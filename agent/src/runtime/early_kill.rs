//! Finding the borrowers' process that the kernel ranks first, and killing it.

use std::os::fd::OwnedFd;
use std::sync::{Mutex, PoisonError};

use cgwarden_common::model::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open, pidfd_send_signal};

use super::enforcement::pids;
use super::oom_score::first_victim_score;
use super::room::footprint;
use crate::control::{Borrower, EarlyKill};
use crate::kernel::cgroupfs::{Controller, Hierarchies};
use crate::kernel::meminfo::{self, Meminfo};
use crate::kernel::processes::Process;

/// What can be taken before the node runs out. With swap that cannot be told, and a borrower might
/// have lived within its own limit.
pub fn left() -> Option<Bytes> {
    Meminfo::read().filter(|it| !it.has_swap).map(|it| it.available)
}

#[derive(Default)]
pub struct EarlyKiller {
    /// Until this process has ended, its memory is still to come.
    last_victim: Mutex<Option<OwnedFd>>,
}

impl EarlyKiller {
    pub fn kill(
        &self,
        all: &Hierarchies,
        borrowers: &[Borrower],
        floor: Bytes,
    ) -> Option<EarlyKill> {
        let mut last_victim = self.last_victim.lock().unwrap_or_else(PoisonError::into_inner);
        last_victim.take_if(|it| has_ended(it));
        if last_victim.is_some() {
            return None;
        }
        let mut candidates = Vec::from_iter(borrowers.iter().filter_map(|borrower| {
            let others = pids(all, &borrower.key).filter(|pid| *pid != getpid());
            let scores = others.filter_map(|pid| Some((first_victim_score(pid)?, pid, borrower)));
            scores.max_by_key(|(score, ..)| *score)
        }));
        candidates.sort_by_key(|(score, ..)| *score);
        let (pidfd, process, borrower, usage) =
            candidates.into_iter().rev().find_map(|(_, pid, borrower)| {
                let (pidfd, process) = open(all, borrower, pid)?;
                // It may have freed its loan since the last pass.
                let usage = footprint(all, &borrower.key.path)?.unreclaimable();
                (usage > borrower.own).then_some((pidfd, process, borrower, usage))
            })?;

        // Meanwhile the kernel may have killed, or the shortage have passed.
        let parked = meminfo::parked();
        let left = left().filter(|left| is_short(*left, parked, floor))?;
        pidfd_send_signal(&pidfd, Signal::KILL).ok()?;
        *last_victim = Some(pidfd);
        let (cgroup, own) = (borrower.key.path.clone(), borrower.own);
        Some(EarlyKill { cgroup, pid: process.id.pid, command: process.name, own, usage, left })
    }
}

/// Parked pages spare a second victim while the first one's come back. But with nothing to reclaim
/// the kernel runs out beside them, so they stand in for only half the floor.
fn is_short(left: Bytes, parked: Bytes, floor: Bytes) -> bool {
    left + parked.min(Bytes(floor.0 / 2)) < floor
}

/// A process that is still the borrower's, and may die alone. Only the kernel ends a group as it asks.
fn open(all: &Hierarchies, borrower: &Borrower, pid: Pid) -> Option<(OwnedFd, Process)> {
    let (pidfd, memory) =
        (pidfd_open(pid, PidfdFlags::empty()).ok()?, all.with(Controller::Memory)?);
    let process = Process::read(pid.as_raw_pid())?;
    let cgroup = process.cgroup(memory).filter(|it| it.is_within(&borrower.key.path))?;
    let is_group = |it| memory.dir(&it).parse::<u8>("memory.oom.group").is_ok_and(|it| it == 1);
    (!cgroup.ancestors().any(is_group)).then_some((pidfd, process))
}

fn has_ended(pidfd: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parked_pages_put_a_kill_off_only_down_to_half_the_floor() {
        let is_short = |(left, parked)| is_short(Bytes(left), Bytes(parked), Bytes(100));

        assert_eq!([(99, 0), (60, 39), (49, 1_000)].map(is_short), [true; 3]);
        assert_eq!([(100, 0), (60, 40), (50, 1_000)].map(is_short), [false; 3]);
    }
}
