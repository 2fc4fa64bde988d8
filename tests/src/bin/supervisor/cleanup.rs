//! Clears what a job leaves behind, so that no test depends on another.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use cgwarden_tests::{Cgroup, machine};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};

const LEFTOVERS: &str = "/run/cgwarden /var/lib/cgwarden /etc/cgwarden /tmp/* /dev/shm/* /data/*";

/// Kills every process of the guest but this one.
pub fn kill_everything() {
    // Group 1 becomes kill(-1), which fails only when there is nobody left.
    let _ = kill_process_group(Pid::INIT, Signal::KILL);
}

/// Removes every cgroup, reaps the killed processes, and deletes the job's files.
pub fn restore_machine() -> Result<()> {
    for hierarchy in &machine().hierarchies {
        for entry in fs::read_dir(&hierarchy.mount)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                Cgroup::at(&format!("/{}", entry.file_name().display())).remove();
            }
        }
    }
    while wait(WaitOptions::empty()).is_ok() {}
    let removal = Command::new("sh").args(["-c", &format!("rm -rf {LEFTOVERS}")]).status()?;
    ensure!(removal.success(), "cannot remove {LEFTOVERS}");
    Ok(())
}
