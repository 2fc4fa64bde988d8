//! Resizes that have begun and not ended. One that the holder of the lock finds here was cut short.

use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Container, Json, Store, StoreError, StoredPath};

pub(super) const SCHEMA: &str = "
    CREATE TABLE journal (
        boot_id   TEXT NOT NULL,
        cgroup_id INTEGER NOT NULL,
        cgroup    TEXT NOT NULL,
        origin    TEXT NOT NULL,
        launcher  INTEGER,
        size      TEXT NOT NULL,
        plan      TEXT NOT NULL,
        PRIMARY KEY (boot_id, cgroup_id, cgroup)
    ) STRICT";

impl Store {
    /// Notes, durably, what a container is about to become and how.
    pub fn begin(&self, target: &Container, plan: &impl Serialize) -> Result<(), StoreError> {
        let Container { cgroup, cgroup_id, origin, launcher, size } = target;
        let (id, cgroup) = (cgroup_id.cast_signed(), StoredPath(cgroup.clone()));
        self.execute(
            "INSERT OR REPLACE INTO journal VALUES (?, ?, ?, ?, ?, ?, ?)",
            params![self.boot_id, id, cgroup, Json(origin), launcher, Json(size), Json(plan)],
        )
    }

    /// Strikes out a container's intent, and with it those of other boots, which mean nothing now.
    pub fn end(&self, target: &Container) -> Result<(), StoreError> {
        self.execute(
            "DELETE FROM journal WHERE boot_id != ? OR (cgroup_id = ? AND cgroup = ?)",
            params![
                self.boot_id,
                target.cgroup_id.cast_signed(),
                StoredPath(target.cgroup.clone())
            ],
        )
    }

    /// The open intents of this boot.
    pub fn intents<P: DeserializeOwned>(&self) -> Result<Vec<(Container, P)>, StoreError> {
        self.query("SELECT * FROM journal WHERE boot_id = ?", [&self.boot_id], |row| {
            Ok((Container::from_row(row)?, row.get::<_, Json<P>>("plan")?.0))
        })
    }
}
