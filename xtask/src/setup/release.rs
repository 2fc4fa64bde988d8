//! The last release, built from the git history.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::cmd;

use super::cache;
use crate::{announce, workspace};

const COMMIT: &str = "9a32b49ae42476ef99053de76342796158f098cf";

/// Its `cgwarden`.
pub fn release() -> Result<PathBuf> {
    let prefix = cache::entry(&format!("cgwarden-{COMMIT}"), |prefix| {
        let sh = workspace::shell()?;
        cmd!(sh, "git cat-file -e {COMMIT}").quiet().run().with_context(|| {
            format!("the release {COMMIT} is not in this clone; run `git fetch --unshallow`")
        })?;
        announce("Building the last release");
        Ok(workspace::install(&sh, &workspace::root()?, prefix)?.args(["--rev", COMMIT]).run()?)
    })?;
    Ok(prefix.join("bin/cgwarden"))
}
