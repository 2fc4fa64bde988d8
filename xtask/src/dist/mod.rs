//! `cargo xtask dist`: the static binary, as a tarball, a Debian package and an image.

mod deb;
mod tree;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};
use xshell::cmd;

pub use self::deb::deb;
use self::tree::Tree;
use crate::image::Image;
use crate::{announce, rootfs, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Makes every package in `target/dist`.
pub fn run() -> Result<()> {
    let binary = static_binary()?;
    let dir = workspace::target_dir()?.join("dist");
    workspace::shell()?.remove_path(&dir)?;
    fs::create_dir_all(&dir)?;

    announce("Packaging");
    let image = dir.join(format!("cgwarden-{VERSION}-image.tar"));
    Image::agent(&binary)?.write("cgwarden", VERSION, &image)?;
    let packages = [tarball(&binary, &dir)?, deb(&binary, "xz", &dir)?, image];
    let mut sums = String::new();
    for package in packages {
        let digest = hex::encode(Sha256::digest(fs::read(&package)?));
        sums += &format!("{digest}  {}\n", package.strip_prefix(&dir)?.display());
        println!("{}", package.display());
    }
    Ok(fs::write(dir.join("SHA256SUMS"), sums)?)
}

/// Builds a release of `cgwarden` that needs no other file to run.
pub fn static_binary() -> Result<PathBuf> {
    announce("Building the static binary");
    let sh = workspace::shell()?;
    // Only the link needs the flag, and procedural macros cannot be built with it.
    workspace::cargo(&sh)
        .args(["rustc", "--locked", "--release", "--package=cgwarden", "--bin=cgwarden"])
        .args(["--", "-C", "target-feature=+crt-static"])
        .run()?;
    let binary = workspace::target_dir()?.join("release/cgwarden");
    let libraries = rootfs::libraries(&binary)?;
    ensure!(libraries.is_empty(), "the binary is not static: it needs {libraries:?}");
    Ok(binary)
}

/// It holds no folders, so unpacking it into `/usr/local` changes none of theirs.
fn tarball(binary: &Path, dir: &Path) -> Result<PathBuf> {
    let name = format!("cgwarden-{VERSION}-{}-linux", std::env::consts::ARCH);
    let path = dir.join(format!("{name}.tar.gz"));
    let mut archive = tar::Builder::new(GzEncoder::new(File::create(&path)?, Compression::best()));
    let time = commit_time()?;
    for (file, mode, contents) in Tree::of(binary, "/usr/local")?.files() {
        let mut header = tar::Header::new_gnu();
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(time);
        header.set_size(contents.len() as u64);
        archive.append_data(&mut header, Path::new(&name).join(file), contents)?;
    }
    archive.into_inner()?.finish()?;
    Ok(path)
}

/// The date of every packaged file, so that the same binary gives the same package.
fn commit_time() -> Result<u64> {
    let sh = workspace::shell()?;
    Ok(cmd!(sh, "git log -1 --format=%ct").read()?.parse()?)
}
