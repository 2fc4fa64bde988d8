//! `cargo xtask dist`: the static binaries, as tarballs, Debian packages and one image.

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
pub use self::tree::Program;
use self::tree::Tree;
use crate::architecture::Architecture::{self, Amd64, Arm64};
use crate::image::Image;
use crate::{announce, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Makes every package in `target/dist`.
pub fn run() -> Result<()> {
    let binaries = [(Amd64, static_binary(Amd64)?), (Arm64, static_binary(Arm64)?)];
    let dir = workspace::target_dir()?.join("dist");
    workspace::shell()?.remove_path(&dir)?;
    fs::create_dir_all(&dir)?;

    announce("Packaging");
    let image = dir.join(format!("cgwarden-{VERSION}-image.tar"));
    Image::agent(&binaries)?.write("cgwarden", VERSION, &image)?;
    let mut packages = vec![image];
    for (architecture, binary) in &binaries {
        let program = Program { architecture: *architecture, binary, native: &binaries[0].1 };
        packages.extend([tarball(program, &dir)?, deb(program, "xz", &dir)?]);
    }
    let mut sums = String::new();
    for package in packages {
        let digest = hex::encode(Sha256::digest(fs::read(&package)?));
        sums += &format!("{digest}  {}\n", package.strip_prefix(&dir)?.display());
        println!("{}", package.display());
    }
    Ok(fs::write(dir.join("SHA256SUMS"), sums)?)
}

/// Builds a release of `cgwarden` that needs no other file to run.
pub fn static_binary(architecture: Architecture) -> Result<PathBuf> {
    announce(format!("Building the static binary for {}", architecture.name()));
    let sh = workspace::shell()?;
    // Only the link needs the flag, and procedural macros cannot be built with it.
    architecture
        .select(workspace::cargo(&sh).arg("rustc"))?
        .args(["--locked", "--release", "--package=cgwarden", "--bin=cgwarden"])
        .args(["--", "-C", "target-feature=+crt-static"])
        .run()?;
    let binary = workspace::target_dir()?.join(architecture.folder()).join("release/cgwarden");
    let links = cmd!(sh, "readelf --dynamic {binary}").read()?;
    ensure!(!links.contains("(NEEDED)"), "the binary is not static:\n{links}");
    Ok(binary)
}

/// It holds no folders, so unpacking it into `/usr/local` changes none of theirs.
fn tarball(program: Program, dir: &Path) -> Result<PathBuf> {
    let name = format!("cgwarden-{VERSION}-{}-linux", program.architecture.machine());
    let path = dir.join(format!("{name}.tar.gz"));
    let mut archive = tar::Builder::new(GzEncoder::new(File::create(&path)?, Compression::best()));
    let time = commit_time()?;
    for (file, mode, contents) in Tree::of(program, "/usr/local")?.files() {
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
