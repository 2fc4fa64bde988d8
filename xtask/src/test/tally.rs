//! Prints each verdict as it comes, and the count at the end.

use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;

/// The verdicts so far. Threads share it.
#[derive(Default)]
pub struct Tally(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    passed: usize,
    failed: Vec<String>,
    left_out: Vec<String>,
}

impl Tally {
    /// Counts and prints one verdict, with the time since `started`.
    pub fn record(&self, name: &str, started: Option<Instant>, verdict: Result<()>) {
        let took = started.map(|at| format!(" ({:.1} s)", at.elapsed().as_secs_f64()));
        let took = took.unwrap_or_default();
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match verdict {
            Ok(()) => {
                println!("ok      {name}{took}");
                counts.passed += 1;
            }
            Err(error) => {
                println!("FAILED  {name}{took}");
                format!("{error:#}").lines().for_each(|line| println!("        {line}"));
                counts.failed.push(name.to_owned());
            }
        }
    }

    /// Counts passes that have already been printed.
    pub fn add_passes(&self, passes: usize) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).passed += passes;
    }

    /// Takes note of what is not run, and why, for the end.
    pub fn leave_out(&self, what: String) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).left_out.push(what);
    }

    /// Lists the failures, prints the count, and gives the run's exit status.
    pub fn close(self) -> ExitCode {
        let Counts { passed, failed, left_out } =
            self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        println!();
        failed.iter().for_each(|name| println!("FAILED  {name}"));
        left_out.iter().for_each(|what| println!("Left out: {what}"));
        println!("{passed} passed, {} failed", failed.len());
        if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
