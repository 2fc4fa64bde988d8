//! QEMU. Debian's is unpacked and not installed, since it would displace a newer `qemu-utils`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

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
    unpacked(package, &name).with_context(|| format!("cannot get {name}; install it"))
}

/// The first copy in the cache that starts, or else a new one.
///
/// A copy has only the libraries that the machine lacked when it was made, so an upgrade or a removal
/// can break it. It is then left in place, since a guest may still be running from it.
fn unpacked(package: &str, name: &str) -> Result<PathBuf> {
    let (mut entry, mut copies) = (package.to_owned(), 1);
    loop {
        let mut is_new = false;
        let prefix = cache::entry(&entry, |prefix| {
            is_new = true;
            apt::unpack(package, prefix)?;
            let launcher = prefix.join(name);
            fs::write(&launcher, LAUNCHER)?;
            fs::set_permissions(&launcher, Permissions::from_mode(0o755))?;
            check_starts(&launcher)
        })?;
        let launcher = prefix.join(name);
        if is_new || check_starts(&launcher).is_ok() {
            return Ok(launcher);
        }
        copies += 1;
        entry = format!("{package}-{copies}");
    }
}

/// Fails if a library is missing, or a symbol in one.
fn check_starts(launcher: &Path) -> Result<()> {
    let output =
        Command::new("sh").arg(launcher).arg("--version").env("LD_BIND_NOW", "1").output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "it does not start: {}", complaint.trim());
    Ok(())
}
