//! The cgroups that were alive when the daemon last looked, from which it can tell after a restart
//! what ended meanwhile.

use cgwarden_common::model::{CgroupPath, Sample};
use jiff::Timestamp;
use rusqlite::params;

use super::{Json, Store, StoreError, StoredPath};

pub(super) const SCHEMA: &str = "
    CREATE TABLE checkpoints (
        boot_id   TEXT NOT NULL,
        cgroup    TEXT NOT NULL,
        cgroup_id INTEGER NOT NULL,
        sample    TEXT NOT NULL,
        PRIMARY KEY (boot_id, cgroup, cgroup_id)
    ) STRICT;
    CREATE TABLE heartbeat (id INTEGER PRIMARY KEY CHECK (id = 1), at TEXT NOT NULL) STRICT";

/// A cgroup as it last was, in this boot or an earlier one.
#[derive(Debug)]
pub struct Checkpoint {
    pub boot_id: String,
    pub sample: Sample,
}

impl Store {
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>, StoreError> {
        self.query("SELECT * FROM checkpoints", [], |row| {
            let sample = row.get::<_, Json<_>>("sample")?.0;
            Ok(Checkpoint { boot_id: row.get("boot_id")?, sample })
        })
    }

    pub fn checkpoint(&self, sample: &Sample) -> Result<(), StoreError> {
        self.strike_out(&self.boot_id, sample)?;
        let (cgroup, id) = (StoredPath(sample.cgroup.clone()), sample.cgroup_id.cast_signed());
        let values = params![self.boot_id, cgroup, id, Json(sample)];
        self.execute("INSERT INTO checkpoints VALUES (?, ?, ?, ?)", values)
    }

    pub fn drop_checkpoint(&self, cgroup: &CgroupPath, id: u64) -> Result<(), StoreError> {
        self.execute(
            "DELETE FROM checkpoints WHERE boot_id = ? AND cgroup = ? AND cgroup_id = ?",
            params![self.boot_id, StoredPath(cgroup.clone()), id.cast_signed()],
        )
    }

    /// Removes a cgroup's checkpoint, and returns the start that it gave. On v1 the id changes as
    /// the path appears in more hierarchies, so the start identifies it too.
    pub(super) fn strike_out(
        &self,
        boot_id: &str,
        sample: &Sample,
    ) -> Result<Option<Timestamp>, StoreError> {
        let (cgroup, id) = (StoredPath(sample.cgroup.clone()), sample.cgroup_id.cast_signed());
        let starts = self.query(
            "DELETE FROM checkpoints
             WHERE boot_id = ? AND cgroup = ? AND (cgroup_id = ? OR sample -> 'started_at' = ?)
             RETURNING sample -> 'started_at'",
            params![boot_id, cgroup, id, sample.started_at.map(Json)],
            |row| row.get::<_, Option<Json<Timestamp>>>(0),
        )?;
        Ok(starts.into_iter().flatten().next().map(|start| start.0))
    }

    /// Until when a daemon is known to have recorded, if one ever has.
    pub fn heartbeat(&self) -> Result<Option<Timestamp>, StoreError> {
        let read = |row: &rusqlite::Row<'_>| Ok(row.get::<_, Json<_>>(0)?.0);
        Ok(self.query("SELECT at FROM heartbeat", [], read)?.pop())
    }

    pub fn set_heartbeat(&self, at: Timestamp) -> Result<(), StoreError> {
        self.execute("INSERT OR REPLACE INTO heartbeat VALUES (1, ?)", [Json(at)])
    }
}
