//! What stable Rust lacks for other targets: for BPF, the sources of `core` and a linker.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::cmd;

use super::{apt, cache, conda};
use crate::{announce, workspace};

/// The compiler's release, such as `1.95.0`.
pub fn rustc_version() -> Result<String> {
    rustc_says("release")
}

fn rustc_says(key: &str) -> Result<String> {
    let sh = workspace::shell()?;
    let about = cmd!(sh, "rustc -vV").read()?;
    let value = about.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("`rustc -vV` names no {key}"))?.to_owned())
}

fn rustc_sysroot() -> Result<PathBuf> {
    let sh = workspace::shell()?;
    Ok(cmd!(sh, "rustc --print sysroot").read()?.into())
}

/// Installs the standard library for `target`, if it is missing.
pub fn standard_library(target: &str) -> Result<()> {
    if !rustc_sysroot()?.join("lib/rustlib").join(target).exists() {
        announce(format!("Installing the standard library for {target}"));
        let sh = workspace::shell()?;
        cmd!(sh, "rustup target add {target}").quiet().run()?;
    }
    Ok(())
}

/// The standard library's sources, at the compiler's version.
pub struct CoreSources {
    /// The compiler's sysroot, or a folder that is laid out like one.
    prefix: PathBuf,
}

impl CoreSources {
    /// Where a sysroot keeps them.
    pub const LIBRARY: &str = "lib/rustlib/src/rust/library";

    /// Where they may be: in the sysroot, and in the cache.
    fn places() -> Result<[Self; 2]> {
        Ok([rustc_sysroot()?, cache::dir()?.join(Self::cache_name()?)]
            .map(|prefix| Self { prefix }))
    }

    fn cache_name() -> Result<String> {
        Ok(format!("rust-src-{}", rustc_version()?))
    }

    /// Those that are installed already.
    pub fn find() -> Result<Option<Self>> {
        Ok(Self::places()?.into_iter().find(Self::exist))
    }

    /// Takes them from the sysroot, the cache, rustup or conda-forge, in that order.
    pub fn get() -> Result<Self> {
        if let Some(found) = Self::find()? {
            return Ok(found);
        }
        let sh = workspace::shell()?;
        let version = rustc_version()?;
        let [own, cached] = Self::places()?;

        announce("Installing the sources of `core` with rustup");
        if cmd!(sh, "rustup component add rust-src").quiet().output().is_ok() && own.exist() {
            return Ok(own);
        }
        cache::entry(&Self::cache_name()?, |prefix| {
            announce("rustup could not; installing them from conda-forge with micromamba");
            conda::install(prefix, &[&format!("rust-src={version}")])
                .context("the sources of `core` are missing; run `rustup component add rust-src`")
        })?;
        Ok(cached)
    }

    /// A sysroot of links that has them, for the compiler's own may not be ours to change.
    ///
    /// Cargo hashes the sources' path into symbol names, relative to the sysroot only if they lie
    /// within it. So this gives the same object wherever they came from.
    pub fn sysroot(&self) -> Result<PathBuf> {
        let view = cache::dir()?.join(format!("sysroot-{}", rustc_version()?));
        let sh = workspace::shell()?;
        let sources = self.prefix.join("lib/rustlib/src");
        let host_libraries = rustc_sysroot()?.join("lib/rustlib").join(rustc_says("host")?);
        let rustlib = sh.create_dir(view.join("lib/rustlib"))?;
        cmd!(sh, "ln --symbolic --force {sources} {host_libraries} {rustlib}").quiet().run()?;
        Ok(view)
    }

    fn exist(&self) -> bool {
        self.prefix.join(Self::LIBRARY).join("core").is_dir()
    }
}

/// `bpf-linker`, and the LLVM that it shares with the compiler.
pub struct Linker {
    /// The linker itself.
    pub program: PathBuf,
    /// The folder of LLVM's programs.
    pub llvm_bin: PathBuf,
    /// LLVM's full version.
    pub llvm_version: String,
}

impl Linker {
    /// The version of `bpf-linker` that builds the committed object.
    pub const VERSION: &str = "0.13.0";

    /// Installs LLVM and builds the linker, if they are missing.
    pub fn get() -> Result<Self> {
        let sh = workspace::shell()?;
        let rustc_llvm = rustc_says("LLVM version")?;
        let major = rustc_llvm.split_once('.').map_or(&*rustc_llvm, |(major, _)| major);
        let llvm = llvm_prefix(major)?;
        let llvm_bin = llvm.join("bin");

        let version = Self::VERSION;
        let root = cache::entry(&format!("bpf-linker-{version}-llvm{major}"), |root| {
            announce(format!("Building bpf-linker {version}"));
            cmd!(sh, "cargo install bpf-linker --quiet --locked --version {version} --root {root}")
                // LLVM does its work, so optimising the rest would only make the build slow.
                .args(["--debug", "--config=profile.dev.debug=false"])
                .args(["--no-default-features", "--features", &format!("llvm-{major}")])
                .env("PATH", format!("{}:{}", llvm_bin.display(), sh.var("PATH")?))
                .quiet()
                .run()
                .with_context(|| format!("cannot build bpf-linker against {}", llvm.display()))
        })?;
        let llvm_version = cmd!(sh, "{llvm_bin}/llvm-config --version").read()?;
        Ok(Self { program: root.join("bin/bpf-linker"), llvm_bin, llvm_version })
    }
}

fn llvm_prefix(major: &str) -> Result<PathBuf> {
    if let Some(prefix) = std::env::var_os("CGWARDEN_LLVM") {
        return Ok(prefix.into());
    }
    let prefix = Path::new("/usr/lib").join(format!("llvm-{major}"));
    let packages = [format!("llvm-{major}-dev"), format!("libpolly-{major}-dev")];
    // The programs alone come with a smaller package, so look for a header.
    let header = prefix.join("include/llvm-c/Core.h");
    apt::require(&header.to_string_lossy(), &[&packages[0], &packages[1]]).with_context(|| {
        format!("cannot install LLVM {major}; if you have it, set CGWARDEN_LLVM to its prefix")
    })?;
    Ok(prefix)
}
