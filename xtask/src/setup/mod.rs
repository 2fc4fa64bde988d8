//! Finds the tools that the other commands need, and installs those that are missing.

mod apt;
mod cache;
mod cargo;
mod conda;
mod debian;
mod disks;
mod kernel;
pub mod peers;
mod qemu;
mod release;
mod toolchain;

use std::path::PathBuf;

use anyhow::Result;

pub use self::apt::require;
pub use self::conda::{
    GET_MICROMAMBA, KUBERNETES, OLDER_KUBERNETES, has_kubernetes, kubernetes_programs,
};
pub use self::disks::{RootDisk, node_disk};
pub use self::kernel::Kernel;
pub use self::qemu::qemu;
pub use self::release::release;
pub use self::toolchain::{CoreSources, Linker, rustc_version, standard_library};
use crate::architecture::Architecture::{self, Amd64, Arm64};
use crate::{announce, guest};

/// The folder with `prometheus` and `promtool`.
pub fn prometheus() -> Result<PathBuf> {
    debian::programs("prometheus", "bookworm", Amd64)
}

/// A busybox for a guest.
pub fn busybox(architecture: Architecture) -> Result<PathBuf> {
    match architecture {
        Amd64 => apt::require("busybox", &["busybox-static"]),
        Arm64 => Ok(debian::programs("busybox-static", "trixie", Arm64)?.join("busybox")),
    }
}

/// The program that `cargo fuzz` would run.
pub fn cargo_fuzz() -> Result<PathBuf> {
    apt::require("c++", &["g++"])?;
    cargo::program("cargo-fuzz", "0.13.2", |_| Ok(()))
}

/// Installs everything that building and testing need. What only `--full` needs comes when it is used.
pub fn everything() -> Result<()> {
    CoreSources::get()?;
    Linker::get()?;
    guest::Tools::get(Amd64)?;
    for guest in guest::GUESTS.iter().filter(|guest| guest.is_usual()) {
        guest.kernel.image()?;
        guest.root.map(RootDisk::image).transpose()?;
    }
    prometheus()?;
    if has_kubernetes()? {
        node_disk(KUBERNETES)?;
    } else {
        announce(format!("Left out: the cluster. {GET_MICROMAMBA}"));
    }
    announce(format!("Setup is done; downloads are in {}", cache::dir()?.display()));
    Ok(())
}
