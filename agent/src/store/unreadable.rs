//! A row that cannot be read stays in the database. It is skipped and named, and hides no other.

use std::fmt;

use cgwarden_common::model::Printable;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unreadable {
    pub table: String,
    /// Its `rowid`, which for an event is the sequence number.
    pub row: i64,
    pub reason: String,
}

impl Unreadable {
    pub(super) fn new(table: &str, row: i64, error: &rusqlite::Error) -> Self {
        let reason = match error {
            rusqlite::Error::FromSqlConversionFailure(.., cause) => cause.to_string(),
            other => other.to_string(),
        };
        Self { table: table.to_owned(), row, reason }
    }

    /// Splits `rows`, each with its id, into those that could be read and those that could not.
    pub(super) fn split<T>(
        table: &str,
        rows: impl IntoIterator<Item = (i64, rusqlite::Result<T>)>,
    ) -> (Vec<T>, Vec<Self>) {
        let (mut good, mut bad) = (Vec::new(), Vec::new());
        for (row, read) in rows {
            match read {
                Ok(value) => good.push(value),
                Err(error) => bad.push(Self::new(table, row, &error)),
            }
        }
        (good, bad)
    }
}

/// Logs a row that could not be read.
pub(super) fn or_warn<T>(table: &str, row: i64, read: rusqlite::Result<T>) -> Option<T> {
    read.inspect_err(|error| tracing::warn!("{}", Unreadable::new(table, row, error))).ok()
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, reason) = (Printable::from(&*self.table), Printable::from(&*self.reason));
        write!(f, "row {} of `{table}` cannot be read, and is skipped: {reason}", self.row)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use cgwarden_common::model::Record;
    use jiff::Timestamp;
    use serde_json::json;

    use crate::event::{Event, EventKind};
    use crate::store::{Archive, DATABASE, EventQuery, HistoryQuery, Store};

    fn record(id: i64) -> Record {
        let record = json!({
            "cgroup": "/a", "cgroup_id": id, "boot_id": "boot", "incomplete": false,
            "ended_at": Timestamp::from_second(id).unwrap(), "oom_victims": [],
            "name": "web", "role": "pod", "pod_uid": "uid", "pod_qos": "Burstable", "pod_static": false,
        });
        serde_json::from_value(record).unwrap()
    }

    /// A store with the records 1 to 4, of which the second and third lack a field.
    fn with_bad_records(dir: &Path) -> Store {
        let store = Store::open(dir, "boot").unwrap();
        (1..=4).for_each(|id| store.keep(record(id)).unwrap());
        let spoil =
            "UPDATE records SET record = json_remove(record, '$.ended_at') WHERE id IN (2, 3)";
        store.execute(spoil, []).unwrap();
        store
    }

    #[test]
    fn each_bad_record_is_named_on_one_page_and_the_pages_join_up() {
        let dir = tempfile::tempdir().unwrap();
        let store = with_bad_records(dir.path());
        let page = |after| {
            store.history(&HistoryQuery { after, limit: Some(2), ..<_>::default() }).unwrap()
        };

        let first = page(None);
        let second = page(first.next);

        assert!(second.next.is_none());
        for (page, good, bad) in [(first, 4, 3), (second, 1, 2)] {
            assert_eq!(page.records, [record(good)]);
            assert_eq!(Vec::from_iter(page.unreadable.iter().map(|it| it.row)), [bad]);
            assert!(page.unreadable[0].reason.contains("ended_at"), "{page:?}");
        }
    }

    #[test]
    fn a_bad_record_keeps_no_other_from_being_named() {
        let dir = tempfile::tempdir().unwrap();
        let offered = std::cell::Cell::new(0);
        let count = |_: &_| {
            offered.set(offered.get() + 1);
            None
        };
        with_bad_records(dir.path()).name_records("uid", count).unwrap();
        assert_eq!(offered.get(), 2);
    }

    #[test]
    fn a_record_that_is_no_json_fails_no_search() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), "boot").unwrap();
        [1, 777].into_iter().for_each(|id| store.keep(record(id)).unwrap());
        drop(store);
        // SQL cannot store such a row, but a disk can make one.
        let path = dir.path().join(DATABASE);
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(5).position(|it| it == b"\":777").unwrap();
        bytes[at + 1] = b'!';
        fs::write(path, bytes).unwrap();

        let query = HistoryQuery { name: Some("web".into()), ..<_>::default() };
        let found = Archive(dir.path().into()).history(&query).unwrap();

        assert_eq!((found.records, found.unreadable.len()), (vec![record(1)], 1));
    }

    #[test]
    fn a_page_that_ends_in_a_bad_event_is_followed_by_the_rest() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), "boot").unwrap();
        let event =
            Event { kind: EventKind::Gap, cgroup: None, reason: "why".into(), readings: json!({}) };
        store.atomically(|| (0..1002).try_for_each(|_| store.record(event.clone()))).unwrap();
        store.execute("UPDATE events SET at = 'soon' WHERE sequence = 1", []).unwrap();
        store.execute("UPDATE events SET readings = '{' WHERE sequence = 1000", []).unwrap();

        let first = store.events(&EventQuery::default()).unwrap();
        let rest = store.events(&EventQuery { after: first.next, ..<_>::default() }).unwrap();

        assert_eq!(Vec::from_iter(first.unreadable.iter().map(|it| it.row)), [1, 1000]);
        assert!(first.more && rest.unreadable.is_empty());
        let read = first.events.iter().chain(&rest.events).map(|event| event.sequence);
        assert!(read.eq((2..1000).chain([1001, 1002])));
    }

    #[test]
    fn a_bad_checkpoint_keeps_nothing_from_being_recorded() {
        for bad in ["{", "{}", r#"{"started_at":7}"#] {
            let dir = tempfile::tempdir().unwrap();
            let store = Store::open(dir.path(), "boot").unwrap();
            (1..=2).for_each(|id| store.checkpoint(&record(id).last).unwrap());
            store.execute("UPDATE checkpoints SET sample = ? WHERE cgroup_id = 1", [bad]).unwrap();
            store.execute("INSERT INTO heartbeat VALUES (1, ?)", [bad]).unwrap();

            let read = store.checkpoints().unwrap();
            assert_eq!(Vec::from_iter(read.iter().map(|it| it.sample.cgroup_id)), [2]);
            assert_eq!(store.heartbeat().unwrap(), None);
            [2, 1].into_iter().for_each(|id| store.keep(record(id)).unwrap());
            assert_eq!(store.history(&HistoryQuery::default()).unwrap().records.len(), 2);
        }
    }
}
