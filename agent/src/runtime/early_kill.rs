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
        let left = Some(meminfo::parked() + left()?).filter(|left| *left < floor)?;
        pidfd_send_signal(&pidfd, Signal::KILL).ok()?;
        *last_victim = Some(pidfd);
        let (cgroup, own) = (borrower.key.path.clone(), borrower.own);
        Some(EarlyKill { cgroup, pid: process.id.pid, command: process.name, own, usage, left })
    }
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
