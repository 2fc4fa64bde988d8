//! Debian's Prometheus. It is only unpacked, since installing it would start a service.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::cmd;

use super::cache;
use super::kernel::private_apt;
use crate::{announce, workspace};

/// The folder with `prometheus` and `promtool`, which are downloaded once.
pub fn prometheus() -> Result<PathBuf> {
    cache::entry("prometheus", download).context("cannot download Prometheus")
}

fn download(destination: &Path) -> Result<()> {
    announce("Downloading Prometheus");
    let sh = workspace::shell()?;
    let scratch = tempfile::tempdir()?;
    sh.change_dir(scratch.path());
    let apt = private_apt(&sh, &["bookworm"])?;
    cmd!(sh, "apt-get {apt...} -qq download prometheus").quiet().run()?;
    let deb = cmd!(sh, "find . -maxdepth 1 -name *.deb").read()?;
    cmd!(sh, "dpkg-deb --extract {deb} root").quiet().run()?;
    Ok(cmd!(sh, "mv root/usr/bin {destination}").quiet().run()?)
}
