//! The routes that answer from the recording, and the calls to them.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Json, Response};
use axum::routing::get;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::error::ApiError;
use super::input::{Nothing, Query};
use super::{Client, ClientError};
use crate::answers::replay::{self, Replay};
use crate::answers::series::{self, Page};
use crate::answers::why::{self, Report};
use crate::answers::{AnswerError, Kept, Question, usage};
use crate::owner::kubernetes::Cluster;
use crate::runtime::SharedTape;
use crate::store::{Archive, Recording, StoreError};

/// Each answer takes a CPU and some megabytes of a daemon that has other work.
const MAX_CONCURRENT_ANSWERS: usize = 2;

#[derive(Clone)]
pub struct Sources {
    archive: Archive,
    tape: SharedTape,
    pub cluster: Option<Cluster>,
    turns: Arc<Semaphore>,
}

pub fn routes<S: Clone + Send + Sync + 'static>(
    archive: Archive,
    tape: SharedTape,
    cluster: Option<Cluster>,
) -> Router<S> {
    let kept = |recording: &Recording, _: &Nothing| Ok(Kept::of(recording));
    Router::new()
        .route("/v1/recording", get(move |sources, query| answer(sources, query, kept)))
        .route("/v1/why", get(|sources, query| answer(sources, query, why::report)))
        .route("/v1/series", get(|sources, query| answer(sources, query, series::page)))
        .route("/v1/replay", get(|sources, query| answer(sources, query, replay::replay)))
        .route("/v1/usage", get(|sources, query| answer(sources, query, usage::usage)))
        .route("/v1/recommend", get(super::advice::recommend))
        .with_state(Sources {
            archive,
            tape,
            cluster,
            turns: Arc::new(Semaphore::new(MAX_CONCURRENT_ANSWERS)),
        })
}

async fn answer<Q: DeserializeOwned + Send + 'static, T: Serialize + 'static>(
    State(sources): State<Sources>,
    Query(question): Query<Q>,
    find: fn(&Recording, &Q) -> Result<T, AnswerError>,
) -> Result<Response, ApiError> {
    sources
        .read(move |recording| find(recording, &question).map(|it| Json(it).into_response()))
        .await
}

impl Sources {
    /// Runs `find` on another thread.
    pub async fn read<T: Send + 'static>(
        self,
        find: impl FnOnce(&Recording) -> Result<T, AnswerError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = self.turns.acquire_owned().await;
        let work = move || {
            let (_turn, unstored) =
                (turn, self.tape.with(|it| it.unstored_so_far()).unwrap_or_default());
            self.archive.recording(unstored, find)?
        };
        let found = spawn_blocking(work).await;
        Ok(found.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))??)
    }
}

impl From<AnswerError> for ApiError {
    fn from(error: AnswerError) -> Self {
        let status = match error {
            AnswerError::Store(StoreError::TooMany(_)) => StatusCode::BAD_REQUEST,
            AnswerError::Store(_) => StatusCode::INTERNAL_SERVER_ERROR,
            AnswerError::Unknown { .. } => StatusCode::NOT_FOUND,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error)
    }
}

impl Client {
    pub async fn kept(&self) -> Result<Kept, ClientError> {
        self.get("/v1/recording", &()).await
    }

    pub async fn why(&self, question: &Question) -> Result<Report, ClientError> {
        self.get("/v1/why", question).await
    }

    pub async fn series(&self, question: &Question) -> Result<Page, ClientError> {
        self.get("/v1/series", question).await
    }

    pub async fn replay(&self, question: &Question) -> Result<Replay, ClientError> {
        self.get("/v1/replay", question).await
    }
}
