//! Finds the tools that the other commands need, and installs those that are missing.

mod apt;
mod cache;
mod cargo;
mod conda;
mod debian;
mod disks;
mod kernel;
pub mod peers;
mod release;
mod toolchain;

use std::path::PathBuf;

use anyhow::Result;

pub use self::apt::require;
pub use self::conda::{KUBERNETES, OLDER_KUBERNETES, kubernetes_programs};
pub use self::disks::{RootDisk, node_disk};
pub use self::kernel::Kernel;
pub use self::release::release;
pub use self::toolchain::{CoreSources, Linker, rustc_version};
use crate::{announce, guest};

/// The folder with `prometheus` and `promtool`.
pub fn prometheus() -> Result<PathBuf> {
    debian::programs("prometheus", "bookworm")
}

/// The program that `cargo fuzz` would run.
pub fn cargo_fuzz() -> Result<PathBuf> {
    apt::require("c++", &["g++"])?;
    cargo::program("cargo-fuzz", "0.13.2", |_| Ok(()))
}

/// Installs everything that building and testing need.
pub fn everything() -> Result<()> {
    CoreSources::get()?;
    Linker::get()?;
    guest::Tools::get()?;
    for guest in guest::GUESTS {
        guest.kernel.image()?;
        guest.root.map(RootDisk::image).transpose()?;
    }
    node_disk(KUBERNETES)?;
    prometheus()?;
    announce(format!("Everything is installed; downloads are in {}", cache::dir()?.display()));
    Ok(())
}
