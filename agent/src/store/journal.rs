//! Resizes that have begun and not ended. One that a new manager finds here was cut short.

use cgwarden_common::model::CgroupPath;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Json, Store, StoreError, StoredPath};

pub(super) const SCHEMA: &str = "
    CREATE TABLE journal (
        cgroup  TEXT PRIMARY KEY,
        boot_id TEXT NOT NULL,
        intent  TEXT NOT NULL
    ) STRICT";

impl Store {
    /// Notes what a container is about to become, and how.
    pub fn begin(&self, cgroup: &CgroupPath, intent: &impl Serialize) -> Result<(), StoreError> {
        self.execute(
            "INSERT OR REPLACE INTO journal VALUES (?, ?, ?)",
            params![StoredPath(cgroup.clone()), self.boot_id, Json(intent)],
        )
    }

    pub fn end(&self, cgroup: &CgroupPath) -> Result<(), StoreError> {
        self.execute("DELETE FROM journal WHERE cgroup = ?", [StoredPath(cgroup.clone())])
    }

    /// The open intents of this boot.
    pub fn intents<I: DeserializeOwned>(&self) -> Result<Vec<(CgroupPath, I)>, StoreError> {
        self.query("SELECT cgroup, intent FROM journal WHERE boot_id = ?", [&self.boot_id], |row| {
            Ok((row.get::<_, StoredPath>(0)?.0, row.get::<_, Json<_>>(1)?.0))
        })
    }
}
