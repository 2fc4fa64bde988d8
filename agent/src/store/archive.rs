//! Reading records, events and the recording, while creating and changing nothing.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use super::{
    BUSY_TIMEOUT, DATABASE, EventPage, EventQuery, History, HistoryQuery, Recording, Store,
    StoreError, recording,
};
use crate::recording::Unstored;

/// The past, as a state folder holds it. One that does not exist holds nothing.
#[derive(Clone, Debug)]
pub struct Archive(pub PathBuf);

struct Opened {
    store: Store,
    version: u32,
    _lock: Option<File>,
}

impl Archive {
    pub fn history(&self, query: &HistoryQuery) -> Result<History, StoreError> {
        Ok(self.read(|store| store.history(query))?.unwrap_or_default())
    }

    pub fn history_rows(&self, query: &HistoryQuery) -> Result<Vec<i64>, StoreError> {
        Ok(self.read(|store| store.history_rows(query))?.unwrap_or_default())
    }

    pub fn events(&self, query: &EventQuery) -> Result<EventPage, StoreError> {
        let page = self.read(|store| store.events(query))?;
        Ok(page.unwrap_or(EventPage { next: query.after, ..EventPage::default() }))
    }

    /// Gives `read` the recording as it is at one moment, with what a daemon has yet to store.
    pub fn recording<T>(
        &self,
        unstored: Unstored,
        read: impl FnOnce(&Recording) -> T,
    ) -> Result<T, StoreError> {
        let opened = self.open()?.filter(|it| it.version > 0);
        let store = opened.as_ref().map(|it| &it.store);
        store.map_or(Ok(()), |it| it.execute("BEGIN", []))?;
        let has_tables = opened.as_ref().is_some_and(|it| it.version >= recording::SINCE_VERSION);
        Ok(read(&Recording::new(store, has_tables, unstored)?))
    }

    fn read<T>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        self.open()?.filter(|it| it.version > 0).map(|it| read(&it.store)).transpose()
    }

    fn open(&self) -> Result<Option<Opened>, StoreError> {
        let (dir, path) = (self.0.clone(), self.0.join(DATABASE));
        let (at_rest, _lock) = match path.metadata().and_then(|_| self.hold_if_at_rest()) {
            Ok(state) => state,
            Err(cause) => {
                return match cause.kind() {
                    ErrorKind::NotFound => Ok(None),
                    ErrorKind::PermissionDenied => Err(StoreError::Denied(dir)),
                    _ => Err(StoreError::Folder { dir, cause }),
                };
            }
        };
        let (store, version) = Store::of(connect(&path, at_rest), path, "")?;
        Ok(Some(Opened { store, version, _lock }))
    }

    /// Whether no writer has the database open, and if so the lock that keeps them out.
    fn hold_if_at_rest(&self) -> io::Result<(bool, Option<File>)> {
        let has_log = || self.0.join(format!("{DATABASE}-wal")).exists();
        if has_log() {
            return Ok((false, None));
        }
        // A copy of the database may have no lock beside it.
        let lock = File::open(self.0.join(super::lock::OPENING)).ok();
        if let Some(lock) = &lock {
            lock.lock_shared()?;
        }
        Ok(if has_log() { (false, None) } else { (true, lock) })
    }
}

/// Returns the connection and the schema's version. Even a reader makes SQLite create its log and
/// that log's index, unless it is promised that the database is at rest.
fn connect(path: &Path, at_rest: bool) -> rusqlite::Result<(Connection, u32)> {
    let escaped: String = path.as_os_str().as_bytes().iter().map(|b| format!("%{b:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let db = Connection::open_with_flags(format!("file:{escaped}?immutable={at_rest}"), flags)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    let version = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok((db, version))
}

#[cfg(test)]
mod tests {
    use cgwarden_common::model::Record;
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::event::{Event, EventKind};

    fn open(dir: &Path) -> Store {
        Store::open(dir, "boot").unwrap()
    }

    /// The record of a cgroup that ended `id` seconds into the epoch.
    fn record(id: i64, cpu: u64, incomplete: bool) -> Record {
        let record = json!({
            "cgroup": "/it's", "cgroup_id": id, "boot_id": "boot", "incomplete": incomplete,
            "ended_at": Timestamp::from_second(id).unwrap(),
            "cpu_usage_ns": cpu, "cpu_source": "ebpf", "oom_victims": [],
        });
        serde_json::from_value(record).unwrap()
    }

    fn all(dir: &Path) -> Vec<Record> {
        Archive(dir.into()).history(&HistoryQuery::default()).unwrap().records
    }

    #[test]
    fn the_first_complete_record_stands() {
        let dir = tempfile::Builder::new().prefix("odd?#%41 ").tempdir().unwrap();
        for (cpu, incomplete) in [(1, true), (2, false), (3, false), (4, true)] {
            open(dir.path()).keep(record(1, cpu, incomplete)).unwrap();
        }
        assert_eq!(all(dir.path()), [record(1, 2, false)]);
        assert_eq!(dir.path().read_dir().unwrap().count(), 2, "reading made a file");
    }

    #[test]
    fn only_the_latest_records_are_kept_however_old() {
        let dir = tempfile::tempdir().unwrap();
        let store = open(dir.path());
        (1..=3).for_each(|id| store.keep(record(id, 0, false)).unwrap());
        store.execute("UPDATE records SET id = 100001 WHERE id = 3", []).unwrap();
        store.expire().unwrap();
        assert_eq!(all(dir.path()), [3, 2].map(|id| record(id, 0, false)));
    }

    #[test]
    fn every_connection_keeps_as_much_as_the_daemon_has_noted() {
        let dir = tempfile::tempdir().unwrap();
        open(dir.path()).set_retention(crate::store::Retention { records: 2, events: 3 }).unwrap();
        let (store, readings) = (open(dir.path()), json!({}));
        let event = Event { kind: EventKind::Gap, cgroup: None, reason: "why".into(), readings };
        for id in 1..=5 {
            store.keep(record(id, 0, false)).and_then(|()| store.record(event.clone())).unwrap();
        }
        store.expire().unwrap();

        let events = store.events(&EventQuery::default()).unwrap().events;
        assert_eq!((all(dir.path()).len(), events.len()), (2, 3));
    }

    #[test]
    fn pages_of_events_join_up_and_own_to_what_has_expired() {
        let dir = tempfile::tempdir().unwrap();
        let store = open(dir.path());
        let event =
            Event { kind: EventKind::Gap, cgroup: None, reason: "why".into(), readings: json!({}) };
        store.atomically(|| (0..1500).try_for_each(|_| store.record(event.clone()))).unwrap();
        store.execute("DELETE FROM events WHERE sequence <= 10", []).unwrap();

        let read =
            |after| Archive(dir.path().into()).events(&EventQuery { after, ..<_>::default() });
        let first = read(Some(4)).unwrap();
        let second = read(first.next).unwrap();
        assert_eq!((first.expired, first.more, second.expired, second.more), (6, true, 0, false));
        assert!(first.events.iter().chain(&second.events).map(|e| e.sequence).eq(11..=1500));
    }
}
