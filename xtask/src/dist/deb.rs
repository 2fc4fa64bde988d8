//! The Debian package.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use super::tree::{CONFIG, Program, Tree};
use super::{VERSION, commit_time};
use crate::{setup, workspace};

/// Packages `program` in `dir`, with a `compression` that `dpkg-deb` knows.
pub fn deb(program: Program, compression: &str, dir: &Path) -> Result<PathBuf> {
    let dpkg_deb = setup::require("dpkg-deb", &["dpkg"])?;
    let sh = workspace::shell()?;
    let staging = tempfile::tempdir()?;
    let root = staging.path();

    let mut size = 0;
    for (file, _, contents) in Tree::of(program, "/usr")?.files() {
        sh.write_file(root.join("usr").join(file), contents)?;
        size += contents.len().div_ceil(1024);
    }
    sh.write_file(root.join("etc/cgwarden/config.toml"), sh.read_file(CONFIG)?)?;

    cmd!(sh, "cp --recursive deploy/debian {root}/DEBIAN").quiet().run()?;
    let architecture = program.architecture.name();
    let control = sh.read_file("deploy/debian/control")?
        + &format!("Version: {VERSION}\nArchitecture: {architecture}\nInstalled-Size: {size}\n");
    sh.write_file(root.join("DEBIAN/control"), control)?;

    // Whatever the umask was.
    cmd!(sh, "chmod +x {root}/usr/bin/cgwarden").quiet().run()?;
    cmd!(sh, "chmod --recursive u=rwX,go=rX {root}").quiet().run()?;
    let package = dir.join(format!("cgwarden_{VERSION}_{architecture}.deb"));
    cmd!(sh, "{dpkg_deb} --root-owner-group -Z{compression} --build {root} {package}")
        .env("SOURCE_DATE_EPOCH", commit_time()?.to_string())
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok(package)
}
