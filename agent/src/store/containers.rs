//! The managed containers, and the journal of the changes to them that have begun and not ended.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Printable};
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::rows::{ContainerRow, JournalRow};
use super::{Json, Store, StoreError, StoredPath};
use crate::control::Row;

pub(super) const SCHEMA: &str = "
    CREATE TABLE containers (
        cgroup    TEXT PRIMARY KEY,
        boot_id   TEXT NOT NULL,
        container TEXT NOT NULL
    ) STRICT";

pub(super) const JOURNAL_SCHEMA: &str = "
    CREATE TABLE journal (
        cgroup  TEXT PRIMARY KEY,
        boot_id TEXT NOT NULL,
        intent  TEXT NOT NULL
    ) STRICT";

/// What the store says of the containers of this boot.
#[derive(Debug, Default)]
pub struct Containers {
    pub rows: BTreeMap<CgroupPath, Row>,
    /// What is wrong with each row that cannot be read. It stays until its cgroup is sized again.
    pub set_aside: Vec<String>,
}

impl Store {
    pub fn containers(&self) -> Result<Containers, StoreError> {
        let mut found = Containers::default();
        for (cgroup, row) in self.read::<ContainerRow>("containers", &mut found.set_aside)? {
            found.rows.entry(cgroup).or_default().container = Some(row.into());
        }
        for (cgroup, row) in self.read::<JournalRow>("journal", &mut found.set_aside)? {
            found.rows.entry(cgroup).or_default().journal = Some(row.into());
        }
        Ok(found)
    }

    fn read<T: DeserializeOwned>(
        &self,
        table: &str,
        set_aside: &mut Vec<String>,
    ) -> Result<Vec<(CgroupPath, T)>, StoreError> {
        let rows =
            self.query(
                &format!("SELECT * FROM {table} WHERE boot_id = ?"),
                [&self.boot_id],
                |row| {
                    let (name, json) = (row.get_ref(0)?.as_bytes()?, row.get_ref(2)?.as_bytes()?);
                    let cgroup = row.get::<_, StoredPath>(0).map_err(|error| error.to_string());
                    let value = serde_json::from_slice(json).map_err(|error| error.to_string());
                    let read = cgroup.and_then(|cgroup| Ok((cgroup.0, value?)));
                    Ok(read.map_err(|flaw| {
                let (name, flaw) = (Printable(name), Printable::from(&*flaw));
                format!("the row of {name} in `{table}` cannot be read, and is set aside: {flaw}")
            }))
                },
            )?;
        Ok(rows
            .into_iter()
            .filter_map(|row| row.map_err(|flaw| set_aside.push(flaw)).ok())
            .collect())
    }

    /// Makes the store say exactly this of a cgroup.
    pub fn save(&self, cgroup: &CgroupPath, row: Row) -> Result<(), StoreError> {
        self.replace("containers", cgroup, row.container.map(ContainerRow::from))?;
        self.replace("journal", cgroup, row.journal.map(JournalRow::from))
    }

    fn replace(
        &self,
        table: &str,
        cgroup: &CgroupPath,
        row: Option<impl Serialize>,
    ) -> Result<(), StoreError> {
        let cgroup = StoredPath(cgroup.clone());
        match row {
            Some(row) => self.execute(
                &format!("INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)"),
                params![cgroup, self.boot_id, Json(row)],
            ),
            None => self.execute(&format!("DELETE FROM {table} WHERE cgroup = ?"), [cgroup]),
        }
    }

    /// The containers and the journal of other boots mean nothing now.
    pub fn forget_other_boots(&self) -> Result<(), StoreError> {
        self.execute("DELETE FROM containers WHERE boot_id != ?", [&self.boot_id])?;
        self.execute("DELETE FROM journal WHERE boot_id != ?", [&self.boot_id])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::{ContainerState, JournalEntry, Writes};

    fn row() -> Row {
        let after = ContainerState { cgroup_id: Some(u64::MAX), ..ContainerState::default() };
        let journal =
            JournalEntry { after: after.clone(), pending: None, writes: Writes(7.into()) };
        Row { container: Some((after, None)), journal: Some(journal) }
    }

    #[test]
    fn containers_and_their_journal_last_for_a_boot_and_a_pause_beyond() {
        let dir = tempfile::tempdir().unwrap();
        let open = |boot| Store::open(dir.path(), boot).unwrap();
        let cgroup: CgroupPath = "/it's".parse().unwrap();
        open("first").save(&cgroup, row()).unwrap();
        open("first").set_paused(true).unwrap();

        assert_eq!(open("first").containers().unwrap().rows, [(cgroup, row())].into());
        assert_eq!(open("second").containers().unwrap().rows, [].into());
        assert!(open("second").is_paused().unwrap());
    }

    #[test]
    fn a_row_that_cannot_be_read_is_named_and_left_and_the_others_are_read() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), "boot").unwrap();
        for name in ["/bad", "/good", "/lost"] {
            store.save(&name.parse().unwrap(), Row { journal: None, ..row() }).unwrap();
        }
        let damage = "UPDATE containers SET container = json_remove(container, '$.origin') WHERE cgroup = '/bad';
                      UPDATE containers SET cgroup = 'lost' WHERE cgroup = '/lost'";
        store.db.execute_batch(damage).unwrap();

        let Containers { rows, mut set_aside } = store.containers().unwrap();

        set_aside.sort();
        assert_eq!(Vec::from_iter(rows.keys().map(ToString::to_string)), ["/good"]);
        assert!(
            set_aside[0].contains("/bad") && set_aside[0].contains("`origin`"),
            "{set_aside:?}"
        );
        assert!(set_aside[1].contains("lost"), "{set_aside:?}");
    }
}
