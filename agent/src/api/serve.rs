//! Serves a router to clients that may be slow, greedy or many.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::map_request_with_state;
use axum::serve::Listener;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::{Notify, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::error::ApiError;
use super::socket::Credentials;

/// The most that a request's line and headers may take together.
const HEAD_BYTES: usize = 16 << 10;

/// The most that is held for a client that is slow to read.
const BUFFER_BYTES: usize = 64 << 10;

/// How many connections one user other than root may have. All of them together get half.
const MAX_MEMBER_CONNECTIONS: usize = 128;

/// What a listener's clients are allowed.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// How many are served at once. One more from the network ends the oldest of the host that has the
    /// most, so that no host can keep out another. Any other waits.
    pub connections: usize,
    pub body_bytes: usize,
    /// For how long a request's head may be in coming, and then its body.
    pub read_timeout: Duration,
    /// For how long a connection lasts from its latest request, the response included.
    pub lifetime: Option<Duration>,
}

impl Allowance {
    /// For anyone who can reach a port.
    pub const PUBLIC: Self = Self {
        connections: 32,
        body_bytes: 1 << 10,
        read_timeout: Duration::from_secs(20),
        lifetime: Some(Duration::from_secs(30)),
    };

    /// For root. Each `run` that waits in a queue holds a connection for as long as it takes, and
    /// must not keep out the one that makes room.
    pub const SOCKET: Self = Self {
        connections: 16_384,
        body_bytes: 1 << 20,
        read_timeout: Duration::from_secs(30),
        lifetime: None,
    };
}

/// Where a connection comes from.
pub trait Peer {
    fn host(&self) -> Option<IpAddr> {
        None
    }

    fn credentials(&self) -> Option<Credentials> {
        None
    }
}

impl Peer for std::net::SocketAddr {
    fn host(&self) -> Option<IpAddr> {
        Some(self.ip())
    }
}

impl Peer for Credentials {
    fn credentials(&self) -> Option<Credentials> {
        Some(*self)
    }
}

/// Never returns.
pub async fn serve(mut listener: impl Listener<Addr: Peer>, router: Router, allowance: Allowance) {
    let refuse = |status, why| async move || ApiError::new(status, why);
    let router = router
        .fallback(refuse(StatusCode::NOT_FOUND, "no such route is served here"))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "use another method"))
        .layer(DefaultBodyLimit::disable())
        .layer(map_request_with_state(allowance, receive_body));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(allowance.read_timeout)
        .max_header_size(HEAD_BYTES)
        .max_buf_size(BUFFER_BYTES);
    let permits = Arc::new(Semaphore::new(allowance.connections));
    let (mut open, mut of_members) = (Vec::new(), Vec::new());
    loop {
        let (stream, peer) = listener.accept().await;
        open.retain(|(_, task): &(_, AbortHandle)| !task.is_finished());
        let credentials = peer.credentials();
        let member = credentials.filter(|it| !it.is_trusted()).map(|it| it.uid);
        of_members.retain(|(_, task): &(_, AbortHandle)| !task.is_finished());
        let is_greedy =
            |uid| of_members.iter().filter(|it| it.0 == uid).count() >= MAX_MEMBER_CONNECTIONS;
        if member.is_some_and(|it| is_greedy(it) || of_members.len() >= allowance.connections / 2) {
            continue;
        }
        if permits.available_permits() == 0 {
            evict_one(&mut open);
        }
        let Ok(permit) = Arc::clone(&permits).acquire_owned().await else { return };
        let (requested, service) =
            (Arc::new(Notify::new()), TowerToHyperService::new(router.clone()));
        let noted = Arc::clone(&requested);
        let service = service_fn(move |mut request: Request<Incoming>| {
            if let Some(credentials) = credentials {
                request.extensions_mut().insert(credentials);
            }
            noted.notify_one();
            service.call(request)
        });
        let connection = http.serve_connection(TokioIo::new(stream), service);
        let task = tokio::spawn(async move {
            let lifetime = allowance.lifetime.unwrap_or(Duration::MAX);
            tokio::select! {
                // How a connection ends is the client's affair, and would let it fill the log.
                _ = connection => {}
                () = async { while timeout(lifetime, requested.notified()).await.is_ok() {} } => {}
            }
            drop(permit);
        });
        of_members.extend(member.map(|uid| (uid, task.abort_handle())));
        open.extend(peer.host().map(|host| (host, task.abort_handle())));
    }
}

/// Closes the oldest connection of the host that has the most. `open` has the oldest first.
fn evict_one(open: &mut Vec<(IpAddr, AbortHandle)>) {
    let count = |host| open.iter().filter(|(other, _)| *other == host).count();
    if let Some(index) = (0..open.len()).rev().max_by_key(|index| count(open[*index].0)) {
        open.remove(index).1.abort();
    }
}

