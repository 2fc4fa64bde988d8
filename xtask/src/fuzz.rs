//! `cargo xtask fuzz`: the parsers under cargo-fuzz.

use anyhow::{Context, Result};
use xshell::cmd;

use crate::{announce, setup, workspace};

/// For how long to fuzz.
#[derive(clap::Args)]
pub struct Fuzz {
    /// For how long, once it is built
    #[arg(long, default_value_t = 10)]
    minutes: u16,
}

impl Fuzz {
    /// Stops at the first finding. The corpus is kept for the next run.
    pub fn run(&self) -> Result<()> {
        let (sh, cargo_fuzz) = (workspace::shell()?, setup::cargo_fuzz()?);
        let work = workspace::target_dir()?.join("fuzz");
        let corpus = sh.create_dir(work.join("corpus"))?;
        let seconds = (60 * u32::from(self.minutes.max(1))).to_string();
        announce("Fuzzing");
        // The parsers are safe Rust, and a sanitizer would take a nightly compiler.
        cmd!(sh, "{cargo_fuzz} run --sanitizer none --codegen-units 16 --target-dir {work} parsers")
            .args([&corpus, &sh.current_dir().join("fuzz/seeds")])
            .args(["--", "-timeout=10", "-max_len=8192", &format!("-max_total_time={seconds}")])
            .arg(format!("-artifact_prefix={}/", work.display()))
            // Optimising all that the parsers never call would take longer than the run.
            .envs([("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1"), ("CARGO_PROFILE_RELEASE_LTO", "off")])
            .env("CARGO_PROFILE_RELEASE_STRIP", "false")
            .quiet()
            .run()
            .context("mend the finding, and keep its input in fuzz/seeds")
    }
}
