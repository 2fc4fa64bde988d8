//! The routes that read records and events, and the calls to them.

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Json, Response};
use axum::routing::get;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;

use super::error::ApiError;
use super::{Client, ClientError};
use crate::store::{Archive, EventPage, EventQuery, History, HistoryQuery, StoreError};

pub fn routes<S: Clone + Send + Sync + 'static>(archive: Archive) -> Router<S> {
    Router::new()
        .route("/v1/history", get(|archive, query| answer(archive, query, Archive::history)))
        .route("/v1/events", get(|archive, query| answer(archive, query, Archive::events)))
        .with_state(archive)
}

/// An answer can be long, so even its JSON is made off the controller's thread.
async fn answer<Q: DeserializeOwned + Send + 'static, T: Serialize + 'static>(
    State(archive): State<Archive>,
    RawQuery(query): RawQuery,
    read: fn(&Archive, &Q) -> Result<T, StoreError>,
) -> Result<Response, ApiError> {
    let query = serde_html_form::from_str(&query.unwrap_or_default())
        .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?;
    let work = move || read(&archive, &query).map(|found| Json(found).into_response());
    spawn_blocking(work).await.map_err(internal)?.map_err(internal)
}

fn internal(error: impl ToString) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error)
}

impl Client {
    /// A client that can only read the past, straight from a state folder.
    pub fn of_archive(archive: Archive) -> Self {
        Self::InProcess(routes(archive))
    }

    pub async fn history(&self, query: &HistoryQuery) -> Result<History, ClientError> {
        self.get("/v1/history", query).await
    }

    pub async fn events(&self, query: &EventQuery) -> Result<EventPage, ClientError> {
        self.get("/v1/events", query).await
    }
}
