//! Members that are slow, stale or no agents at all.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::json;

use super::{Node, Submitter, counts};

/// A server that sends `response` to each request, and then keeps the connection open.
fn impostor(response: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let mut held = Vec::new();
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            // The client hangs up on one that is too long.
            let _ = stream.write_all(response.as_bytes());
            held.push(stream);
        }
    });
    address
}

fn answering(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn members_that_answer_slowly_or_with_rubbish_are_named_and_hold_up_nobody() {
    let good = Node::start(2);
    let mut old = good.headroom_once("it answers", |_| true);
    old["age_ns"] = json!(31_000_000_000_u64);
    let cases = [
        (String::new(), "no answer within 8s"),
        (answering("200 OK", &old.to_string())[..80].to_owned(), "no answer within 8s"),
        ("SSH-2.0-OpenSSH\r\n".to_owned(), "no answer: invalid HTTP"),
        (answering("500 Oops", ""), "it answered 500"),
        (answering("200 OK", "<html>"), "not a report"),
        (answering("200 OK", "{}"), "not a report: missing field"),
        (answering("200 OK", r#"{"capacity":{"\u001b[2J":1}}"#), "not a report"),
        (answering("200 OK", &" ".repeat(100_000)), "larger than a report"),
        (answering("200 OK", &old.to_string()), "stale"),
    ];
    let addresses = cases.each_ref().map(|(response, _)| impostor(response.clone()));
    let bad = addresses.each_ref().map(String::as_str);
    // The good one comes last, so it is heard only if all are asked at once.
    let submitter = Submitter::of(&[("bad", &bad[1..]), ("mixed", &[bad[0], &good.host])]);

    let plan = submitter.plan("--count 10 --timeout 8s", 0);

    assert_eq!(counts(&plan), [0, 10]);
    let left_out = [1, 0].map(|index| plan["sub_clusters"][index]["left_out"].as_array().unwrap());
    let left_out: Vec<_> = left_out.into_iter().flatten().collect();
    assert_eq!(left_out.len(), cases.len());
    for ((it, address), (_, reason)) in left_out.into_iter().zip(bad).zip(cases) {
        assert!(it["node"] == address && it["reason"].as_str().unwrap().contains(reason), "{it}");
    }

    let none = Submitter::of(&[("bad", &bad[2..8])]).place("").exits(2).prints("Placed 0 of 1");
    assert!(!none.stdout.contains('\x1b'));
}
