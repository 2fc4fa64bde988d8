//! Guest kernels, unpacked from Debian's cloud packages.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use super::cache;
use super::debian::Archive;
use crate::{announce, workspace};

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
        let (sh, archive) = (workspace::shell()?, Archive::of(self.suites)?);
        let versioned = archive
            .dependency(self.meta_package, "linux-image-")?
            .with_context(|| format!("{} depends on no kernel", self.meta_package))?;
        // Since Linux 7 the versioned package is itself only a pointer to the one with the image.
        let package = archive.dependency(&versioned, "linux-binary-")?.unwrap_or(versioned);
        let root = archive.unpack(&package)?;
        let image = cmd!(sh, "find {root} -type f -name vmlinuz* -print -quit").read()?;
        ensure!(!image.is_empty(), "{package} holds no kernel image");
        fs::create_dir(destination)?;
        Ok(sh.copy_file(image, destination.join("vmlinuz"))?)
    }
}
