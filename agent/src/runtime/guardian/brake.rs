//! One cgroup's `memory.high`, and the mark that says which agent has set it.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cgwarden_common::model::Bytes;
use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};

use crate::kernel::cgroupfs::BRAKE_ATTRIBUTE as ATTRIBUTE;
use crate::kernel::host;

/// Tells one agent from every other. An agent that takes a brake over replaces its mark, so that the
/// guardian of the one before leaves that brake alone.
#[derive(Default)]
pub struct Mark(pub Vec<u8>);

impl Mark {
    pub fn new() -> Self {
        Self(format!("{}@{}", std::process::id(), host::monotonic().0).into_bytes())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BrakeFile {
    dir: PathBuf,
}

impl BrakeFile {
    pub fn in_dir(dir: &Path) -> Self {
        Self { dir: dir.to_owned() }
    }

    pub fn from_bytes(dir: &[u8]) -> Self {
        Self::in_dir(Path::new(OsStr::from_bytes(dir)))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.dir.as_os_str().as_bytes()
    }

    pub fn set(&self, high: Bytes, mark: &Mark) -> io::Result<()> {
        // Without the mark a brake is at worst lifted by an earlier guardian, and then set again.
        if setxattr(&self.dir, ATTRIBUTE, mark.as_bytes(), XattrFlags::empty()).is_err() {
            _ = removexattr(&self.dir, ATTRIBUTE);
        }
        self.write(&high.0.to_string())
    }

    /// Lifts it, unless another agent has taken it over.
    pub fn lift(&self, mark: &Mark) -> io::Result<()> {
        let mut found = [0; 64];
        if getxattr(&self.dir, ATTRIBUTE, &mut found[..])
            .is_ok_and(|length| found[..length] != *mark.as_bytes())
        {
            return Ok(());
        }
        self.write("max")?;
        _ = removexattr(&self.dir, ATTRIBUTE);
        Ok(())
    }

    pub fn exists(&self) -> bool {
        self.dir.exists()
    }

    pub fn has_changed_from(&self, high: Bytes) -> bool {
        let is_same = |found: u64| found.abs_diff(high.0) < host::pages(1).0;
        fs::read_to_string(self.dir.join("memory.high"))
            .is_ok_and(|text| !text.trim().parse().is_ok_and(is_same))
    }

    fn write(&self, value: &str) -> io::Result<()> {
        OpenOptions::new()
            .write(true)
            .open(self.dir.join("memory.high"))?
            .write_all(value.as_bytes())
    }
}
