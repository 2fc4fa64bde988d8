//! The routes that read records and events, and the calls to them.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Json, Response};
use axum::routing::get;
use cgwarden_common::model::Record;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::access::Caller;
use super::error::ApiError;
use super::input::Query;
use super::{Client, ClientError};
use crate::store::{Archive, EventPage, EventQuery, History, HistoryQuery, Sort, StoreError};

pub fn routes<S: Clone + Send + Sync + 'static>(archive: Archive) -> Router<S> {
    Router::new()
        .route("/v1/history", get(|archive, caller, query| answer(archive, caller, query, history)))
        .route(
            "/v1/history/rows",
            get(|archive, caller, query| answer(archive, caller, query, rows)),
        )
        .route("/v1/events", get(|archive, caller, query| answer(archive, caller, query, events)))
        .with_state(archive)
}

/// A `member` sees only their own command lines.
fn history(
    archive: &Archive,
    member: Option<u32>,
    query: &HistoryQuery,
) -> Result<History, StoreError> {
    let mut history = archive.history(query)?;
    let jobs = history.records.iter_mut().filter_map(|it| it.job.as_mut());
    jobs.filter(|job| member.is_some_and(|uid| uid != job.uid)).for_each(|it| it.command = None);
    Ok(history)
}

#[derive(Serialize, Deserialize)]
struct Rows {
    rows: Vec<i64>,
}

fn rows(archive: &Archive, _: Option<u32>, query: &HistoryQuery) -> Result<Rows, StoreError> {
    Ok(Rows { rows: archive.history_rows(query)? })
}

/// The event of a kill lists processes with their command lines, which a `member` does not get.
fn events(
    archive: &Archive,
    member: Option<u32>,
    query: &EventQuery,
) -> Result<EventPage, StoreError> {
    let mut page = archive.events(query)?;
    for readings in page.events.iter_mut().filter_map(|it| it.readings.as_object_mut()) {
        readings.retain(|key, value| member.is_none() || key != "processes" || value.is_number());
    }
    Ok(page)
}

/// An answer can be long, so even its JSON is made off the controller's thread.
async fn answer<Q: DeserializeOwned + Send + 'static, T: Serialize + 'static>(
    State(archive): State<Archive>,
    Caller(member): Caller,
    Query(query): Query<Q>,
    read: fn(&Archive, Option<u32>, &Q) -> Result<T, StoreError>,
) -> Result<Response, ApiError> {
    let work = move || {
        read(&archive, member.map(|it| it.uid), &query).map(|found| Json(found).into_response())
    };
    spawn_blocking(work).await.map_err(internal)?.map_err(internal)
}

fn internal(error: impl ToString) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error)
}

/// The pages of a query's answer that are still to be read.
#[derive(Clone)]
pub struct Pages {
    /// With what is left of the limit.
    query: HistoryQuery,
    /// The rows that follow the first page, once they are listed, and how many of them have been read.
    listed: Option<(Arc<[i64]>, usize)>,
}

impl From<HistoryQuery> for Pages {
    fn from(query: HistoryQuery) -> Self {
        Self { query, listed: None }
    }
}

impl Pages {
    /// The next page, and those after it.
    pub async fn read(&self, client: &Client) -> Result<(History, Option<Self>), ClientError> {
        let Self { mut query, mut listed } = self.clone();
        if listed.is_none() && query.after.is_some() && query.sort != Sort::End {
            let all = HistoryQuery { limit: None, ..query.clone() };
            // An earlier release lacks the route, and is paged the slow way. Any other error comes again.
            if let Ok(Rows { rows }) = client.get("/v1/history/rows", &all).await {
                listed = Some((rows.into(), 0));
                // With the rows, the conditions might not fit in a request's line.
                let HistoryQuery { sort, reverse, limit, .. } = query;
                query = HistoryQuery { sort, reverse, limit, ..HistoryQuery::default() };
            }
        }
        if let Some((rows, read)) = &mut listed {
            let size = query.limit.unwrap_or(u32::MAX).min(HistoryQuery::PAGE) as usize;
            query.rows = rows.iter().skip(*read).take(size).copied().collect();
            *read += query.rows.len();
            if query.rows.is_empty() {
                return Ok((History::default(), None));
            }
        }
        let page: History = client.get("/v1/history", &query).await?;
        let has_more =
            listed.as_ref().map_or(page.next.is_some(), |(rows, read)| *read < rows.len());
        query.limit = query.limit.map(|limit| limit.saturating_sub(page.records.len() as u32));
        query.after = page.next;
        let rest = (has_more && query.limit != Some(0)).then_some(Self { query, listed });
        Ok((page, rest))
    }
}

impl Client {
    /// A client that can only read the past, straight from a state folder.
    pub fn of_archive(archive: Archive) -> Self {
        let recording = super::recording::routes(archive.clone(), <_>::default(), None);
        Self::InProcess(routes(archive).merge(recording))
    }

    /// The records of as many pages as the query's limit takes.
    pub async fn records(&self, query: &HistoryQuery) -> Result<Vec<Record>, ClientError> {
        let (mut all, mut pages) = (Vec::new(), Some(Pages::from(query.clone())));
        while let Some(unread) = pages {
            let (page, rest) = unread.read(self).await?;
            all.extend(page.records);
            pages = rest;
        }
        Ok(all)
    }

    pub async fn events(&self, query: &EventQuery) -> Result<EventPage, ClientError> {
        self.get("/v1/events", query).await
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::store::Store;

    #[tokio::test]
    async fn pages_of_records_join_up_across_ties_and_missing_keys() {
        const COUNT: u64 = 3100;
        let cpu = |id: u64| (!id.is_multiple_of(5)).then_some(id % 3);
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), "boot").unwrap();
        let keep = |id| {
            let record = json!({
                "cgroup": "/a", "cgroup_id": id, "boot_id": "boot", "incomplete": false,
                "ended_at": Timestamp::UNIX_EPOCH, "oom_victims": [],
                "cpu_usage_ns": cpu(id), "cpu_source": "ebpf",
            });
            store.keep(serde_json::from_value(record).unwrap())
        };
        store.atomically(|| (0..COUNT).try_for_each(keep)).unwrap();
        let client = Client::of_archive(Archive(dir.path().into()));

        let page: History = client.get("/v1/history", &[("limit", COUNT)]).await.unwrap();
        assert_eq!((page.records.len(), page.matching), (1000, Some(COUNT as u32)));
        assert!(client.get::<History>("/v1/history", &[("after", "7")]).await.is_err());

        let ids = async |query| {
            let records = client.records(&serde_json::from_value(query).unwrap()).await.unwrap();
            Vec::from_iter(records.iter().map(|record| record.last.cgroup_id))
        };
        let mut expected = Vec::from_iter(0..COUNT);
        assert_eq!(ids(json!({ "reverse": true, "limit": 1050 })).await, expected[..1050]);
        expected.sort_by_key(|&id| (cpu(id).is_none(), cpu(id), id));
        assert_eq!(ids(json!({ "sort": "cpu", "reverse": true })).await, expected);
        expected.sort_by_key(|&id| std::cmp::Reverse((cpu(id), id)));
        assert_eq!(ids(json!({ "sort": "cpu" })).await, expected);
        assert_eq!(ids(json!({ "sort": "cpu", "limit": 2500 })).await, expected[..2500]);
    }
}
