//! Asking a server on this machine, and reading Prometheus's text format.

use std::io::{self, Read, Write};
use std::net::TcpStream;

/// Where a daemon serves TCP unless it is told otherwise.
pub const PORT: &str = "127.0.0.1:9747";

/// The status and body of `GET route` at a TCP address, unless nothing answers there.
pub fn fetch(address: &str, route: &str) -> Option<(u16, String)> {
    exchange(TcpStream::connect(address).ok()?, route)
}

pub(crate) fn exchange(mut stream: impl Read + Write, route: &str) -> Option<(u16, String)> {
    stream.write_all(format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let response = io::read_to_string(stream).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

/// The text of one scrape.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// Scrapes the daemon at [`PORT`].
    #[track_caller]
    pub fn scrape() -> Self {
        match fetch(PORT, "/metrics") {
            Some((200, text)) => Self(text),
            other => panic!("expected metrics, found {other:?}"),
        }
    }

    /// The value of the one series of `name` whose labels contain the text `labels`, if any.
    #[track_caller]
    pub fn value(&self, name: &str, labels: &str) -> Option<f64> {
        let is_wanted =
            |line: &&str| line.split(['{', ' ']).next() == Some(name) && line.contains(labels);
        let lines: Vec<_> = self.0.lines().filter(is_wanted).collect();
        assert!(lines.len() <= 1, "expected one series, found {lines:#?}");
        lines.first()?.rsplit(' ').next()?.parse().ok()
    }

    /// The value of `name` for the cgroup at `path`.
    #[track_caller]
    pub fn of(&self, name: &str, path: impl std::fmt::Display) -> Option<f64> {
        self.value(name, &format!("=\"{path}\""))
    }

    /// The daemon's own resident memory, in bytes.
    #[track_caller]
    pub fn resident_memory(&self) -> u64 {
        self.value("cgwarden_agent_resident_memory_bytes", "").expect("it measures itself") as u64
    }
}
