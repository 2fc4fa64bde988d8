//! QEMU. Debian's is unpacked and not installed, since it would displace a newer `qemu-utils`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{apt, cache};
use crate::architecture::Architecture;

/// Runs the program of its own name, from the packages that are unpacked around it.
const LAUNCHER: &str = r#"#!/bin/sh
top=${0%/*}
libraries=$top/usr/lib/x86_64-linux-gnu
export LD_LIBRARY_PATH="$libraries:$top/lib/x86_64-linux-gnu" QEMU_MODULE_DIR="$libraries/qemu"
exec "$top/usr/bin/${0##*/}" -L "$top/usr/share/seabios" -L "$top/usr/lib/ipxe/qemu" \
    -L /usr/share/qemu -L /usr/share/seabios -L /usr/lib/ipxe/qemu "$@"
"#;

/// The emulator of `architecture`: the machine's own, if it has one.
pub fn qemu(architecture: Architecture) -> Result<PathBuf> {
    let name = format!("qemu-system-{}", architecture.machine());
    if let Some(installed) = apt::find(&name)? {
        return Ok(installed);
    }
    let package = match architecture {
        Architecture::Amd64 => "qemu-system-x86",
        Architecture::Arm64 => "qemu-system-arm",
    };
    let unpack = |prefix: &Path| {
        apt::unpack(package, prefix)?;
        fs::write(prefix.join(&name), LAUNCHER)?;
        Ok(fs::set_permissions(prefix.join(&name), Permissions::from_mode(0o755))?)
    };
    let prefix =
        cache::entry(package, unpack).with_context(|| format!("cannot get {name}; install it"))?;
    Ok(prefix.join(name))
}
