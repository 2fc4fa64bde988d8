//! What a finished command left: its status and its output.

use std::fmt;

use serde_json::Value;

/// A finished command. Its assertions chain, and show everything when they fail.
#[derive(Clone)]
pub struct Output {
    /// The command line.
    pub command: String,
    /// The exit status as a shell reports it: 128 and the signal, if one ended the command.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected exit status {status} from {self}");
        self
    }

    /// Asserts exit status 0.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts that the standard output contains `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on the stdout of {self}");
        self
    }

    /// Asserts that the standard error contains `text`.
    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on the stderr of {self}");
        self
    }

    /// The standard output, as one JSON value a line.
    #[track_caller]
    pub fn json(&self) -> Vec<Value> {
        match self.stdout.lines().map(serde_json::from_str).collect() {
            Ok(values) => values,
            Err(error) => panic!("expected JSON lines ({error}) from {self}"),
        }
    }

    /// The last JSON line whose `cgroup` field is this path.
    #[track_caller]
    pub fn row(&self, cgroup: impl fmt::Display) -> Value {
        let cgroup = cgroup.to_string();
        let row = self.json().into_iter().rfind(|row| row["cgroup"] == cgroup);
        let Some(row) = row else { panic!("expected a line about {cgroup} from {self}") };
        row
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\n--- status {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
