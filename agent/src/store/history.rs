//! Searching and sorting the records.

use cgwarden_common::model::{CgroupPath, Record};
use jiff::Timestamp;
use rusqlite::{Row, named_params};
use serde::{Deserialize, Serialize};

use super::{IN_SUBTREES, Json, Store, StoreError, Unreadable, nanoseconds};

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
    /// Among these rows alone.
    #[serde(rename = "row")]
    pub rows: Vec<i64>,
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

impl HistoryQuery {
    /// How many records are read at once.
    pub const PAGE: u32 = 1000;
}

impl Store {
    pub fn history(&self, query: &HistoryQuery) -> Result<History, StoreError> {
        // One more than the page holds tells whether another follows.
        let size = query.limit.unwrap_or(u32::MAX).clamp(1, HistoryQuery::PAGE) as usize;
        let order = order(query);
        let page = format!(
            "SELECT key, id, record FROM (SELECT * FROM matching {order} LIMIT {size} + 1)
             JOIN records USING (id) {order}"
        );
        let rows = self.search(query, &page, |row| {
            let record = row.get::<_, Json<_>>("record").map(|record| record.0);
            Ok((Cursor { key: row.get("key")?, id: row.get("id")? }, record))
        })?;
        let next = rows.get(size).map(|_| rows[size - 1].0);
        let count = || self.search(query, "SELECT count(*) FROM matching", |row| row.get(0));
        let matching = if query.after.is_none() { count()?.pop() } else { None };
        let rows = rows.into_iter().take(size).map(|(cursor, record)| (cursor.id, record));
        let (records, unreadable) = Unreadable::split("records", rows);
        Ok(History { records, matching, next, unreadable })
    }

    /// The rows of all that match, in order. No index serves an order but that of the ends, so each page
    /// of another would read the whole table, unless it names its rows.
    pub fn history_rows(&self, query: &HistoryQuery) -> Result<Vec<i64>, StoreError> {
        let (order, most) = (order(query), query.limit.unwrap_or(u32::MAX));
        self.search(query, &format!("SELECT id FROM matching {order} LIMIT {most}"), |row| {
            row.get(0)
        })
    }

    /// Runs `select` on the table `matching`, which has the `id` and the sorting `key` of each such record.
    fn search<T>(
        &self,
        query: &HistoryQuery,
        select: &str,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        // A record that lacks the key comes last, whichever way they are sorted.
        let (beyond, first, last) = match query.reverse {
            true => (">", i64::MIN, i64::MAX),
            false => ("<", i64::MAX, i64::MIN),
        };
        let key = match query.sort {
            Sort::End => "ended_ns".to_owned(),
            Sort::Cpu => format!("ifnull(cpu_usage_ns, {last})"),
            Sort::Memory => format!("ifnull(memory_peak_bytes, {last})"),
            Sort::Lifetime => format!("ifnull(ended_ns - started_ns, {last})"),
        };
        let chosen = match query.rows.is_empty() {
            true => "records WHERE :rows NOT NULL",
            false => "records NOT INDEXED WHERE id IN (SELECT value FROM json_each(:rows))",
        };
        // A row that is no JSON cannot be searched. It may match, and so it is reported.
        let matches = format!(
            "SELECT id, {key} AS key FROM {chosen} AND ({key}, id) {beyond} (:key, :id) AND {IN_SUBTREES}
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
            ":rows": Json(&query.rows),
            ":key": after.key,
            ":id": after.id,
            ":cgroups": Json(&query.cgroups),
            ":since": nanoseconds(query.since.unwrap_or(Timestamp::MIN)),
            ":until": nanoseconds(query.until.unwrap_or(Timestamp::MAX)),
            ":oom": query.oom,
            ":name": query.name,
        };
        self.query(&format!("WITH matching AS ({matches}) {select}"), values, read)
    }
}

fn order(query: &HistoryQuery) -> &'static str {
    if query.reverse { "ORDER BY key, id" } else { "ORDER BY key DESC, id DESC" }
}
