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

pub fn public(agent: Agent) -> Router {
    Router::new()
        .route("/metrics", get(super::metrics::scrape))
        .route(super::headroom::ROUTE, get(super::headroom::report))
        .route("/healthz", get(async |State::<Agent>(agent)| ok_unless(agent.failure())))
        .route(
            "/readyz",
            get(async |State::<Agent>(agent)| ok_unless(agent.lateness_beyond(STALE))),
        )
        .with_state(agent)
}

fn ok_unless(problem: Option<String>) -> Result<&'static str, ApiError> {
    problem
        .map_or(Ok("ok\n"), |problem| Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, problem)))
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
    match bind(address).await.map_err(|cause| ListenError { address, cause }) {
        Err(error) if asked.is_none() => {
            tracing::warn!("metrics are served only on the socket: {error}");
            Ok(None)
        }
        bound => bound.map(Some),
    }
}

/// `[::]` stands for every address, also on a kernel that has no IPv6.
pub async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(error)
            if address.ip().is_unspecified()
                && error.raw_os_error() == Some(libc::EAFNOSUPPORT) =>
        {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}
