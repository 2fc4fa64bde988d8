//! Throwaway QEMU guests: which there are, and how to run jobs in one.

mod qemu;
mod table;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

pub use self::qemu::{Boot, KERNEL_OPTIONS};
pub use self::table::{GUESTS, Guest, MAIN};
use crate::architecture::Architecture;
use crate::setup;

/// A shell command for a guest to run. What it leaves behind is cleared before the next.
pub struct Job {
    /// One line of shell.
    pub command: String,
    /// When to kill it.
    pub deadline: Duration,
}

/// What a guest says about its jobs, which it runs in order.
pub enum Event {
    /// The current job printed a line.
    Output(String),
    /// The current job is over.
    Ended(Ending),
}

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With this status, as a shell would report it.
    Exited(u8),
    /// It was killed at its deadline.
    TimedOut,
}

/// The host's programs that a guest needs.
pub struct Tools {
    architecture: Architecture,
    qemu: PathBuf,
    /// A static busybox.
    pub busybox: PathBuf,
    mkfs: PathBuf,
}

impl Tools {
    /// Installs those that are missing.
    pub fn get(architecture: Architecture) -> Result<Self> {
        Ok(Self {
            architecture,
            qemu: setup::qemu(architecture)?,
            busybox: setup::busybox(architecture)?,
            mkfs: setup::require("mkfs.ext4", &["e2fsprogs"])?,
        })
    }
}
