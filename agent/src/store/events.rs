//! What the agent did, declined to do or saw, each with its reason.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use cgwarden_common::model::{CgroupPath, OomKill, Printable};
use clap::ValueEnum;
use jiff::Timestamp;
use rusqlite::types::FromSqlError;
use rusqlite::{Row, named_params, params};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::archive::Unreadable;
use super::{IN_SUBTREES, Json, Store, StoreError, StoredPath};

pub(super) const SCHEMA: &str = "
    CREATE TABLE events (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        at       TEXT NOT NULL,
        boot_id  TEXT NOT NULL,
        kind     TEXT NOT NULL,
        cgroup   TEXT,
        reason   TEXT NOT NULL,
        readings TEXT NOT NULL
    ) STRICT;
    CREATE INDEX events_by_victim ON events (readings ->> 'pid') WHERE kind = 'oom_kill'";

/// How many of the latest events are kept.
const KEPT: i64 = 100_000;

/// How many events are read at once, and about how many bytes of their readings: a kill's are long.
const PAGE: usize = 1000;
const PAGE_BYTES: i64 = 4 << 20;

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
    Refused,
    Failed,
    DryRun,
    Recovered,
    Paused,
    Resumed,
    OomKill,
    Killed,
    Enforcement,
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

/// An [`Event`] as it is read back. Its kind is text, since a newer agent may have stored it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredEvent {
    pub sequence: u64,
    pub at: Timestamp,
    pub boot_id: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<CgroupPath>,
    pub reason: String,
    pub readings: Value,
}

/// Which events to read. An empty list stands for all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EventQuery {
    #[serde(rename = "cgroup")]
    pub cgroups: Vec<CgroupPath>,
    #[serde(rename = "kind")]
    pub kinds: Vec<EventKind>,
    pub after: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EventPage {
    pub events: Vec<StoredEvent>,
    /// The `after` with which to ask for what follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
    /// Whether more may be stored already.
    pub more: bool,
    /// How many events that followed `after` are no longer kept.
    pub expired: u64,
    /// The highest sequence number stored, or 0.
    pub latest: u64,
    /// The rows of this page that are left out of `events`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<Unreadable>,
}

impl Event {
    pub fn of_kill(kill: &OomKill) -> Self {
        let victim = Printable::from(&*kill.command);
        let mut reason = format!("the OOM killer killed {victim} (pid {})", kill.pid);
        if let Some(limit) = kill.limit {
            let cgroup =
                kill.limiting_cgroup.as_ref().map_or("a cgroup".into(), ToString::to_string);
            reason += &format!(", as {cgroup} reached its limit of {limit}");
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
        let cgroup = self.cgroup.as_ref().map(tracing::field::display);
        tracing::info!(kind = self.kind.to_string(), cgroup, "{}", self.reason);
    }
}

impl Store {
    /// Stores an event under the next sequence number, and logs it.
    pub fn record(&self, event: Event) -> Result<(), StoreError> {
        event.log();
        self.record_unlogged(event)
    }

    /// For a writer that tries again, and so logs each event itself.
    pub fn record_unlogged(&self, event: Event) -> Result<(), StoreError> {
        self.record_at(event, Timestamp::now())
    }

    /// The same, for an event that has waited.
    pub fn record_at(&self, event: Event, at: Timestamp) -> Result<(), StoreError> {
        let Event { kind, cgroup, reason, readings } = event;
        let kind = kind.to_string();
        let (at, cgroup) = (at.to_string(), cgroup.map(StoredPath));
        self.execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            params![at, self.boot_id, kind, cgroup, reason, Json(readings)],
        )?;
        self.execute("DELETE FROM events WHERE sequence <= last_insert_rowid() - ?", [KEPT])
    }

    /// Stores the event of an OOM kill, unless another agent that saw it has. Call it within
    /// [`Self::atomically`].
    pub fn record_kill(&self, kill: &OomKill) -> Result<(), StoreError> {
        if self.has_kill(kill)? { Ok(()) } else { self.record(Event::of_kill(kill)) }
    }

