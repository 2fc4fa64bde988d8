//! Talks to the daemon, or to the same routes in this process, so that a command has one code path
//! whether or not a daemon runs.

mod connection;

use std::error::Error;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use axum::Router;
use axum::body::Body;
use axum::http::{Method, Request, StatusCode, header};
use bytes::Bytes;
use cgwarden_common::model::{CgroupPath, Snapshot};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tower::ServiceExt;

use super::error::Problem;
use super::routes::{SnapshotQuery, router};
use crate::runtime::{About, Agent};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("only root may use the daemon's socket {}, and the group in access.group. Run with sudo", .0.display())]
    Denied(PathBuf),
    #[error("cannot talk to the daemon: {0}")]
    Transport(Box<dyn Error + Send + Sync>),
    /// It holds its socket and answers nothing. It may yet carry out what it has been sent.
    #[error(
        "the daemon at {} has not answered for {}s. It may be stopped or stuck: continue or restart it",
        .0.display(),
        connection::PROBE_TIMEOUT_SECONDS
    )]
    Silent(PathBuf),
    /// The agent's own words.
    #[error("{0}")]
    Refused(String),
    /// The same, about something that it does not have.
    #[error("{0}")]
    NotFound(String),
}

fn transport(error: impl Error + Send + Sync + 'static) -> ClientError {
    ClientError::Transport(error.into())
}

#[derive(Clone)]
pub enum Client {
    Daemon(PathBuf),
    InProcess(Router),
}

impl Client {
    /// The daemon that listens on `socket`, if there is one.
    pub async fn daemon(socket: &Path) -> Result<Option<Self>, ClientError> {
        let Err(error) = UnixStream::connect(socket).await else {
            return Ok(Some(Self::Daemon(socket.to_owned())));
        };
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(None),
            // Its backlog is full.
            ErrorKind::WouldBlock => Ok(Some(Self::Daemon(socket.to_owned()))),
            ErrorKind::PermissionDenied => Err(ClientError::Denied(socket.to_owned())),
            _ => Err(ClientError::Transport(format!("{}: {error}", socket.display()).into())),
        }
    }

    pub fn in_process(agent: Agent) -> Self {
        Self::InProcess(router(agent))
    }

    pub async fn about(&self) -> Result<About, ClientError> {
        self.get("/v1/agent", &()).await
    }

    /// The last snapshot of all cgroups, without a new pass.
    pub async fn latest(&self) -> Result<Snapshot, ClientError> {
        self.get("/v1/snapshot", &SnapshotQuery::default()).await
    }

    /// Measures `cgroups` and their descendants now, or all cgroups when none is named.
    pub async fn measure(&self, cgroups: &[CgroupPath]) -> Result<Snapshot, ClientError> {
        // Many paths may not fit in a request's line.
        let only = if cgroups.len() == 1 { cgroups.to_vec() } else { Vec::new() };
        let snapshot: Snapshot =
            self.get("/v1/snapshot", &SnapshotQuery { cgroups: only, fresh: true }).await?;
        Ok(if cgroups.len() > 1 { snapshot.select(cgroups) } else { snapshot })
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        route: &str,
        query: &impl Serialize,
    ) -> Result<T, ClientError> {
        let query = serde_html_form::to_string(query).map_err(transport)?;
        self.call(Method::GET, &format!("{route}?{query}"), Bytes::new()).await
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.call(Method::POST, route, serde_json::to_vec(body).map_err(transport)?.into()).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        uri: &str,
        json: Bytes,
    ) -> Result<T, ClientError> {
        let request = Request::builder()
            .method(method)
            .uri(uri)
            .header(header::HOST, "localhost")
            .header(header::CONTENT_TYPE, "application/json")
            .body(Body::from(json))
            .map_err(transport)?;
        let response = match self {
            Self::InProcess(router) => {
                connection::whole(router.clone().oneshot(request).await.map_err(transport)?).await?
            }
            Self::Daemon(socket) => connection::send(socket, request).await?,
        };
        let (status, body) = (response.status(), response.into_body());
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(transport);
        }
        let words = match serde_json::from_slice::<Problem>(&body) {
            Ok(problem) if status == StatusCode::NOT_FOUND => {
                return Err(ClientError::NotFound(problem.error));
            }
            Ok(problem) => problem.error,
            Err(_) => format!("{status}: {}", String::from_utf8_lossy(&body)),
        };
        Err(ClientError::Refused(words))
    }
}
