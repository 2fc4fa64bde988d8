//! Programs and files that come from the system's packages.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use super::cache;
use crate::{announce, workspace};

/// Where `name` is on the `PATH`, if it is there.
pub fn find(name: &str) -> Result<Option<PathBuf>> {
    let path = workspace::shell()?.var("PATH")?;
    Ok(env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file()))
}

/// Finds a program by name or a file by absolute path, installing `packages` if it is missing.
pub fn require(name: &str, packages: &[&str]) -> Result<PathBuf> {
    if find(name)?.is_none() {
        install(packages).with_context(|| {
            let packages = packages.join(" ");
            format!(
                "{name} is missing; run `sudo apt-get install {packages}`, or install your \
                 distribution's equivalent"
            )
        })?;
    }
    find(name)?.with_context(|| format!("{name} is still missing after installing {packages:?}"))
}

/// Refreshes the machine's package lists, as far as their sources answer.
pub fn update() -> Result<()> {
    let _lock = cache::lock("apt")?;
    announce("Updating the package lists");
    // One unreachable source fails the update, yet need not matter to what comes next.
    apt_get().arg("update").status().context("cannot become root")?;
    Ok(())
}

fn install(packages: &[&str]) -> Result<()> {
    ensure!(find("apt-get")?.is_some(), "this machine has no apt-get");
    update()?;
    let _lock = cache::lock("apt")?;
    announce(format!("Installing {}", packages.join(", ")));
    let install = ["install", "--yes", "--no-install-recommends", "--no-remove"];
    let status = apt_get().args(install).args(packages).status()?;
    ensure!(status.success(), "apt-get failed ({status})");
    Ok(())
}

/// Unpacks `package` into `prefix`, with those that it needs and this machine lacks.
pub fn unpack(package: &str, prefix: &Path) -> Result<()> {
    ensure!(find("apt-get")?.is_some(), "this machine has no apt-get");
    update()?;
    announce(format!("Downloading {package}"));
    let (sh, downloads) = (workspace::shell()?, tempfile::tempdir()?);
    let downloads = downloads.path();
    sh.create_dir(downloads.join("partial"))?;
    cmd!(sh, "apt-get -qq install --download-only --reinstall --no-install-recommends {package}")
        .args(["-oDebug::NoLocking=1", "-oAPT::Sandbox::User=root"])
        .arg(format!("-oDir::Cache::archives={}", downloads.display()))
        .quiet()
        .run()?;
    for deb in sh.read_dir(downloads)?.iter().filter(|it| it.is_file()) {
        cmd!(sh, "dpkg-deb --extract {deb} {prefix}").quiet().run()?;
    }
    Ok(())
}

fn apt_get() -> Command {
    let mut command = workspace::as_root(&["DEBIAN_FRONTEND=noninteractive"], "apt-get");
    command.args(["-qq", "-o", "DPkg::Lock::Timeout=300"]);
    command
}
