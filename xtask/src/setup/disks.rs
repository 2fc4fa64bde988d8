//! The root disks of the guests that boot systemd, made from Debian's packages.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::debian::{KEYRING, mirror};
use super::{apt, cache, kubernetes_programs};
use crate::{announce, workspace};

const IMAGE: &str = "root.ext4";

const SYSTEMD: &str = include_str!("../../guest/systemd-disk.sh");
const PROGRAMS: &str = include_str!("../../guest/programs-disk.sh");

/// A disk that a guest boots systemd from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootDisk {
    /// Little else is on it.
    Systemd,
    /// It also has the suite of real programs, Docker and Podman.
    Programs,
}

impl RootDisk {
    fn name(self) -> &'static str {
        match self {
            Self::Systemd => "systemd",
            Self::Programs => "programs",
        }
    }

    /// Makes it, unless that has been done.
    pub fn image(self) -> Result<PathBuf> {
        let first = if self == Self::Programs { PROGRAMS } else { "" };
        Ok(disk(self.name(), &format!("{first}{SYSTEMD}"), None)?.join(IMAGE))
    }
}

/// A folder with the image of a Kubernetes node, and its `vmlinuz`.
pub fn node_disk(release: &str) -> Result<PathBuf> {
    let kubelet = kubernetes_programs(release)?.join("kubelet");
    disk("node", include_str!("../../cluster/node-disk.sh"), Some(&kubelet))
}

/// A disk's folder, which is made once for each version of its recipe and of its extra `program`.
fn disk(name: &str, recipe: &str, program: Option<&Path>) -> Result<PathBuf> {
    let digest = hex::encode(&Sha256::digest(format!("{recipe}{program:?}"))[..4]);
    let make = |dir: &Path| {
        apt::require("mmdebstrap", &["mmdebstrap"])?;
        apt::require(KEYRING, &["debian-archive-keyring"])?;
        announce(format!("Making the disk of the {name} guest"));
        let sh = workspace::shell()?;
        let mirror = mirror(&sh, "Debian", "CGWARDEN_DEBIAN_MIRROR")?;
        fs::create_dir(dir)?;
        File::create(dir.join(IMAGE))?.set_len(4 << 30)?;
        let status = workspace::as_root(&[&format!("PATH={}", sh.var("PATH")?)], "sh")
            .args(["-c", recipe, name])
            .arg(dir.join(IMAGE))
            .args([&mirror, KEYRING])
            .args(program)
            .status()?;
        ensure!(status.success(), "its recipe failed ({status})");
        Ok(())
    };
    cache::entry(&format!("{name}-{digest}"), make)
        .with_context(|| format!("cannot make the disk of the {name} guest"))
}
