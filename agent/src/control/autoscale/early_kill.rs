//! Killing a borrower when the node is about to run out.
//!
//! The kernel would take it too, but only after everyone's cache. And since Linux 6.1 it can pick a
//! second victim before the first one's pages are free, which may be a bystander.

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Printable};
use serde::Serialize;
use serde_json::json;

use crate::control::{CgroupKey, Controller, Effect, Role, Timer};
use crate::event::EventKind;
use crate::policy::MIB;

/// However large the reserve, a node with this much left may yet get by.
const HIGHEST_FLOOR: Bytes = Bytes(128 * MIB);

/// The node is read again before growth of 4 GB a second could reach the floor.
const BYTES_PER_NANOSECOND: u64 = 4;
const SHORTEST_INTERVAL: Nanos = Nanos(10_000_000);
const LONGEST_INTERVAL: Nanos = Nanos(1_000_000_000);

/// From one attempt to kill to the next. In a dry run the shortage lasts, and is told seldom.
const KILL_INTERVAL: Nanos = Nanos(100_000_000);
const DRY_RUN_INTERVAL: Nanos = Nanos(60_000_000_000);

/// A container that lives on a loan.
#[derive(Debug)]
pub struct Borrower {
    pub key: CgroupKey,
    /// Its limit without the loan.
    pub own: Bytes,
}

/// A process that has been killed, with the readings of its event.
#[derive(Debug, Serialize)]
pub struct EarlyKill {
    #[serde(skip)]
    pub cgroup: CgroupPath,
    pub pid: i32,
    pub command: String,
    #[serde(rename = "limit_bytes")]
    pub own: Bytes,
    #[serde(rename = "usage_bytes")]
    pub usage: Bytes,
    #[serde(rename = "available_bytes")]
    pub left: Bytes,
}

impl Controller {
    fn borrowers(&self) -> impl Iterator<Item = Borrower> {
        self.autoscaler.scaled.iter().filter_map(|(cgroup, scaled)| {
            let memory = scaled.memory.as_ref().filter(|it| it.is_first_victim == Some(true))?;
            let own = memory.limit.saturating_sub(self.lent(cgroup));
            Some(Borrower { key: scaled.key.clone(), own })
        })
    }

    /// Only a daemon does. Each `run` on its own would kill for the same shortage.
    pub(super) fn watch_node(&mut self, after: Nanos) {
        if self.host.role != Role::Command {
            self.timers.set(Timer::Node, self.now + after.max(SHORTEST_INTERVAL));
        }
    }

    pub(in crate::control) fn read_node(&mut self) {
        if !self.autoscaler.is_killing && self.borrowers().next().is_some() {
            self.effects.push(Effect::ReadNode);
        }
    }

    pub(in crate::control) fn check_node(&mut self, left: Option<Bytes>) {
        let floor = Bytes(self.reserve().0 / 4).min(HIGHEST_FLOOR);
        match left {
            None => self.watch_node(LONGEST_INTERVAL),
            Some(left) if left >= floor => {
                let soonest = Nanos((left.0 - floor.0) / BYTES_PER_NANOSECOND);
                self.watch_node(soonest.min(LONGEST_INTERVAL));
            }
            Some(left) if self.host.role == Role::DryRunDaemon => self.pretend_to_kill(left),
            Some(_) => {
                self.autoscaler.is_killing = true;
                let borrowers = self.borrowers().collect();
                self.effects.push(Effect::KillBorrower { borrowers, floor });
            }
        }
    }

    /// No process has been marked, so the largest loan stands in for the highest score.
    fn pretend_to_kill(&mut self, left: Bytes) {
        if let Some(cgroup) = self.borrowers().map(|it| it.key.path).max_by_key(|it| self.lent(it))
        {
            let reason =
                format!("would kill a process in {cgroup}, as the node has only {left} left");
            self.report(EventKind::DryRun, &cgroup, reason, json!({ "available_bytes": left }));
        }
        self.watch_node(DRY_RUN_INTERVAL);
    }

    pub(in crate::control) fn borrower_killed(&mut self, kill: Option<EarlyKill>) {
        self.autoscaler.is_killing = false;
        self.watch_node(KILL_INTERVAL);
        if let Some(kill @ EarlyKill { cgroup, pid, command, own, usage, left }) = &kill {
            let reason = format!(
                "killed {} (pid {pid}) in {cgroup}, as the node had only {left} left, and the \
                 container held {usage} with a first limit of {own}",
                Printable::from(&**command)
            );
            self.report(EventKind::Killed, cgroup, reason, json!(kill));
        }
    }
}
