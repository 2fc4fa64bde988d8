//! The final record of each cgroup that has ended.

use cgwarden_common::model::{CgroupPath, Identity, Record};
use jiff::Timestamp;
use rusqlite::types::FromSql;
use rusqlite::{named_params, params};
use serde::{Deserialize, Serialize};

use super::archive::Unreadable;
use super::{IN_SUBTREES, Json, Store, StoreError, StoredPath, nanoseconds};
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

/// How many records are read at once.
const PAGE: u32 = 1000;

/// How many records are kept. Their age does not count, lest a wrong clock delete them all.
const KEPT: u32 = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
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
    /// With this name, unit, Compose service, `namespace/pod`, pod UID or container id.
    pub name: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub oom: bool,
    pub sort: Sort,
    pub reverse: bool,
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<Cursor>,
}

/// A place in an order of records, which stays put while others are stored or expire.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Cursor {
    key: i64,
    id: i64,
}

impl From<Cursor> for String {
    fn from(Cursor { key, id }: Cursor) -> Self {
        format!("{key}_{id}")
    }
}

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse =
            |(key, id): (&str, &str)| Some(Self { key: key.parse().ok()?, id: id.parse().ok()? });
        text.split_once('_').and_then(parse).ok_or("`after` must be the `next` of an earlier page")
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub records: Vec<Record>,
    /// How many there are without the limit. Only the first page counts them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matching: Option<u32>,
    /// The `after` with which to ask for the rest, if there is any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<Cursor>,
    /// The rows of this page that are left out of `records`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<Unreadable>,
}

impl Store {
    /// Stores a record in place of its cgroup's checkpoint. Several agents may have seen the same
    /// end, so the first complete record stands.
    pub fn keep(&self, mut record: Record) -> Result<(), StoreError> {
        let noted_start = self.strike_out(&record.boot_id, &record.last)?;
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
        self.execute("DELETE FROM records WHERE id <= (SELECT max(id) FROM records) - ?", [KEPT])
    }

    pub fn latest_end(&self) -> Result<Option<Timestamp>, StoreError> {
        let ends = self
            .query("SELECT max(ended_ns) FROM records", [], |row| row.get::<_, Option<i64>>(0))?;
        Ok(ends.into_iter().flatten().find_map(|it| Timestamp::from_nanosecond(it.into()).ok()))
    }

    /// Gives `each` the records that can be read, of all that were alive at some time in `period`.
    pub fn each_record(
        &self,
        period: Period,
        mut each: impl FnMut(&Record),
    ) -> Result<(), StoreError> {
        self.each_alive("record", period, |Json(record)| each(&record))
    }

    /// The same for their paths alone.
    pub fn each_ended_path(
        &self,
        period: Period,
        mut each: impl FnMut(CgroupPath),
    ) -> Result<(), StoreError> {
        self.each_alive("cgroup", period, |StoredPath(path)| each(path))
    }

    fn each_alive<T: FromSql>(
        &self,
        column: &str,
        period: Period,
        mut each: impl FnMut(T),
    ) -> Result<(), StoreError> {
        let sql = format!(
            "SELECT {column} FROM records WHERE ended_ns >= ? AND ifnull(started_ns, 0) <= ? ORDER BY ended_ns"
        );
        let times = [period.from, period.to].map(|it| nanoseconds(time(it)));
        self.query(&sql, times, |row| Ok(row.get(0).map(&mut each).is_ok())).map(drop)
    }

    pub fn history(&self, query: &HistoryQuery) -> Result<History, StoreError> {
        // A record that lacks the key comes last, whichever way they are sorted.
        let (direction, beyond, first, last) = match query.reverse {
            true => ("ASC", ">", i64::MIN, i64::MAX),
            false => ("DESC", "<", i64::MAX, i64::MIN),
        };
        let key = match query.sort {
            Sort::End => "ended_ns".to_owned(),
            Sort::Cpu => format!("ifnull(cpu_usage_ns, {last})"),
            Sort::Memory => format!("ifnull(memory_peak_bytes, {last})"),
            Sort::Lifetime => format!("ifnull(ended_ns - started_ns, {last})"),
        };
        // A row that is no JSON cannot be searched. It may match, and so it is reported.
        let matches = format!(
            "FROM records WHERE ({key}, id) {beyond} (:key, :id) AND {IN_SUBTREES}
                AND ended_ns BETWEEN :since AND :until
                AND (NOT :oom OR NOT json_valid(record)
                    OR record ->> 'oom_kills' OR record -> 'oom_victims' != '[]')
                AND (:name ISNULL OR NOT json_valid(record) OR :name COLLATE NOCASE IN (
                    record ->> 'name', record ->> 'unit',
                    record ->> 'namespace' || '/' || (record ->> 'pod'),
                    record ->> 'compose_service',
                    record ->> 'compose_project' || '/' || (record ->> 'compose_service'),
                    record ->> 'runtime' || '/' || (record ->> 'container_name'),
                    record ->> 'runtime' || '/' || substr(record ->> 'container_id', 1, 12),
                    record ->> 'pod_uid',
                    substr(record ->> 'container_id', 1, max(4, length(:name))))
                    OR (:name || '.service') COLLATE NOCASE = record ->> 'unit')"
        );
        let after = query.after.unwrap_or(Cursor { key: first, id: first });
        let values = named_params! {
            ":key": after.key,
            ":id": after.id,
            ":cgroups": Json(&query.cgroups),
            ":since": nanoseconds(query.since.unwrap_or(Timestamp::MIN)),
            ":until": nanoseconds(query.until.unwrap_or(Timestamp::MAX)),
            ":oom": query.oom,
            ":name": query.name,
        };

        // One more than the page holds tells whether another follows.
        let size = query.limit.unwrap_or(PAGE).clamp(1, PAGE) as usize;
        let order = format!("ORDER BY key {direction}, id {direction}");
        let sql = format!(
            "WITH chosen AS (SELECT id, {key} AS key {matches} {order} LIMIT {size} + 1)
             SELECT key, id, record FROM chosen JOIN records USING (id) {order}"
        );
        let rows = self.query(&sql, values, |row| {
            let record = row.get::<_, Json<_>>("record").map(|record| record.0);
            Ok((Cursor { key: row.get("key")?, id: row.get("id")? }, record))
        })?;
        let next = rows.get(size).map(|_| rows[size - 1].0);
        let count = || self.query(&format!("SELECT count(*) {matches}"), values, |row| row.get(0));
        let matching = if query.after.is_none() { count()?.pop() } else { None };
        let rows = rows.into_iter().take(size).map(|(cursor, record)| (cursor.id, record));
        let (records, unreadable) = Unreadable::split("records", rows);
        Ok(History { records, matching, next, unreadable })
    }
}
