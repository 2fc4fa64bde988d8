//! The final record of each cgroup that has ended.

use cgwarden_common::model::{CgroupPath, Identity, Record};
use jiff::Timestamp;
use rusqlite::params;
use rusqlite::types::FromSql;

use super::retention::MAX_EXPIRED;
use super::{Json, Store, StoreError, StoredPath, nanoseconds};
use crate::recording::{Period, time};

/// `record` is the whole of it. The other columns are there to be searched and sorted.
pub(super) const SCHEMA: &str = "
    CREATE TABLE records (
        id                INTEGER PRIMARY KEY,
        boot_id           TEXT NOT NULL,
        cgroup_id         INTEGER NOT NULL,
        cgroup            TEXT NOT NULL,
        started_ns        INTEGER,
        ended_ns          INTEGER NOT NULL,
        record            TEXT NOT NULL,
        cpu_usage_ns      INTEGER AS (record ->> 'cpu_usage_ns') STORED,
        memory_peak_bytes INTEGER AS (record ->> 'memory_peak_bytes') STORED,
        UNIQUE (boot_id, cgroup_id, cgroup)
    ) STRICT;
    CREATE INDEX records_by_end ON records (ended_ns);
    CREATE INDEX records_by_pod ON records (record ->> 'pod_uid') WHERE record ->> 'pod_uid' NOT NULL";

impl Store {
    /// Stores a record in place of its cgroup's checkpoint. Several agents may have seen the same
    /// end, so the first complete record stands.
    pub fn keep(&self, mut record: Record) -> Result<(), StoreError> {
        let noted_start = self.take_checkpoint(&record.boot_id, &record.last)?;
        record.last.started_at = record.last.started_at.or(noted_start);
        record.job = self.take_job(&record.boot_id, &record.last)?.or(record.job);
        if let Some(Record { last: known, job, .. }) = self.incomplete(&record)? {
            record.job = record.job.or(job);
            // The kernel has kept its end, but only a daemon knew its names and read its files.
            let readings = &mut record.last.readings;
            readings.memory_split = readings.memory_split.or(known.readings.memory_split);
            readings.need = known.readings.need.or(readings.need);
            // Nobody has seen what it needed after that.
            if let (Some(need), Some(peak)) =
                (&mut readings.need, readings.memory.and_then(|it| it.peak))
            {
                need.peak_error = need.peak_error.max(peak.saturating_sub(need.peak));
            }
            record.last.identity = known.identity.or(record.last.identity);
            record.last.started_at = record.last.started_at.or(known.started_at);
        }
        self.execute(
            "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET
                started_ns = excluded.started_ns,
                ended_ns = excluded.ended_ns,
                record = excluded.record
             WHERE record ->> 'incomplete'",
            params![
                record.boot_id,
                record.last.cgroup_id.cast_signed(),
                StoredPath(record.last.cgroup.clone()),
                record.last.started_at.map(nanoseconds),
                nanoseconds(record.ended_at),
                Json(&record),
            ],
        )
    }

    /// What an incomplete record of the same cgroup says, if it can be read.
    fn incomplete(
        &self,
        Record { boot_id, last, .. }: &Record,
    ) -> Result<Option<Record>, StoreError> {
        let found = self.query(
            "SELECT record FROM records WHERE (boot_id, cgroup_id, cgroup) = (?, ?, ?)",
            params![boot_id, last.cgroup_id.cast_signed(), StoredPath(last.cgroup.clone())],
            |row| Ok(row.get::<_, Json<Record>>(0).ok()),
        )?;
        Ok(found.into_iter().flatten().find(|it| it.0.incomplete).map(|it| it.0))
    }

    /// Gives the records of a pod the better identities that `name` finds for them.
    pub fn name_records(
        &self,
        pod_uid: &str,
        name: impl Fn(&Identity) -> Option<Identity>,
    ) -> Result<(), StoreError> {
        let unnamed = self.query(
            "SELECT id, record FROM records
             WHERE record ->> 'pod_uid' = ? AND iif(json_valid(record), record ->> 'container' ISNULL, 0)",
            [pod_uid],
            // One that cannot be read is reported to whoever asks for it.
            |row| Ok(<(i64, Json<Record>)>::try_from(row).ok()),
        )?;
        for (id, Json(mut record)) in unnamed.into_iter().flatten() {
            if let Some(named) = record.last.identity.as_deref().and_then(&name) {
                record.last.identity = Some(named.into());
                self.execute(
                    "UPDATE records SET record = ? WHERE id = ?",
                    params![Json(record), id],
                )?;
            }
        }
        Ok(())
    }

    /// Gives a record that is stored the identity of `record`.
    pub fn rename(&self, record: &Record) -> Result<(), StoreError> {
        let Record { boot_id, last, .. } = record;
        self.execute(
            "UPDATE records SET record = json_patch(record, ?) WHERE (boot_id, cgroup_id, cgroup) = (?, ?, ?)",
            params![Json(&last.identity), boot_id, last.cgroup_id.cast_signed(), StoredPath(last.cgroup.clone())],
        )
    }

    /// Drops the earliest records, if there are too many.
    pub fn expire(&self) -> Result<(), StoreError> {
        self.execute("DELETE FROM jobs WHERE boot_id != ?", [&self.boot_id])?;
        let kept = self.retention()?.records;
        self.execute(
            "DELETE FROM records WHERE id IN
                (SELECT id FROM records WHERE id <= (SELECT max(id) FROM records) - ? ORDER BY id LIMIT ?)",
            [kept, MAX_EXPIRED],
        )
    }

    pub fn latest_end(&self) -> Result<Option<Timestamp>, StoreError> {
        let ends = self
            .query("SELECT max(ended_ns) FROM records", [], |row| row.get::<_, Option<i64>>(0))?;
        Ok(ends.into_iter().flatten().find_map(|it| Timestamp::from_nanosecond(it.into()).ok()))
    }

    /// Gives `each` the records that can be read, of all that were alive at some time in `period`,
    /// until it fails.
    pub fn each_record<E: From<StoreError>>(
        &self,
        period: Period,
        mut each: impl FnMut(&Record) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_alive("record", period, |Json(record)| each(&record))
    }

    /// The same for their paths alone.
    pub fn each_ended_path(
        &self,
        period: Period,
        mut each: impl FnMut(CgroupPath),
    ) -> Result<(), StoreError> {
        self.each_alive("cgroup", period, |StoredPath(path)| {
            each(path);
            Ok(())
        })
    }

    fn each_alive<T: FromSql, E: From<StoreError>>(
        &self,
        column: &str,
        period: Period,
        mut each: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let sql = format!(
            "SELECT {column} FROM records WHERE ended_ns >= ? AND ifnull(started_ns, 0) <= ? ORDER BY ended_ns"
        );
        let times = [period.from, period.to].map(|it| nanoseconds(time(it)));
        let mut statement = self.named(self.db.prepare_cached(&sql))?;
        let mut rows = self.named(statement.query_map(times, |row| Ok(row.get(0).ok())))?;
        rows.try_for_each(|row| self.named(row)?.map_or(Ok(()), &mut each))
    }
}
