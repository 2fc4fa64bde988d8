//! Steering the kernel's choice of a victim when the whole node runs out, through `oom_score_adj`.

use std::sync::mpsc;
use std::{fs, io, thread};

use rustix::process::Pid;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::enforcement::pids;
use crate::control::CgroupKey;
use crate::kernel::cgroupfs::Hierarchies;

/// Ahead of all that has no score of its own, and behind what has offered itself with 1000. It is an
/// odd one, so that it can be told from another's after a restart.
const FIRST_VICTIM: i16 = 993;

const ADJUSTMENT: &str = "oom_score_adj";

/// Starts the thread that sets and clears the score, in the order in which it is told to.
pub fn spawn(all: Hierarchies) -> io::Result<mpsc::Sender<(CgroupKey, bool)>> {
    let (sender, requests) = mpsc::channel::<(CgroupKey, bool)>();
    thread::Builder::new().name("oom-score".into()).spawn(move || {
        // With this capability, the score that is written becomes one that the process cannot lower.
        let dropped = capabilities(None).and_then(|mut sets| {
            sets.effective.remove(CapabilitySet::SYS_RESOURCE);
            set_capabilities(None, sets)
        });
        for (cgroup, is_first) in requests.iter().filter(|_| dropped.is_ok()) {
            set(&all, &cgroup, is_first);
        }
    })?;
    Ok(sender)
}

/// A process may end at any time, and its children inherit the score.
fn set(all: &Hierarchies, cgroup: &CgroupKey, is_first: bool) {
    let scores =
        Vec::from_iter(pids(all, cgroup).filter_map(|pid| Some((read(pid, ADJUSTMENT)?, pid))));
    // A workload that has chosen who goes first within it keeps its order.
    if is_first && scores.iter().any(|(score, _)| *score > 0 && *score != FIRST_VICTIM) {
        return;
    }
    let (from, to) = if is_first { (0, FIRST_VICTIM) } else { (FIRST_VICTIM, 0) };
    for (_, pid) in scores.iter().filter(|(score, _)| *score == from) {
        _ = fs::write(path(*pid, ADJUSTMENT), to.to_string());
    }
}

/// How the kernel ranks a process, if it has been made a first victim.
pub fn first_victim_score(pid: Pid) -> Option<i16> {
    read(pid, ADJUSTMENT).filter(|it| *it == FIRST_VICTIM).and_then(|_| read(pid, "oom_score"))
}

fn read(pid: Pid, file: &str) -> Option<i16> {
    fs::read_to_string(path(pid, file)).ok()?.trim().parse().ok()
}

fn path(pid: Pid, file: &str) -> String {
    format!("/proc/{}/{file}", pid.as_raw_nonzero())
}
