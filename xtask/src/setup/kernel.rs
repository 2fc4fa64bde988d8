//! Guest kernels, unpacked from Debian's packages.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use super::debian::Archive;
use super::{apt, cache};
use crate::architecture::Architecture;
use crate::{announce, workspace};

/// What a guest needs for its disk. Only some kernels have that built in.
const DRIVERS: [&str; 3] = ["crc32c_generic", "ext4", "nvme"];

/// A kernel series that Debian ships.
#[derive(Debug)]
pub struct Kernel {
    /// What the cache calls it.
    pub name: &'static str,
    /// The suites to look in.
    pub suites: &'static [&'static str],
    /// The package that depends on the current point release; older ones leave the archive.
    pub meta_package: &'static str,
    /// What it runs on.
    pub architecture: Architecture,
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

    /// The modules that a guest must load, whose names sort in that order.
    pub fn modules(&self) -> Result<Vec<PathBuf>> {
        let mut files = workspace::shell()?.read_dir(self.image()?.with_file_name(""))?;
        files.retain(|file| file.extension().is_some_and(|it| it == "ko"));
        Ok(files)
    }

    fn download(&self, destination: &Path) -> Result<()> {
        announce(format!("Downloading the {} kernel", self.name));
        let (sh, archive) = (workspace::shell()?, Archive::of(self.suites, self.architecture)?);
        let versioned = archive
            .dependency(self.meta_package, "linux-image-")?
            .with_context(|| format!("{} depends on no kernel", self.meta_package))?;
        // Since Linux 7 the versioned package is itself only a pointer to the one with the image.
        let release = versioned.trim_start_matches("linux-image-").to_owned();
        let package = archive.dependency(&versioned, "linux-binary-")?.unwrap_or(versioned);
        let root = archive.unpack(&package)?;
        let image = cmd!(sh, "find {root} -type f -name vmlinuz* -print -quit").read()?;
        ensure!(!image.is_empty(), "{package} holds no kernel image");
        fs::create_dir(destination)?;
        sh.copy_file(image, destination.join("vmlinuz"))?;
        if self.meta_package.contains("cloud-amd64") {
            return Ok(());
        }
        unpack_drivers(&root, &release, destination)
    }
}

fn unpack_drivers(root: &Path, release: &str, destination: &Path) -> Result<()> {
    apt::require("depmod", &["kmod"])?;
    apt::require("xz", &["xz-utils"])?;
    let sh = workspace::shell()?;
    let base = if root.join("lib").exists() { root.to_owned() } else { root.join("usr") };
    cmd!(sh, "depmod --basedir {base} {release}").quiet().run()?;
    let steps = cmd!(sh, "modprobe --dirname {base} --set-version {release} --show-depends --all")
        .args(DRIVERS)
        .read()?;
    let mut seen = HashSet::new();
    let files = steps.lines().filter_map(|line| line.strip_prefix("insmod ")?.split(' ').next());
    for (number, file) in files.filter(|file| seen.insert(*file)).enumerate() {
        let module = cmd!(sh, "xz --decompress --stdout --force {file}").output()?.stdout;
        sh.write_file(destination.join(format!("{number:02}.ko")), module)?;
    }
    Ok(())
}
