//! `cgwarden config`, through the real binary. Nothing here needs root.

#![cfg(test)]

mod capacity;
mod check;
mod import;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A folder of files, in which commands run.
struct Folder(TempDir);

struct Outcome {
    stdout: String,
    stderr: String,
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self(folder)
    }

    /// Runs `cgwarden config`, which must exit with `status`.
    #[track_caller]
    fn config(&self, args: &[&str], status: i32) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cgwarden"));
        let output = command.arg("config").args(args).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
        Outcome { stdout, stderr }
    }
}

/// A good configuration, as it takes effect.
#[track_caller]
fn effective(toml: &str) -> Value {
    let outcome =
        Folder::with(&[("c.toml", toml)]).config(&["check", "c.toml", "--show", "--json"], 0);
    serde_json::from_str(&outcome.stdout).unwrap()
}
