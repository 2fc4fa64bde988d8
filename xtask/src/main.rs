//! `cargo xtask`: builds, runs and tests cgwarden, and installs whatever that takes.

mod architecture;
mod cluster;
mod dist;
mod ebpf;
mod fuzz;
mod guest;
mod image;
mod rootfs;
mod run;
mod setup;
mod test;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Build, run and test cgwarden. Each command installs what it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the BPF toolchain, QEMU, the guest kernels and Kubernetes
    Setup,
    /// Rebuild the committed BPF object from its sources
    BuildEbpf,
    /// Build cgwarden and run it, on this machine or in a throwaway guest
    Run(run::Options),
    /// Run the lints, the unit tests, the native tests and the guests
    Test(test::Options),
    /// Do everything at once to a daemon in a guest, and check that it holds
    Soak(test::Soak),
    /// Fuzz the parsers
    Fuzz(fuzz::Fuzz),
    /// Make tarballs, Debian packages and an image, for amd64 and arm64, in target/dist
    Dist,
    /// Measure costs and speeds against their targets
    Bench(test::Bench),
}

fn main() -> ExitCode {
    perform(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn perform(task: Task) -> Result<ExitCode> {
    match task {
        Task::Setup => setup::everything().map(|()| ExitCode::SUCCESS),
        Task::BuildEbpf => ebpf::update().map(|()| ExitCode::SUCCESS),
        Task::Run(options) => run::run(&options),
        Task::Test(options) => test::run(&options),
        Task::Soak(soak) => test::soak(soak),
        Task::Fuzz(fuzz) => fuzz.run().map(|()| ExitCode::SUCCESS),
        Task::Dist => dist::run().map(|()| ExitCode::SUCCESS),
        Task::Bench(bench) => bench.run(),
    }
}

/// Says what is about to happen.
fn announce(step: impl std::fmt::Display) {
    eprintln!("==> {step}");
}
