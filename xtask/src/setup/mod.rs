//! Finds the tools that the other commands need, and installs those that are missing.

mod apt;
mod cache;
mod conda;
mod disks;
mod kernel;
mod prometheus;
mod toolchain;

use anyhow::Result;

pub use self::apt::require;
pub use self::conda::kubernetes_programs;
pub use self::disks::{node_disk, systemd_disk};
pub use self::kernel::Kernel;
pub use self::prometheus::prometheus;
pub use self::toolchain::{CoreSources, Linker, rustc_version};
use crate::{announce, guest};

/// Installs everything that any command needs.
pub fn everything() -> Result<()> {
    CoreSources::get()?;
    Linker::get()?;
    guest::Tools::get()?;
    for guest in guest::GUESTS {
        guest.kernel.image()?;
    }
    systemd_disk()?;
    node_disk()?;
    prometheus()?;
    announce(format!("Everything is installed; downloads are in {}", cache::dir()?.display()));
    Ok(())
}
