//! The checkout, and the binaries that cargo builds from it.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::announce;
use crate::architecture::Architecture::{self, Amd64, Arm64};

/// The top of the checkout.
pub fn root() -> Result<PathBuf> {
    let xtask = env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
    Ok(Path::new(&xtask).parent().context("xtask is outside a workspace")?.to_owned())
}

/// A shell at the top of the checkout, which also finds the programs in `/usr/sbin`.
pub fn shell() -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(root()?);
    sh.set_var("PATH", format!("{}:/usr/sbin:/sbin", sh.var("PATH")?));
    Ok(sh)
}

/// Cargo. Build scripts that watch what cargo has told xtask about its own package would run again
/// after every build by hand, so that is left out.
pub fn cargo(sh: &Shell) -> Cmd<'_> {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        .fold(sh.cmd("cargo").quiet(), Cmd::env_remove)
}

/// A `cargo install` of cgwarden from the git `repository`. It overwrites the binary under test.
pub fn install<'a>(sh: &'a Shell, repository: &Path, prefix: &Path) -> Result<Cmd<'a>> {
    Ok(cargo(sh)
        .args(["install", "--quiet", "--locked", "cgwarden"])
        .arg(format!("--git=file://{}", repository.display()))
        // The dependencies are those that the tests have built. Optimising it would prove nothing.
        .args(["--debug", "--config=profile.dev.package.cgwarden.opt-level=0", "--root"])
        .arg(prefix)
        .env("CARGO_TARGET_DIR", target_dir()?)
        .env_remove("RUSTC_BOOTSTRAP"))
}

/// Cargo's target folder.
pub fn target_dir() -> Result<PathBuf> {
    let sh = shell()?;
    let metadata: Value =
        serde_json::from_str(&cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?)?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target folder")?.into())
}

/// A command that runs `program` as root, through sudo if need be, with `NAME=value` settings.
pub fn as_root(settings: &[&str], program: impl AsRef<Path>) -> Command {
    let is_root = rustix::process::geteuid().is_root();
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args((!is_root).then_some("env")).args(settings).arg(program.as_ref());
    command
}

/// Freshly built executables, by the names of their targets.
pub struct Binaries(HashMap<String, PathBuf>);

impl Binaries {
    /// Builds `cgwarden` alone, as soon as that can be done.
    pub fn agent() -> Result<Self> {
        Self::build(Amd64, &["--package=cgwarden", "--profile=quick"])
    }

    /// Builds what an arm64 guest runs.
    pub fn for_arm64() -> Result<Self> {
        Self::build(
            Arm64,
            &["--package=cgwarden", "--package=cgwarden-tests", "--bins", "--test=guest"],
        )
    }

    /// Builds `cgwarden`, the rig's programs and the test suites.
    pub fn all() -> Result<Self> {
        // Selecting what `cargo test --workspace` selects lets both share compiled dependencies.
        Self::build(
            Amd64,
            &["--workspace", "--bins", "--test=guest", "--test=native", "--test=kubernetes"],
        )
    }

    fn build(architecture: Architecture, selection: &[&str]) -> Result<Self> {
        announce(format!("Building for {}", architecture.name()));
        let output = Command::from(architecture.select(cargo(&shell()?).arg("build"))?)
            .args(["--message-format", "json-render-diagnostics"])
            .args(selection)
            .stderr(Stdio::inherit())
            .output()
            .context("cannot run cargo")?;
        ensure!(output.status.success(), "the build failed");

        let mut executables = HashMap::new();
        for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
            let message = message?;
            if let (Some(name), Some(path)) =
                (message["target"]["name"].as_str(), message["executable"].as_str())
            {
                executables.insert(name.to_owned(), path.into());
            }
        }
        Ok(Self(executables))
    }

    /// The executable of the target `name`.
    pub fn get(&self, name: &str) -> Result<&Path> {
        Ok(self.0.get(name).with_context(|| format!("cargo did not build `{name}`"))?)
    }

    /// Puts another build in the place of `cgwarden`.
    pub fn replace_agent(&mut self, binary: PathBuf) -> Result<()> {
        ensure!(binary.ends_with("cgwarden"), "{} is not named cgwarden", binary.display());
        self.0.insert("cgwarden".to_owned(), binary);
        Ok(())
    }

    /// The folders of the programs, as in `PATH`.
    pub fn search_path(&self) -> Result<String> {
        let folders = [self.get("cgwarden")?, self.get("workload")?].map(Path::parent);
        Ok(env::join_paths(folders.into_iter().flatten())?.to_string_lossy().into_owned())
    }

    /// The names of the tests in the test target `suite`.
    pub fn tests_in(&self, suite: &str) -> Result<Vec<String>> {
        let (sh, suite) = (shell()?, self.get(suite)?);
        let listing = cmd!(sh, "{suite} --list --format terse").read()?;
        Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(Into::into).collect())
    }
}
