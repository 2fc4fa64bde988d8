//! The cgroups that were alive when the daemon last looked, from which it can tell after a restart
//! what ended meanwhile.

use cgwarden_common::model::{CgroupPath, Sample};
use jiff::Timestamp;
use rusqlite::params;

use super::unreadable::or_warn;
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
    /// Those that can be read. The others are logged.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>, StoreError> {
        let rows = self.query("SELECT rowid, boot_id, sample FROM checkpoints", [], |row| {
            let read =
                || Ok(Checkpoint { boot_id: row.get(1)?, sample: row.get::<_, Json<_>>(2)?.0 });
            Ok(or_warn("checkpoints", row.get(0)?, read()))
        })?;
        Ok(rows.into_iter().flatten().collect())
    }

    pub fn checkpoint(&self, sample: &Sample) -> Result<(), StoreError> {
        self.take_checkpoint(&self.boot_id, sample)?;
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
    pub(super) fn take_checkpoint(
        &self,
        boot_id: &str,
        sample: &Sample,
    ) -> Result<Option<Timestamp>, StoreError> {
        let (cgroup, id) = (StoredPath(sample.cgroup.clone()), sample.cgroup_id.cast_signed());
        let starts = self.query(
            "DELETE FROM checkpoints
             WHERE boot_id = ? AND cgroup = ?
                AND (cgroup_id = ? OR iif(json_valid(sample), sample -> 'started_at', NULL) = ?)
             RETURNING iif(json_valid(sample), sample -> 'started_at', NULL)",
            params![boot_id, cgroup, id, sample.started_at.map(Json)],
            |row| Ok(row.get::<_, Json<Timestamp>>(0).ok()),
        )?;
        Ok(starts.into_iter().flatten().next().map(|start| start.0))
    }

    /// Until when a daemon is known to have recorded, if one ever has.
    pub fn heartbeat(&self) -> Result<Option<Timestamp>, StoreError> {
        let mut rows = self.query("SELECT id, at FROM heartbeat", [], |row| {
            Ok(or_warn("heartbeat", row.get(0)?, row.get::<_, Json<_>>(1)))
        })?;
        Ok(rows.pop().flatten().map(|at| at.0))
    }

    pub fn set_heartbeat(&self, at: Timestamp) -> Result<(), StoreError> {
        self.execute("INSERT OR REPLACE INTO heartbeat VALUES (1, ?)", [Json(at)])
    }
}
