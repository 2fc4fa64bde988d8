//! Fetches one report from an agent that may be down, or be no agent at all.

use std::error::Error;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{Request, Response, StatusCode};
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use crate::api::headroom::ROUTE;
use crate::fleet::{Agent, Fleet, FleetError};
use crate::policy::headroom::Headroom;
use crate::words::root_cause;

const MAX_REPORT_BYTES: usize = 64 << 10;

/// Why there is no report.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("no answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("no answer: {0}")]
    Unreachable(String),
    #[error("it answered {0}")]
    Refused(StatusCode),
    #[error("its answer is larger than a report can be")]
    TooLarge,
    #[error("its answer is not a report: {0:.120}")]
    Malformed(String),
    #[error(transparent)]
    Kubernetes(#[from] FleetError),
}

fn unreachable(error: &dyn Error) -> FetchError {
    FetchError::Unreachable(root_cause(error))
}

#[derive(Clone)]
pub struct Fetcher(Client<HttpConnector, Body>);

impl Default for Fetcher {
    fn default() -> Self {
        Self(Client::builder(TokioExecutor::new()).build_http())
    }
}

impl Fetcher {
    /// `host` is as in a URL, so an IPv6 address has its brackets.
    pub async fn direct(&self, host: &str, port: u16) -> Result<Headroom, FetchError> {
        let request = Request::get(format!("http://{host}:{port}{ROUTE}")).body(Body::empty());
        let request = request.map_err(|error| unreachable(&error))?;
        read(self.0.request(request).await.map_err(|error| unreachable(&error))?).await
    }
}

/// Through the API server, since a pod's own address is seldom reachable from outside.
pub async fn by_proxy(fleet: &Fleet, agent: &Agent) -> Result<Headroom, FetchError> {
    read(fleet.proxy(agent, ROUTE).await?).await
}

async fn read<B>(response: Response<B>) -> Result<Headroom, FetchError>
where
    B: HttpBody<Data = Bytes, Error: Error + Send + Sync + 'static>,
{
    if !response.status().is_success() {
        return Err(FetchError::Refused(response.status()));
    }
    let body = match Limited::new(response.into_body(), MAX_REPORT_BYTES).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(FetchError::TooLarge),
        Err(error) => return Err(unreachable(&*error)),
    };
    serde_json::from_slice(&body).map_err(|error| FetchError::Malformed(error.to_string()))
}
