//! Clears what a job leaves behind, so that no test depends on another.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use cgwarden_tests::{Cgroup, machine, run};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};

const LEFTOVERS: &str =
    "/sys/fs/bpf/cgwarden /run/cgwarden /var/lib/cgwarden /etc/cgwarden /tmp/* /dev/shm/* /data/*";

/// Whether systemd is the guest's init. Jobs, and the units that they start, are then in
/// `test.slice`.
pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Kills every process of the guest but this one and systemd's own.
pub fn kill_everything() {
    if has_systemd() {
        return Cgroup::at("/test.slice").kill();
    }
    // Group 1 becomes kill(-1), which fails only when there is nobody left.
    let _ = kill_process_group(Pid::INIT, Signal::KILL);
}

/// Removes every cgroup, reaps the killed processes, gives the memory back, and deletes the job's files.
pub fn restore_machine() -> Result<()> {
    if has_systemd() {
        run("systemctl stop test.slice").succeeds();
    }
    for hierarchy in &machine().hierarchies {
        for entry in fs::read_dir(&hierarchy.mount)? {
            let entry = entry?;
            let is_unit = has_systemd() && entry.path().extension().is_some();
            if entry.file_type()?.is_dir() && !is_unit {
                Cgroup::at(&format!("/{}", entry.file_name().display())).remove();
            }
        }
    }
    while wait(WaitOptions::empty()).is_ok() {}
    fs::write("/proc/sys/vm/nr_hugepages", "0")?;
    let script = format!("test ! -f /data/swap || swapoff /data/swap; rm -rf {LEFTOVERS}");
    let removal = Command::new("sh").args(["-c", &script]).status()?;
    ensure!(removal.success(), "cannot remove {LEFTOVERS}");
    Ok(())
}
