//! The programs that the benchmarks compare cgwarden with.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::cmd;

use super::{apt, cache, cargo, debian};
use crate::architecture::Architecture::Amd64;
use crate::{announce, workspace};

const BELOW: &str = "0.9.0";
const PYSPARK: &str = "3.5.3";

/// Bullseye is the last Debian release that packages it.
pub fn cadvisor() -> Result<PathBuf> {
    Ok(debian::programs("cadvisor", "bullseye", Amd64)?.join("cadvisor"))
}

pub fn below() -> Result<PathBuf> {
    cargo::program("below", BELOW, |sh| {
        // An older one crashes on its BPF program.
        sh.set_var("CLANG", apt::require("clang-16", &["clang-16"])?);
        apt::require("pkg-config", &["pkg-config"])?;
        apt::require("/usr/include/libelf.h", &["libelf-dev"]).map(drop)
    })
}

/// A folder with YARN's jars and those that they need. Spark's Python package ships them.
pub fn yarn_jars() -> Result<PathBuf> {
    apt::require("javac", &["default-jdk-headless"])?;
    let download = |destination: &Path| {
        let pip = apt::require("pip3", &["python3-pip"])?;
        announce("Downloading YARN");
        let (sh, scratch) = (workspace::shell()?, tempfile::tempdir()?);
        sh.change_dir(scratch.path());
        cmd!(sh, "{pip} download --quiet --no-deps pyspark=={PYSPARK}").quiet().run()?;
        sh.create_dir(destination)?;
        cmd!(sh, "tar -xf pyspark-{PYSPARK}.tar.gz -C {destination} --strip-components=3")
            .args(["--wildcards", "*/deps/jars/hadoop-client-*", "*/deps/jars/slf4j-api-*"])
            .args(["*/deps/jars/commons-logging-*"])
            .quiet()
            .run()?;
        Ok(())
    };
    cache::entry(&format!("pyspark-{PYSPARK}"), download).context("cannot download YARN")
}
