//! One request on the daemon's socket. It may take any time, for as long as the daemon shows life.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{Request, Response, header};
use bytes::Bytes;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use super::{ClientError, transport};

/// How long a request is under way before the daemon is probed, and the time between probes.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// How long the daemon has to answer a probe.
pub const PROBE_TIMEOUT_SECONDS: u32 = 10;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub async fn send(socket: &Path, request: Request<Body>) -> Result<Response<Bytes>, ClientError> {
    tokio::select! {
        biased;
        response = exchange(socket, request) => response,
        () = silence(socket) => Err(ClientError::Silent(socket.to_owned())),
    }
}

async fn exchange(socket: &Path, request: Request<Body>) -> Result<Response<Bytes>, ClientError> {
    let stream = TokioIo::new(connect(socket).await.map_err(transport)?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(transport)?;
    tokio::spawn(connection);
    whole(sender.send_request(request).await.map_err(transport)?.map(Body::new)).await
}

/// Waits for all of the body.
pub async fn whole(response: Response<Body>) -> Result<Response<Bytes>, ClientError> {
    let (head, body) = response.into_parts();
    Ok(Response::from_parts(head, to_bytes(body, usize::MAX).await.map_err(transport)?))
}

/// Waits for room in the listener's backlog. That it connects says nothing: the kernel does that.
async fn connect(socket: &Path) -> io::Result<UnixStream> {
    loop {
        match UnixStream::connect(socket).await {
            Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(RETRY_INTERVAL).await,
            connected => return connected,
        }
    }
}

/// Returns once a probe has gone unanswered.
async fn silence(socket: &Path) {
    loop {
        sleep(PROBE_INTERVAL).await;
        let mut answer = pin!(probe(socket));
        // Seconds are counted one by one, lest the time for which this process is stopped count too.
        let mut seconds = 0;
        while timeout(Duration::from_secs(1), &mut answer).await.is_err() {
            seconds += 1;
            if seconds == PROBE_TIMEOUT_SECONDS {
                return;
            }
        }
    }
}

/// Returns once the daemon has answered a request that waits for nothing.
async fn probe(socket: &Path) {
    let ask = async || {
        let request = Request::get("/v1/agent").header(header::HOST, "localhost");
        exchange(socket, request.body(Body::empty()).map_err(transport)?).await
    };
    while ask().await.is_err() {
        sleep(RETRY_INTERVAL).await;
    }
}
