//! An engine that is absent, silent or answers with rubbish.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::{fs, thread};

use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden, number, stat};

const SOCKET: &str = "/tmp/engine.sock";

/// Answers every request so, or else never.
fn serve(answer: Option<String>) {
    _ = fs::remove_file(SOCKET);
    let listener = UnixListener::bind(SOCKET).unwrap();
    thread::spawn(move || {
        let mut held = Vec::new();
        for mut stream in listener.incoming().flatten() {
            _ = stream.read(&mut [0; 4096]);
            match &answer {
                Some(answer) => _ = stream.write_all(answer.as_bytes()),
                None => held.push(stream),
            }
        }
    });
}

fn http(status: u16, body: &str) -> Option<String> {
    Some(format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
}

#[test]
fn accounting_goes_on_and_a_resize_is_refused_with_the_cause() {
    let _daemon = Daemon::start(&format!("docker.socket = 'unix://{SOCKET}'"));
    let cgroup = Cgroup::create(&format!("/docker/{}", "abcd".repeat(16)));
    let _holder = cgroup.start("workload hold --mib 16");
    let is_refused = |cause: &str| {
        let refusal =
            cgwarden(&format!("resize {cgroup} --set memory=64Mi")).exits(1).complains(cause);
        assert!(!refusal.stderr.contains('\x1b'));
        let row = stat(cgroup.path()).row(&cgroup);
        assert!(number(&row, "memory_bytes") > 16 * MIB && row["name"] == "docker/abcdabcdabcd");
        assert_eq!(cgroup.memory_limit(), None);
    };

    is_refused("Docker cannot be reached at /tmp/engine.sock");
    stat("abcdab").row(&cgroup);
    cgwarden("stat web").exits(2).complains("Names may be missing, as Docker cannot be reached");
    for (answer, cause) in [
        (Some("rubbish\r\n\r\n".to_owned()), "Docker"),
        (http(200, "<html>"), "makes no sense"),
        (http(200, r#"{"ApiVersion": "1.45"}"#), "makes no sense"),
        (http(500, r#"{"message": "\u001b[2Jno"}"#), "turned the request down"),
        (None, "did not answer in time"),
    ] {
        serve(answer);
        is_refused(cause);
    }
}
