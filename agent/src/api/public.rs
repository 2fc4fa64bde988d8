//! The routes that are also served on TCP. None changes anything, or shows a command line.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use super::error::ApiError;
use crate::config::Listen;
use crate::runtime::Agent;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9747));

/// How late a pass may be before the numbers should not be used.
const STALE: Duration = Duration::from_secs(10);

/// How late before only a restart will help.
const STUCK: Duration = Duration::from_secs(60);

pub fn public(agent: Agent) -> Router {
    Router::new()
        .route("/metrics", get(super::metrics::scrape))
        .route(super::headroom::ROUTE, get(super::headroom::report))
        .route("/healthz", get(|agent| is_on_time(agent, STUCK)))
        .route("/readyz", get(|agent| is_on_time(agent, STALE)))
        .with_state(agent)
}

async fn is_on_time(
    State(agent): State<Agent>,
    tolerance: Duration,
) -> Result<&'static str, ApiError> {
    let late = agent.observer.lateness();
    if late > tolerance {
        let error = format!("the accounting's next pass is {}s late", late.as_secs());
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error));
    }
    Ok("ok\n")
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}. Choose another address with --listen, or `off`")]
pub struct ListenError {
    address: SocketAddr,
    cause: io::Error,
}

/// Opens the port that was asked for, or else the default one. A daemon that nobody gave an address
/// does without, rather than leave the node unguarded because that port is taken.
pub async fn listen(asked: Option<Listen>) -> Result<Option<TcpListener>, ListenError> {
    let Listen::On(address) = asked.unwrap_or(Listen::On(DEFAULT_ADDRESS)) else { return Ok(None) };
    match TcpListener::bind(address).await.map_err(|cause| ListenError { address, cause }) {
        Err(error) if asked.is_none() => {
            tracing::warn!("metrics are served only on the socket: {error}");
            Ok(None)
        }
        bound => bound.map(Some),
    }
}
