//! Debian's packages, unpacked and never installed.
//!
//! They come from several suites, so apt runs on a private state and the machine's own is untouched.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::{apt, cache};
use crate::architecture::Architecture;
use crate::{announce, workspace};

pub const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The package lists of some suites.
pub struct Archive {
    sh: Shell,
    options: Vec<String>,
    scratch: TempDir,
}

impl Archive {
    pub fn of(suites: &[&str], architecture: Architecture) -> Result<Self> {
        let (sh, scratch) = (workspace::shell()?, tempfile::tempdir()?);
        sh.change_dir(scratch.path());
        Ok(Self { options: private_apt(&sh, suites, architecture.name())?, sh, scratch })
    }

    /// The first dependency of `package` whose name starts with `prefix`.
    pub fn dependency(&self, package: &str, prefix: &str) -> Result<Option<String>> {
        let Self { sh, options, .. } = self;
        let listing = cmd!(sh, "apt-cache {options...} depends {package}").read()?;
        let mut names = listing.lines().filter_map(|line| line.split_once("Depends: "));
        Ok(names.find(|(_, name)| name.starts_with(prefix)).map(|(_, name)| name.to_owned()))
    }

    /// The folder with the files of `package`, which lasts as long as this does.
    pub fn unpack(&self, package: &str) -> Result<PathBuf> {
        let Self { sh, options, .. } = self;
        cmd!(sh, "apt-get {options...} -qq download {package}").quiet().run()?;
        let deb = cmd!(sh, "find . -maxdepth 1 -name {package}_*.deb").read()?;
        cmd!(sh, "dpkg-deb --extract {deb} {package}").quiet().run()?;
        Ok(self.scratch.path().join(package))
    }
}

/// The folder with the programs of `package`, which is downloaded once. Installing it would start a
/// service.
pub fn programs(package: &str, suite: &str, architecture: Architecture) -> Result<PathBuf> {
    let download = |destination: &Path| {
        announce(format!("Downloading {package}"));
        let archive = Archive::of(&[suite], architecture)?;
        let root = archive.unpack(package)?;
        Ok(cmd!(archive.sh, "mv {root}/usr/bin {destination}").quiet().run()?)
    };
    cache::entry(&format!("{package}-{}", architecture.name()), download)
        .with_context(|| format!("cannot download {package}"))
}

/// Fetches the lists of `suites` into the shell's folder, and returns the options that select them.
fn private_apt(sh: &Shell, suites: &[&str], architecture: &str) -> Result<Vec<String>> {
    ensure!(apt::find("apt-get")?.is_some(), "this machine has no apt-get");
    apt::require(KEYRING, &["debian-archive-keyring"])?;
    let mut sources = String::new();
    for suite in suites {
        let mirror = if suite.ends_with("-security") {
            mirror(sh, "Debian-Security", "CGWARDEN_DEBIAN_SECURITY_MIRROR")?
        } else {
            mirror(sh, "Debian", "CGWARDEN_DEBIAN_MIRROR")?
        };
        let options = format!("arch={architecture} target=Packages signed-by={KEYRING}");
        sources += &format!("deb [{options}] {mirror} {suite} main\n");
    }
    sh.write_file("sources.list", sources)?;
    sh.write_file("status", "")?;
    sh.create_dir("lists/partial")?;
    sh.create_dir("empty")?;

    let dir = sh.current_dir();
    let dir = dir.display();
    let settings = [
        format!("Dir::Etc::sourcelist={dir}/sources.list"),
        format!("Dir::Etc::sourceparts={dir}/empty"),
        format!("Dir::Etc::preferencesparts={dir}/empty"),
        format!("Dir::State::lists={dir}/lists"),
        format!("Dir::State::status={dir}/status"),
        format!("Dir::Cache={dir}"),
        format!("APT::Architecture={architecture}"),
        "APT::Sandbox::User=root".to_owned(),
        "Acquire::Retries=3".to_owned(),
    ];
    let apt = settings.map(|setting| format!("--option={setting}")).to_vec();
    cmd!(sh, "apt-get").args(&apt).args(["-qq", "--error-on=any", "update"]).quiet().run()?;
    Ok(apt)
}

/// The archive with this label: from the environment's `setting`, or the one this machine uses.
pub fn mirror(sh: &Shell, label: &str, setting: &str) -> Result<String> {
    if let Ok(mirror) = sh.var(setting) {
        return Ok(mirror);
    }
    let (format, filter) = ("$(REPO_URI)", format!("Label: {label}"));
    let mirrors = || cmd!(sh, "apt-get indextargets --format {format} {filter}").read();
    if mirrors()?.is_empty() {
        // Labels are known only once the package lists have been fetched.
        apt::update()?;
    }
    mirrors()?.lines().next().map(Into::into).with_context(|| {
        format!("apt knows no {label} archive; set {setting} to the address of a mirror")
    })
}
