//! Who has launched each job of `run` that is alive, and for what. That goes into its record when it ends.

use cgwarden_common::model::{CgroupPath, Job, Sample};
use rusqlite::params;

use super::unreadable::or_warn;
use super::{Json, Store, StoreError, StoredPath};

pub(super) const SCHEMA: &str = "
    CREATE TABLE jobs (
        boot_id   TEXT NOT NULL,
        cgroup    TEXT NOT NULL,
        cgroup_id INTEGER NOT NULL,
        job       TEXT NOT NULL,
        PRIMARY KEY (boot_id, cgroup, cgroup_id)
    ) STRICT, WITHOUT ROWID";

impl Store {
    /// A launch that is repeated after a restart changes nothing, least of all the owner.
    pub fn add_job(&self, cgroup: &CgroupPath, id: u64, job: &Job) -> Result<(), StoreError> {
        let values = params![self.boot_id, StoredPath(cgroup.clone()), id.cast_signed(), Json(job)];
        self.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?, ?, ?)", values)
    }

    pub fn set_exit_status(
        &self,
        cgroup: &CgroupPath,
        id: u64,
        status: u8,
    ) -> Result<(), StoreError> {
        self.execute(
            "UPDATE jobs SET job = json_set(job, '$.exit_status', ?) WHERE (boot_id, cgroup, cgroup_id) = (?, ?, ?)",
            params![status, self.boot_id, StoredPath(cgroup.clone()), id.cast_signed()],
        )
    }

    pub fn job(&self, cgroup: &CgroupPath, id: u64) -> Result<Option<Job>, StoreError> {
        self.one_job(
            "SELECT job FROM jobs WHERE (boot_id, cgroup, cgroup_id) = (?, ?, ?)",
            &self.boot_id,
            cgroup,
            id,
        )
    }

    pub(super) fn take_job(
        &self,
        boot_id: &str,
        sample: &Sample,
    ) -> Result<Option<Job>, StoreError> {
        let sql = "DELETE FROM jobs WHERE (boot_id, cgroup, cgroup_id) = (?, ?, ?) RETURNING job";
        self.one_job(sql, boot_id, &sample.cgroup, sample.cgroup_id)
    }

    fn one_job(
        &self,
        sql: &str,
        boot_id: &str,
        cgroup: &CgroupPath,
        id: u64,
    ) -> Result<Option<Job>, StoreError> {
        let values = params![boot_id, StoredPath(cgroup.clone()), id.cast_signed()];
        let rows = self.query(sql, values, |row| {
            Ok(or_warn("jobs", id.cast_signed(), row.get::<_, Json<Job>>(0)))
        })?;
        Ok(rows.into_iter().flatten().next().map(|it| it.0))
    }

    /// Each with its boot and its cgroup. A store of an earlier release has none.
    pub fn jobs(&self) -> Result<Vec<(String, Sample, Job)>, StoreError> {
        if !self.named(self.db.table_exists(None, "jobs"))? {
            return Ok(Vec::new());
        }
        let rows = self.query("SELECT * FROM jobs", [], |row| {
            // The table has no `rowid`, so the cgroup's id names the row.
            Ok(or_warn("jobs", row.get(2)?, <(_, StoredPath, i64, Json<_>)>::try_from(row)))
        })?;
        let each = |(boot_id, StoredPath(cgroup), id, Json(job)): (_, _, i64, _)| {
            (boot_id, Sample::new(cgroup, id.cast_unsigned()), job)
        };
        Ok(rows.into_iter().flatten().map(each).collect())
    }
}
