//! The table of events.

use cgwarden_common::model::{CgroupPath, OomKill};
use jiff::Timestamp;
use rusqlite::types::FromSqlError;
use rusqlite::{Row, named_params, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::retention::MAX_EXPIRED;
use super::{IN_SUBTREES, Json, Store, StoreError, StoredPath, Unreadable};
use crate::event::{Event, EventKind};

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

/// How many events are read at once, and about how many bytes of their readings: a kill's are long.
const PAGE: usize = 1000;
const PAGE_BYTES: i64 = 4 << 20;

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
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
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
        let kept = self.retention()?.events;
        self.execute(
            "DELETE FROM events WHERE sequence IN
                (SELECT sequence FROM events WHERE sequence <= last_insert_rowid() - ? ORDER BY sequence LIMIT ?)",
            [kept, MAX_EXPIRED],
        )
    }

    /// Stores the event of an OOM kill, unless another agent that saw it has. Call it within
    /// [`Self::atomically`].
    pub fn record_kill(&self, kill: &OomKill) -> Result<(), StoreError> {
        if self.has_kill(kill)? { Ok(()) } else { self.record(Event::of_kill(kill)) }
    }

    /// The latest that tell of a kill by the daemon, or of one that it could not prevent.
    pub fn events_of_ends(&self) -> Result<Vec<StoredEvent>, StoreError> {
        let sql = "SELECT * FROM events WHERE kind IN ('killed', 'unrescued') ORDER BY sequence DESC LIMIT ?";
        let rows = self.query(sql, [PAGE as i64], |row| Ok(StoredEvent::from_row(row).ok()))?;
        Ok(rows.into_iter().flatten().collect())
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
                        AND ifnull(unixepoch(at, 'subsec') BETWEEN :since AND :until, TRUE)
                    ORDER BY sequence LIMIT {PAGE}
                )
             ) USING (sequence) WHERE so_far - bytes < {PAGE_BYTES} ORDER BY sequence"
        );
        let values = named_params! {
            ":after": query.after.map_or(first - 1, |after| after.try_into().unwrap_or(i64::MAX)),
            ":last": last,
            ":cgroups": Json(&query.cgroups),
            ":kinds": Json(&query.kinds),
            ":since": query.since.unwrap_or(Timestamp::MIN).as_duration().as_secs_f64(),
            ":until": query.until.unwrap_or(Timestamp::MAX).as_duration().as_secs_f64(),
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
    use serde_json::json;

    use super::*;

    #[test]
    fn a_period_selects_events_whatever_the_order_of_their_times() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), "boot").unwrap();
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let event =
            Event { kind: EventKind::Gap, cgroup: None, reason: "".into(), readings: json!({}) };
        for millis in [5_500, 5_000, 9_000, 7_000] {
            store.record_at(event.clone(), at(millis)).unwrap();
        }

        let query = EventQuery { since: Some(at(5_250)), until: Some(at(7_000)), ..<_>::default() };

        let found = store.events(&query).unwrap().events;
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.sequence)), [1, 4]);
    }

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
