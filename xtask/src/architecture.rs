//! The architectures that cgwarden is built for. The machine that builds is x86-64.

use anyhow::Result;
use xshell::Cmd;

use crate::setup;

const ARM64_TARGET: &str = "aarch64-unknown-linux-gnu";

/// A kind of CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// x86-64.
    Amd64,
    /// AArch64.
    Arm64,
}

impl Architecture {
    /// What Debian and container images call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// What the kernel and QEMU call it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// The folder below cargo's target folder that it is built in.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Amd64 => "",
            Self::Arm64 => ARM64_TARGET,
        }
    }

    /// Makes a command of cargo build for it, and installs what that takes.
    pub fn select(self, cargo: Cmd<'_>) -> Result<Cmd<'_>> {
        if self == Self::Amd64 {
            return Ok(cargo);
        }
        setup::standard_library(ARM64_TARGET)?;
        setup::require("aarch64-linux-gnu-gcc", &["gcc-aarch64-linux-gnu"])?;
        setup::require("/usr/aarch64-linux-gnu/lib/libc.a", &["libc6-dev-arm64-cross"])?;
        let linker = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER";
        Ok(cargo.args(["--target", ARM64_TARGET]).env(linker, "aarch64-linux-gnu-gcc"))
    }
}