/// Takes in the whole body, so that no route waits on a client.
async fn receive_body(
    State(Allowance { body_bytes, read_timeout, .. }): State<Allowance>,
    request: Request,
) -> Result<Request, ApiError> {
    let too_large = || {
        let error = format!("a request's body may have at most {body_bytes} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error)
    };
    let (head, body) = request.into_parts();
    if body.size_hint().lower() > body_bytes as u64 {
        return Err(too_large());
    }
    match timeout(read_timeout, Limited::new(body, body_bytes).collect()).await {
        Ok(Ok(body)) => Ok(Request::from_parts(head, Body::from(body.to_bytes()))),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(ApiError::new(StatusCode::BAD_REQUEST, error)),
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to come")),
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use axum::routing::{get, post};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    const SHORT_TIMEOUT: Duration = Duration::from_millis(50);
    const LONG_TIMEOUTS: Allowance =
        Allowance { read_timeout: Duration::from_secs(60), lifetime: None, ..Allowance::PUBLIC };

    async fn start(allowance: Allowance) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let router = Router::new()
            .route("/echo", post(async |body: String| body))
            .route("/never", get(std::future::pending::<()>));
        tokio::spawn(serve(listener, router, allowance));
        address
    }

    async fn send(address: SocketAddr, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    /// All that comes until the server closes or resets the connection.
    async fn answer(mut stream: TcpStream) -> String {
        let mut answer = Vec::new();
        let _ = timeout(Duration::from_secs(30), stream.read_to_end(&mut answer)).await.unwrap();
        String::from_utf8(answer).unwrap()
    }

    fn echo(rest: &str) -> String {
        format!("POST /echo HTTP/1.1\r\nconnection: close\r\n{rest}")
    }

    #[tokio::test]
    async fn what_is_too_large_is_refused_without_waiting_for_the_rest() {
        let address = start(Allowance { body_bytes: 4, ..LONG_TIMEOUTS }).await;
        for (rest, status) in [
            ("content-length: 4\r\n\r\nfour", " 200 "),
            ("content-length: 5\r\n\r\n", " 413 "),
            ("transfer-encoding: chunked\r\n\r\n5\r\nfive!\r\n", " 413 "),
            (&format!("cookie: {}", "x".repeat(HEAD_BYTES)), " 431 "),
        ] {
            let answer = answer(send(address, &echo(rest)).await).await;
            assert!(answer.contains(status), "{answer}");
        }
    }

    #[tokio::test]
    async fn a_wrong_route_or_method_fails_like_any_other_request() {
        let address = start(Allowance::PUBLIC).await;
        for (route, status) in [("/nowhere", " 404 "), ("/echo", " 405 ")] {
            let answer =
                answer(send(address, &format!("GET {route} HTTP/1.0\r\n\r\n")).await).await;
            assert!(answer.contains(status) && answer.contains(r#"{"error":"#), "{answer}");
        }
    }

    #[tokio::test]
    async fn a_client_that_stalls_is_cut_off() {
        let address = start(Allowance { read_timeout: SHORT_TIMEOUT, ..LONG_TIMEOUTS }).await;
        assert_eq!(answer(send(address, "").await).await, "");
        assert_eq!(answer(send(address, "GET /never HT").await).await, "");
        let half = send(address, &echo("content-length: 4\r\n\r\nha")).await;
        assert!(answer(half).await.contains(" 408 "));
    }

    #[tokio::test]
    async fn a_connection_ends_with_its_lifetime() {
        let address = start(Allowance { lifetime: Some(SHORT_TIMEOUT), ..LONG_TIMEOUTS }).await;
        assert_eq!(answer(send(address, "GET /never HTTP/1.1\r\n\r\n").await).await, "");
    }

    /// A new one for each report would fill the connection tracking of a large cluster.
    #[tokio::test]
    async fn a_public_connection_serves_one_request_after_another() {
        let mut stream =
            send(start(Allowance::PUBLIC).await, "GET /nowhere HTTP/1.1\r\n\r\n").await;
        stream.readable().await.unwrap();

        stream.write_all(echo("\r\n").as_bytes()).await.unwrap();

        assert!(answer(stream).await.contains(" 200 "));
    }

    #[tokio::test]
    async fn a_host_that_takes_every_connection_loses_its_own_and_keeps_nobody_out() {
        let address = start(Allowance { connections: 3, ..LONG_TIMEOUTS }).await;
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
        let mut slow_probe = socket.connect(address).await.unwrap();

        let mut flood = Vec::new();
        for request in ["", "GET /never HTTP/1.1\r\n\r\n"].repeat(20) {
            flood.push(send(address, request).await);
        }

        assert!(answer(send(address, &echo("\r\n")).await).await.contains(" 200 "));
        slow_probe.write_all(echo("\r\n").as_bytes()).await.unwrap();
        assert!(answer(slow_probe).await.contains(" 200 "));
    }
}
