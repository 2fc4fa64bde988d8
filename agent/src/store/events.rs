//! What the agent did, declined to do or saw, each with its reason.

use cgwarden_common::model::CgroupPath;
use jiff::Timestamp;
use rusqlite::params;
use serde_json::Value;

use super::{Json, Store, StoreError, StoredPath};

pub(super) const SCHEMA: &str = "
    CREATE TABLE events (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        at       TEXT NOT NULL,
        boot_id  TEXT NOT NULL,
        kind     TEXT NOT NULL,
        cgroup   TEXT,
        reason   TEXT NOT NULL,
        readings TEXT NOT NULL
    ) STRICT";

/// How many of the latest events are kept.
const KEPT: i64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Launched,
    Finished,
    Resized,
    Refused,
    Failed,
    DryRun,
    Recovered,
    Paused,
    Resumed,
    OomKill,
    Degraded,
}

impl EventKind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Launched => "launched",
            Self::Finished => "finished",
            Self::Resized => "resized",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::DryRun => "dry_run",
            Self::Recovered => "recovered",
            Self::Paused => "paused",
            Self::Resumed => "resumed",
            Self::OomKill => "oom_kill",
            Self::Degraded => "degraded",
        }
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

impl Store {
    /// Stores an event under the next sequence number, and logs it.
    pub fn record(&self, event: Event) -> Result<(), StoreError> {
        let Event { kind, cgroup, reason, readings } = event;
        let shown = cgroup.as_ref().map(tracing::field::display);
        tracing::info!(kind = kind.name(), cgroup = shown, "{reason}");
        let (at, cgroup) = (Timestamp::now().to_string(), cgroup.map(StoredPath));
        self.execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            params![at, self.boot_id, kind.name(), cgroup, reason, Json(readings)],
        )?;
        self.execute("DELETE FROM events WHERE sequence <= last_insert_rowid() - ?", [KEPT])
    }
}
