//! `recommend --prometheus`, with a real one and with servers that answer badly.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use cgwarden_tests::{MIB, Output, cgwarden, number};

use super::server::{HOUR, Prometheus, now};

#[test]
fn a_deployment_s_replicas_on_two_nodes_give_one_row() {
    let (mut prometheus, now) = (Prometheus::new(), now());
    prometheus.start("");
    let url = format!("http://{}", prometheus.address);
    cgwarden(&format!("recommend --prometheus {url}")).exits(2).complains("it has no series");

    let series = |node: u64, name: &'static str, value: f64| {
        let labels = format!(r#"workload="deployment/shop/web/app",instance="node{node}""#);
        let times = (now - 30 * HOUR..=now).step_by(120);
        times.map(move |at| format!("cgwarden_workload_{name}{{{labels}}} {value} {at}"))
    };
    let of_node = |node: u64| {
        let values = [
            ("replicas", 1.0),
            ("memory_need_bytes", (node * 100 * MIB) as f64),
            ("memory_request_bytes", (1024 * MIB) as f64),
            ("cpu_cores", 0.4 / node as f64),
        ];
        values.into_iter().flat_map(move |(name, value)| series(node, name, value))
    };
    prometheus.load([1, 2].into_iter().flat_map(of_node));
    prometheus.apply_rules(now - 30 * HOUR);
    let certificate = prometheus.start_with_tls();

    let recommend = format!("recommend --json --prometheus https://{}", prometheus.address);
    cgwarden(&recommend).exits(2).complains("certificate");
    let rows = cgwarden(&format!("{recommend} --ca-file {certificate}")).succeeds().json();
    let [row] = &rows[..] else { panic!("{rows:#?}") };
    assert_eq!([&row["workload"], &row["confidence"]], ["deployment/shop/web/app", "medium"]);
    let requests = &row["recommended"]["requests"];
    assert_eq!(
        [
            number(row, "replicas"),
            number(requests, "cpu_millicores"),
            number(requests, "memory_bytes")
        ],
        [2, 420, 235 * MIB]
    );
}

/// Asks a server that gives one answer to all who have the token. None is no answer at all.
fn ask(token: &str, answer: Option<&'static str>) -> Output {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
    let address = listener.local_addr().expect("it is bound");
    thread::spawn(move || {
        let mut unanswered = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(head.take_while(|it| !it.is_empty()));
            let has_token = head.iter().any(|it| it.ends_with("Bearer good"));
            let (status, body) = match answer {
                _ if !has_token => (401, ""),
                Some(_) if head[0].contains("_request_") => (200, SIZE),
                Some(body) => (200, body),
                None => {
                    unanswered.push(stream);
                    continue;
                }
            };
            let body = body.replace("NOW", &now().to_string());
            _ = write!(stream, "HTTP/1.0 {status} X\r\n\r\n{body}");
        }
    });
    let file = tempfile::NamedTempFile::new().expect("there is room");
    fs::write(&file, token).expect("there is room");
    let (file, timeout) = (file.path().display(), if answer.is_some() { 60 } else { 1 });
    cgwarden(&format!(
        "recommend --prometheus http://{address} --token-file {file} --timeout {timeout}s --json"
    ))
}

const SIZE: &str = r#"{"data":{"result":[{"metric":{"workload":"unit/a"},"value":[NOW,"1e9"]}]}}"#;

#[test]
fn an_answer_that_is_refused_slow_broken_or_partial_is_never_read_as_zero() {
    const PARTIAL: &str = r#"{"warnings":["a store is down"],
        "data":{"result":[{"metric":{"workload":"unit/a"},"value":[NOW,"24"]}]}}"#;
    ask("bad", Some(PARTIAL)).exits(2).complains("refused with 401");
    ask("good", None).exits(2).complains("has not answered within 1s");
    ask("good", Some(r#"{"error":"too many samples"}"#)).exits(2).complains("too many samples");
    ask("good", Some(r#"{"data":{"result":[{"#)).exits(2).complains("not that of a query");

    let partial = ask("\u{feff}good\r\n", Some(PARTIAL)).succeeds().complains("a store is down");
    let advice = partial.json().remove(0);
    assert_eq!(advice["confidence"], "low");
    assert_eq!(advice["recommended"]["requests"]["memory_bytes"], 1_000_000_000);
}
