//! Guest kernels, unpacked from Debian's cloud packages.
//!
//! They come from several suites, so apt runs on a private state and the machine's own is untouched.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::{apt, cache};
use crate::{announce, workspace};

pub(super) const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A kernel series that Debian ships.
#[derive(Debug)]
pub struct Kernel {
    /// What the cache calls it.
    pub name: &'static str,
    /// The suites to look in.
    pub suites: &'static [&'static str],
    /// The package that depends on the current point release; older ones leave the archive.
    pub meta_package: &'static str,
}

impl Kernel {
    /// The bootable image, which is downloaded once.
    pub fn image(&self) -> Result<PathBuf> {
        let dir = cache::entry(&format!("linux-{}", self.name), |dir| self.download(dir));
        let dir = dir.with_context(|| {
            format!("cannot download the {} kernel; pass your own with --kernel", self.name)
        })?;
        Ok(dir.join("vmlinuz"))
    }

    fn download(&self, destination: &Path) -> Result<()> {
        announce(format!("Downloading the {} kernel", self.name));
        let sh = workspace::shell()?;
        let scratch = tempfile::tempdir()?;
        sh.change_dir(scratch.path());
        let apt = &private_apt(&sh, self.suites)?;

        // Since Linux 7 the versioned package is itself only a pointer to the one with the image.
        let dependency = |package: &str, prefix: &str| -> Result<Option<String>> {
            let listing = cmd!(sh, "apt-cache {apt...} depends {package}").read()?;
            let mut names = listing.lines().filter_map(|line| line.split_once("Depends: "));
            Ok(names.find(|(_, name)| name.starts_with(prefix)).map(|(_, name)| name.to_owned()))
        };
        let versioned = dependency(self.meta_package, "linux-image-")?
            .with_context(|| format!("{} depends on no kernel", self.meta_package))?;
        let package = dependency(&versioned, "linux-binary-")?.unwrap_or(versioned);
        cmd!(sh, "apt-get {apt...} -qq download {package}").quiet().run()?;

        let deb = cmd!(sh, "find . -maxdepth 1 -name *.deb").read()?;
        cmd!(sh, "dpkg-deb --extract {deb} root").quiet().run()?;
        let image = cmd!(sh, "find root -type f -name vmlinuz* -print -quit").read()?;
        ensure!(!image.is_empty(), "{package} holds no kernel image");
        fs::create_dir(destination)?;
        Ok(sh.copy_file(image, destination.join("vmlinuz"))?)
    }
}

/// Fetches the lists of `suites` into the shell's folder, and returns the options that select them.
pub(super) fn private_apt(sh: &Shell, suites: &[&str]) -> Result<Vec<String>> {
    ensure!(apt::find("apt-get")?.is_some(), "this machine has no apt-get");
    apt::require(KEYRING, &["debian-archive-keyring"])?;
    let mut sources = String::new();
    for suite in suites {
        let mirror = if suite.ends_with("-security") {
            mirror(sh, "Debian-Security", "CGWARDEN_DEBIAN_SECURITY_MIRROR")?
        } else {
            mirror(sh, "Debian", "CGWARDEN_DEBIAN_MIRROR")?
        };
        let options = format!("arch=amd64 target=Packages signed-by={KEYRING}");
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
        "APT::Architecture=amd64".to_owned(),
        "APT::Sandbox::User=root".to_owned(),
        "Acquire::Retries=3".to_owned(),
    ];
    let apt = settings.map(|setting| format!("--option={setting}")).to_vec();
    cmd!(sh, "apt-get").args(&apt).args(["-qq", "--error-on=any", "update"]).quiet().run()?;
    Ok(apt)
}

/// The archive with this label: from the environment's `setting`, or the one this machine uses.
pub(super) fn mirror(sh: &Shell, label: &str, setting: &str) -> Result<String> {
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
