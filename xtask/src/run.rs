//! `cargo xtask run`: a first look at cgwarden, on this machine or in a guest.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::announce;
use crate::architecture::Architecture;
use crate::cluster::Cluster;
use crate::guest::{self, Boot, Ending, Event, Guest, Job};
use crate::setup::KUBERNETES;
use crate::workspace::{Binaries, as_root};

const SCRIPT_DEADLINE: Duration = Duration::from_secs(900);
const NOT_STARTED: &str = "cannot start cgwarden as root";

/// What to run, and where.
#[derive(clap::Args)]
pub struct Options {
    /// Account, check, limit and resize sample workloads in a throwaway guest
    #[arg(long, conflicts_with = "arguments")]
    vm: bool,
    /// The guest to boot [default: 6.12]
    #[arg(long, requires = "vm", value_name = "NAME", value_parser = Guest::named)]
    guest: Option<&'static Guest>,
    /// A kernel image to boot in place of the guest's own
    #[arg(long, requires = "vm", value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// A shell script to run in the guest in place of the demonstration
    #[arg(long, requires = "vm", value_name = "FILE")]
    script: Option<PathBuf>,
    /// Open a shell at a throwaway Kubernetes cluster, in which `cargo xtask test` reuses it
    #[arg(long, conflicts_with_all = ["vm", "arguments"])]
    cluster: bool,
    /// Arguments for cgwarden. Without any, this machine is accounted and checked
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

/// Builds cgwarden and runs it.
pub fn run(options: &Options) -> Result<ExitCode> {
    if options.vm {
        return in_guest(options);
    }
    if options.cluster {
        return at_cluster();
    }
    let binaries = Binaries::agent()?;
    let cgwarden = binaries.get("cgwarden")?;
    if options.arguments.is_empty() {
        return observe(cgwarden).map(|()| ExitCode::SUCCESS);
    }
    Err(as_root(&[], cgwarden).args(&options.arguments).exec()).context(NOT_STARTED)
}

/// Accounts this machine beside a sample workload, and checks the numbers.
fn observe(cgwarden: &Path) -> Result<()> {
    let mut script = as_root(&[], "sh");
    let status = script.args(["-c", include_str!("first-look.sh"), "sh"]).arg(cgwarden).status();
    let is_done = status.context(NOT_STARTED)?.success();
    ensure!(is_done, "that failed; `cargo xtask run --vm` runs it in a guest");
    Ok(())
}

/// The shell is outside the cluster's network, so that cargo can still download.
fn at_cluster() -> Result<ExitCode> {
    let (Cluster(folder), _running) = Cluster::start(KUBERNETES, "systemd")?;
    announce(format!(
        "The cluster lasts until this shell ends. Its logs are in {}",
        folder.display()
    ));
    let shell = std::env::var_os("SHELL").unwrap_or_else(|| "sh".into());
    Command::new(shell).env("CGWARDEN_CLUSTER", folder).status()?;
    Ok(ExitCode::SUCCESS)
}

fn in_guest(options: &Options) -> Result<ExitCode> {
    let script = match &options.script {
        Some(path) => fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => include_bytes!("../guest/demo.sh").into(),
    };
    let guest = options.guest.unwrap_or(guest::MAIN);
    let binaries = match guest.kernel.architecture {
        Architecture::Amd64 => Binaries::all()?,
        Architecture::Arm64 => Binaries::for_arm64()?,
    };
    let boot = Boot {
        guest,
        kernel: options.kernel.as_deref(),
        binaries: &binaries,
        files: &[("/script", &script)],
        jobs: &[Job { command: "sh /script".to_owned(), deadline: SCRIPT_DEADLINE }],
    };
    announce(format!("Booting the {} guest", boot.guest.name));
    let mut ending = None;
    boot.run(|event| match event {
        Event::Output(line) => println!("{line}"),
        Event::Ended(how) => ending = Some(how),
    })?;
    match ending {
        Some(Ending::Exited(status)) => Ok(status.into()),
        _ => bail!("the script did not end within {SCRIPT_DEADLINE:?}"),
    }
}
