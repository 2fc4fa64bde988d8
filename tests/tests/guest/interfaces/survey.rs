//! Asks the daemon and the commands, and notes the shape of what they answer.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use cgwarden_tests::{Daemon, Metrics, PORT, cgwarden, fetch};
use serde_json::Value;

use super::list::List;

#[derive(Default)]
pub struct Survey {
    pub found: List,
}

impl Survey {
    /// Notes the fields of each object in `answer`, under the path to that object.
    pub fn note(&mut self, subject: &str, answer: &Value) {
        match answer {
            Value::Array(items) => items.iter().for_each(|item| self.note(subject, item)),
            Value::Object(fields) => {
                self.found.add(subject, fields.keys());
                // The keys within an event's readings are not promised.
                for (key, value) in fields.iter().filter(|(key, _)| *key != "readings") {
                    self.note(&format!("{subject} .{key}"), value);
                }
            }
            _ => {}
        }
    }

    pub fn command(&mut self, arguments: &str) {
        let name = arguments.split(' ').next().unwrap();
        let lines = cgwarden(&format!("{arguments} --json")).json();
        self.note(&format!("cgwarden {name}"), &lines.into());
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) {
        let (status, body) = Daemon::fetch(target);
        assert_eq!(status, 200, "GET {target}: {body}");
        let route = target.split('?').next().unwrap();
        self.note(&format!("GET {route}"), &serde_json::from_str(&body).unwrap_or_default());
        if let Some((200, _)) = fetch(PORT, target) {
            self.found.add("GET on TCP", [route]);
        }
    }

    #[track_caller]
    pub fn post(&mut self, route: &str, body: &Value) -> Value {
        let body = body.to_string();
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        let request = format!("POST {route} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
        let mut socket = UnixStream::connect(Daemon::SOCKET).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        let response = io::read_to_string(socket).unwrap();
        assert_eq!(response.split(' ').nth(1), Some("200"), "{request}\n{response}");
        let answer = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        self.note(&format!("POST {route}"), &answer);
        answer
    }

    /// Notes each metric's type and labels.
    pub fn scrape(&mut self) {
        for line in Metrics::scrape().0.lines() {
            if let Some((name, kind)) =
                line.strip_prefix("# TYPE ").and_then(|it| it.split_once(' '))
            {
                self.found.add(name, [format!("({kind})")]);
            } else if !line.starts_with('#') {
                let (name, rest) = line.split_once(['{', ' ']).unwrap();
                let labels = rest.split("\",").filter_map(|pair| Some(pair.split_once("=\"")?.0));
                self.found.add(name, labels);
            }
        }
    }
}
