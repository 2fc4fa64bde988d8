//! What the agent did, declined to do or saw, each with its reason.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use cgwarden_common::model::{CgroupPath, Grower, OomKill, Printable};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum EventKind {
    Launched,
    Finished,
    Resized,
    Queued,
    Cancelled,
    Adopted,
    Released,
    Drift,
    Unrescued,
    Swapping,
    Refused,
    Failed,
    DryRun,
    Recovered,
    Paused,
    Resumed,
    OomKill,
    Killed,
    Enforcement,
    Pressure,
    Degraded,
    Gap,
}

/// How many events of each kind this process has logged, with room for more kinds.
static LOGGED: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

impl EventKind {
    /// Every kind, with how often it has happened in this process.
    pub fn tally() -> impl Iterator<Item = (Self, u64)> {
        let count = |kind| LOGGED[kind as usize].load(Ordering::Relaxed);
        Self::value_variants().iter().map(move |&kind| (kind, count(kind)))
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: EventKind,
    /// The cgroup concerned, unless it is the whole node.
    pub cgroup: Option<CgroupPath>,
    /// What and why, for people.
    pub reason: String,
    /// The numbers behind it.
    pub readings: Value,
}

impl Event {
    /// One that concerns the whole node.
    pub fn degraded(reason: String, readings: Value) -> Self {
        Self { kind: EventKind::Degraded, cgroup: None, reason, readings }
    }

    pub fn of_kill(kill: &OomKill) -> Self {
        let victim = Printable::from(&*kill.command);
        let mut reason = format!("the OOM killer killed {victim} (pid {})", kill.pid);
        if let Some(limit) = kill.limit {
            let cgroup =
                kill.limiting_cgroup.as_ref().map_or("a cgroup".into(), ToString::to_string);
            reason += &format!(", as {cgroup} reached its limit of {limit}");
        } else {
            reason += ", as the node ran out of memory";
        }
        let first = kill.growth.as_ref().and_then(|it| it.cgroups.first());
        let verb = if kill.growth.iter().any(|it| it.since.is_some()) {
            "had grown most, by"
        } else {
            "held most,"
        };
        if let Some(Grower { name, grown, .. }) = first.filter(|it| it.cgroup != kill.cgroup) {
            reason += &format!(". {} {verb} {grown}", Printable::from(&**name));
        }
        let cgroup = Some(kill.cgroup.clone());
        Self { kind: EventKind::OomKill, cgroup, reason, readings: json!(kill) }
    }

    /// Logs and counts it, which is done once for each event.
    pub fn log(&self) {
        self.count();
        self.print();
    }

    pub fn count(&self) {
        LOGGED[self.kind as usize].fetch_add(1, Ordering::Relaxed);
    }

    /// This blocks while nobody reads the log.
    pub fn print(&self) {
        let cgroup = self.cgroup.as_ref().map(ToString::to_string);
        let (kind, reason) = (self.kind.to_string(), &self.reason);
        match self.kind {
            EventKind::OomKill | EventKind::Killed | EventKind::Unrescued | EventKind::Failed => {
                tracing::warn!(kind, cgroup, "{reason}");
            }
            _ => tracing::info!(kind, cgroup, "{reason}"),
        }
    }
}
