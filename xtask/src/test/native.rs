//! Runs the tests that need real parallelism on this machine, as root, one after another.

use std::env;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{ONE_TEST, Options, Tally};
use crate::workspace::{Binaries, as_root};

/// Runs each of `tests` in a process of its own.
pub fn run(tests: &[String], binaries: &Binaries, options: &Options, tally: &Tally) -> Result<()> {
    let programs = binaries.get("cgwarden")?.parent().context("cgwarden is in no folder")?;
    let path = format!("PATH={}:{}", programs.display(), env::var("PATH")?);
    let suite = binaries.get("native")?;

    let run_one = |test: &str| {
        let output = as_root(&["CGWARDEN_TEST_NATIVE=1", options.setting(), &path], "timeout")
            .arg(options.deadline().as_secs().to_string())
            .arg(suite)
            .args(ONE_TEST)
            .arg(test)
            .output()
            .context("cannot become root")?;
        let printed = [output.stdout, output.stderr].concat();
        let printed = String::from_utf8_lossy(&printed);
        ensure!(output.status.success(), "{printed}\n{}", output.status);
        if options.nocapture {
            print!("{printed}");
        }
        Ok(())
    };
    for test in tests {
        tally.record(&format!("[native] {test}"), Some(Instant::now()), run_one(test));
    }
    Ok(())
}
