//! The managed containers and their sizes.

use cgwarden_common::model::{CgroupPath, Size};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::{Json, Store, StoreError, StoredPath};

pub(super) const SCHEMA: &str = "
    CREATE TABLE containers (
        boot_id   TEXT NOT NULL,
        cgroup_id INTEGER NOT NULL,
        cgroup    TEXT NOT NULL,
        origin    TEXT NOT NULL,
        launcher  INTEGER,
        size      TEXT NOT NULL,
        PRIMARY KEY (boot_id, cgroup_id, cgroup)
    ) STRICT";

/// Who last chose a container's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Rule,
    Run,
    Resize,
}

/// A cgroup that the agent manages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub cgroup: CgroupPath,
    /// Each v1 hierarchy numbers its own cgroups, so only the path and the id together are unique.
    pub cgroup_id: u64,
    pub origin: Origin,
    /// The process id of the `run` that made it, if one did.
    pub launcher: Option<u32>,
    pub size: Size,
}

impl Container {
    pub(super) fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            cgroup: row.get::<_, StoredPath>("cgroup")?.0,
            cgroup_id: row.get::<_, i64>("cgroup_id")?.cast_unsigned(),
            origin: row.get::<_, Json<_>>("origin")?.0,
            launcher: row.get("launcher")?,
            size: row.get::<_, Json<_>>("size")?.0,
        })
    }
}

impl Store {
    pub fn containers(&self) -> Result<Vec<Container>, StoreError> {
        let sql = "SELECT * FROM containers WHERE boot_id = ?";
        self.query(sql, [&self.boot_id], Container::from_row)
    }

    pub fn container(&self, cgroup: &CgroupPath, id: u64) -> Result<Option<Container>, StoreError> {
        let sql = "SELECT * FROM containers WHERE boot_id = ? AND cgroup_id = ? AND cgroup = ?";
        let key = params![self.boot_id, id.cast_signed(), StoredPath(cgroup.clone())];
        Ok(self.query(sql, key, Container::from_row)?.pop())
    }

    pub fn save(&self, container: &Container) -> Result<(), StoreError> {
        let Container { cgroup, cgroup_id, origin, launcher, size } = container;
        let (id, cgroup) = (cgroup_id.cast_signed(), StoredPath(cgroup.clone()));
        self.execute(
            "INSERT OR REPLACE INTO containers VALUES (?, ?, ?, ?, ?, ?)",
            params![self.boot_id, id, cgroup, Json(origin), launcher, Json(size)],
        )
    }

    /// Forgets the containers of other boots, and those for which `exists` is false.
    pub fn prune(&self, exists: impl Fn(&Container) -> bool) -> Result<(), StoreError> {
        self.atomically(|| {
            self.execute("DELETE FROM containers WHERE boot_id != ?", [&self.boot_id])?;
            self.containers()?.into_iter().filter(|known| !exists(known)).try_for_each(|gone| {
                let key = params![gone.cgroup_id.cast_signed(), StoredPath(gone.cgroup)];
                self.execute("DELETE FROM containers WHERE cgroup_id = ? AND cgroup = ?", key)
            })
        })
    }
}
