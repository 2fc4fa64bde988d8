//! Programs that are built from their published crates.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::cache;
use crate::{announce, workspace};

/// The program of the crate `name`. If it has to be built, `prepare` sets up what that takes.
pub fn program(
    name: &str,
    version: &str,
    prepare: impl FnOnce(&Shell) -> Result<()>,
) -> Result<PathBuf> {
    let build = |prefix: &Path| {
        let sh = workspace::shell()?;
        prepare(&sh)?;
        announce(format!("Building {name} {version}"));
        let install = cmd!(sh, "cargo install --quiet --locked {name}@{version} --root {prefix}");
        Ok(install.quiet().run()?)
    };
    let prefix = cache::entry(&format!("{name}-{version}"), build);
    Ok(prefix.with_context(|| format!("cannot build {name}"))?.join("bin").join(name))
}
