//! Sending a signal to every process of a cgroup.

use rustix::process::{self, getpid, kill_process};
use serde_json::{Value, json};

use crate::calculator::procfs::dump;
use crate::control::{CgroupKey, Signal, Signalled};
use crate::kernel::cgroupfs::{FileError, Hierarchies, LifecycleError};

/// How many of a victim's processes its event lists, and how many bytes of each command line.
const LISTED_PROCESSES: usize = 200;
const LISTED_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum KillError {
    #[error("the daemon runs inside it")]
    HoldsDaemon,
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Lifecycle(#[from] LifecycleError),
}

pub fn signal(
    all: &Hierarchies,
    victim: &CgroupKey,
    signal: Signal,
) -> Result<Signalled, KillError> {
    let is_listed = matches!(signal, Signal::List | Signal::Terminate);
    let processes = if is_listed { list(all, victim) } else { Value::Null };
    let members = all.members(&victim.path)?;
    if !all.holds(&victim.path, victim.id) {
        return Ok(Signalled::default());
    }
    match signal {
        Signal::Probe | Signal::List => {}
        // In a cgroup namespace, the daemon's own path does not tell this.
        _ if members.contains(&getpid()) => return Err(KillError::HoldsDaemon),
        Signal::Terminate => {
            for pid in &members {
                // It may just have ended.
                _ = kill_process(*pid, process::Signal::TERM);
            }
        }
        Signal::Kill if members.is_empty() => {}
        Signal::Kill => {
            tracing::info!(
                cgroup = victim.path.to_string(),
                "its grace is over, so it gets SIGKILL"
            );
            all.kill(&victim.path)?;
        }
    }
    Ok(Signalled { count: members.len(), processes })
}

fn list(all: &Hierarchies, victim: &CgroupKey) -> Value {
    let mut processes = super::processes(all, victim);
    processes.sort_by_key(|process| std::cmp::Reverse(process.rss));
    let mut tree = dump(processes.iter().take(LISTED_PROCESSES));
    for line in tree.iter_mut().map(|row| &mut row.command_line) {
        line.truncate(line.floor_char_boundary(LISTED_BYTES));
    }
    json!(tree)
}
