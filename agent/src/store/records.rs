//! The final record of each cgroup that has ended.

use cgwarden_common::model::{CgroupPath, Identity, Record};
use jiff::{SignedDuration, Timestamp};
use rusqlite::{named_params, params};
use serde::{Deserialize, Serialize};

use super::{IN_SUBTREES, Json, Store, StoreError, StoredPath, nanoseconds};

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

/// How many records are kept, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub count: u32,
    pub age: SignedDuration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { count: 100_000, age: SignedDuration::from_hours(30 * 24) }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    /// The latest to end first
    #[default]
    End,
    /// The most CPU time first
    Cpu,
    /// The highest memory peak first
    Memory,
    /// The longest-lived first
    Lifetime,
}

/// Which records to read. Every condition that is given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryQuery {
    /// Within any of these.
    #[serde(rename = "cgroup")]
    pub cgroups: Vec<CgroupPath>,
    /// With this name, unit, `namespace/pod`, pod UID or container id.
    pub name: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub oom: bool,
    pub sort: Sort,
    pub reverse: bool,
    pub limit: Option<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub records: Vec<Record>,
    /// How many there are without the limit.
    pub matching: u32,
}

impl Store {
    /// Stores a record in place of its cgroup's checkpoint. Several agents may have seen the same
    /// end, so the first complete record stands.
    pub fn keep(&self, mut record: Record) -> Result<(), StoreError> {
        let noted_start = self.strike_out(&record.boot_id, &record.last)?;
        record.last.started_at = record.last.started_at.or(noted_start);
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

    /// Gives the records of a pod the better identities that `name` finds for them.
    pub fn name_records(
        &self,
        pod_uid: &str,
        name: impl Fn(&Identity) -> Option<Identity>,
    ) -> Result<(), StoreError> {
        let unnamed = self.query(
            "SELECT id, record FROM records
             WHERE record ->> 'pod_uid' = ? AND record ->> 'container' ISNULL",
            [pod_uid],
            |row| <(i64, Json<Record>)>::try_from(row),
        )?;
        for (id, Json(mut record)) in unnamed {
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

    /// Drops the records that are too many or too old.
    pub fn expire(&self, retention: Retention, now: Timestamp) -> Result<(), StoreError> {
        let too_many = "DELETE FROM records WHERE id <= (SELECT max(id) FROM records) - ?";
        self.execute(too_many, [retention.count])?;
        let oldest = now.checked_sub(retention.age).unwrap_or(Timestamp::MIN);
        self.execute("DELETE FROM records WHERE ended_ns < ?", [nanoseconds(oldest)])
    }

    pub(super) fn history(&self, query: &HistoryQuery) -> Result<History, StoreError> {
        let key = match query.sort {
            Sort::End => "ended_ns",
            Sort::Cpu => "cpu_usage_ns",
            Sort::Memory => "memory_peak_bytes",
            Sort::Lifetime => "ended_ns - started_ns",
        };
        let direction = if query.reverse { "ASC" } else { "DESC" };
        let sql = format!(
            "WITH chosen AS (
                SELECT id, {key} AS key, count(*) OVER () AS matching FROM records
                WHERE {IN_SUBTREES}
                    AND ended_ns BETWEEN :since AND :until
                    AND (NOT :oom OR record ->> 'oom_kills' OR record -> 'oom_victims' != '[]')
                    AND (:name ISNULL OR :name IN (
                        record ->> 'name', record ->> 'unit',
                        record ->> 'namespace' || '/' || (record ->> 'pod'),
                        record ->> 'pod_uid', record ->> 'container_id'))
                ORDER BY key {direction} NULLS LAST, id {direction} LIMIT :limit
             )
             SELECT record, matching FROM chosen JOIN records USING (id)
             ORDER BY key {direction} NULLS LAST, id {direction}"
        );
        let values = named_params! {
            ":cgroups": Json(&query.cgroups),
            ":since": nanoseconds(query.since.unwrap_or(Timestamp::MIN)),
            ":until": nanoseconds(query.until.unwrap_or(Timestamp::MAX)),
            ":oom": query.oom,
            ":name": query.name,
            ":limit": query.limit.unwrap_or(u32::MAX),
        };
        let mut matching = 0;
        let records = self.query(&sql, values, |row| {
            matching = row.get("matching")?;
            Ok(row.get::<_, Json<_>>("record")?.0)
        })?;
        Ok(History { records, matching })
    }
}