    /// Whether some agent has stored the event of this kill.
    pub fn has_kill(&self, kill: &OomKill) -> Result<bool, StoreError> {
        // Each agent converts the kernel's clock by itself, so their times differ a little.
        let twins = self.query(
            "SELECT 1 FROM events WHERE kind = 'oom_kill' AND readings ->> 'pid' = ?
             AND boot_id = ? AND abs(unixepoch(readings ->> 'at') - ?) <= 2",
            params![kill.pid, self.boot_id, kill.at.as_second()],
            |_| Ok(()),
        )?;
        Ok(!twins.is_empty())
    }

    pub fn events(&self, query: &EventQuery) -> Result<EventPage, StoreError> {
        let span = "SELECT (SELECT min(sequence) FROM events), (SELECT max(sequence) FROM events)";
        let span = self.query(span, [], |row| <(Option<i64>, Option<i64>)>::try_from(row))?;
        let [(Some(first), Some(last))] = span[..] else {
            return Ok(EventPage { next: query.after, ..EventPage::default() });
        };
        let sql = format!(
            "SELECT * FROM events JOIN (
                SELECT sequence, sum(bytes) OVER (ORDER BY sequence) AS so_far, bytes FROM (
                    SELECT sequence, octet_length(readings) AS bytes FROM events
                    WHERE sequence > :after AND sequence <= :last AND {IN_SUBTREES}
                        AND (:kinds = '[]' OR kind IN (SELECT value FROM json_each(:kinds)))
                    ORDER BY sequence LIMIT {PAGE}
                )
             ) USING (sequence) WHERE so_far - bytes < {PAGE_BYTES} ORDER BY sequence"
        );
        let values = named_params! {
            ":after": query.after.map_or(first - 1, |after| after.try_into().unwrap_or(i64::MAX)),
            ":last": last,
            ":cgroups": Json(&query.cgroups),
            ":kinds": Json(&query.kinds),
        };
        let mut bytes = 0;
        let rows = self.query(&sql, values, |row| {
            bytes = row.get::<_, i64>("so_far")?;
            Ok((row.get::<_, i64>("sequence")?, StoredEvent::from_row(row)))
        })?;
        let is_full = rows.len() == PAGE || bytes >= PAGE_BYTES;
        let cut_at = rows.last().filter(|_| is_full).map(|(sequence, _)| sequence.cast_unsigned());
        let (events, unreadable) = Unreadable::split("events", rows);
        let before_first = (first - 1).cast_unsigned();
        Ok(EventPage {
            events,
            next: cut_at.or(query.after.max(Some(last.cast_unsigned()))),
            more: cut_at.is_some(),
            expired: before_first.saturating_sub(query.after.unwrap_or(before_first)),
            latest: last.cast_unsigned(),
            unreadable,
        })
    }
}

impl StoredEvent {
    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            sequence: row.get::<_, i64>("sequence")?.cast_unsigned(),
            at: row.get::<_, String>("at")?.parse().map_err(FromSqlError::other)?,
            boot_id: row.get("boot_id")?,
            kind: row.get("kind")?,
            cgroup: row.get::<_, Option<StoredPath>>("cgroup")?.map(|path| path.0),
            reason: row.get("reason")?,
            readings: row.get::<_, Json<_>>("readings")?.0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_events_come_in_shorter_pages_and_none_is_lost() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), "boot").unwrap();
        let (kind, readings) = (EventKind::Killed, json!("x".repeat(PAGE_BYTES as usize / 2)));
        let event = Event { kind, cgroup: None, reason: String::new(), readings };
        (0..3).for_each(|_| store.record_unlogged(event.clone()).unwrap());

        let first = store.events(&EventQuery::default()).unwrap();
        let rest =
            store.events(&EventQuery { after: first.next, ..EventQuery::default() }).unwrap();

        assert_eq!(
            [first, rest].map(|page| (page.events.len(), page.more)),
            [(2, true), (1, false)]
        );
    }
}
