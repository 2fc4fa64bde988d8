//! The root disk of the guests that boot systemd, made from Debian's packages.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::kernel::{KEYRING, mirror};
use super::{apt, cache};
use crate::{announce, workspace};

const RECIPE: &str = include_str!("../../guest/systemd-disk.sh");
const IMAGE: &str = "root.ext4";

/// The disk's image, which is made once for each version of the recipe.
pub fn systemd_disk() -> Result<PathBuf> {
    let digest = hex::encode(&Sha256::digest(RECIPE)[..4]);
    let dir = cache::entry(&format!("systemd-{digest}"), make);
    Ok(dir.context("cannot make the disk of the systemd guest")?.join(IMAGE))
}

fn make(dir: &Path) -> Result<()> {
    apt::require("mmdebstrap", &["mmdebstrap"])?;
    apt::require(KEYRING, &["debian-archive-keyring"])?;
    announce("Making the disk of the systemd guest");
    let sh = workspace::shell()?;
    let mirror = mirror(&sh, "Debian", "CGWARDEN_DEBIAN_MIRROR")?;
    fs::create_dir(dir)?;
    File::create(dir.join(IMAGE))?.set_len(2 << 30)?;
    let status = workspace::as_root(&[&format!("PATH={}", sh.var("PATH")?)], "sh")
        .args(["-c", RECIPE, "systemd-disk.sh"])
        .arg(dir.join(IMAGE))
        .args([&mirror, KEYRING])
        .status()?;
    ensure!(status.success(), "its recipe failed ({status})");
    Ok(())
}
