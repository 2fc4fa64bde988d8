//! One cgroup's `memory.high`, and the mark that says which agent has set it.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cgwarden_common::model::{Bytes, Nanos};
use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};

use crate::control::Terms;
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

#[derive(Clone, PartialEq, Eq)]
pub struct BrakeFile {
    dir: PathBuf,
    terms: Terms,
}

impl BrakeFile {
    pub fn new(dir: &Path, terms: Terms) -> Self {
        Self { dir: dir.to_owned(), terms }
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut words = bytes.splitn(3, |it| *it == b' ');
        let mut number = || str::from_utf8(words.next()?).ok()?.parse().ok();
        let terms = Terms { tolerance: number().map(Nanos), high: number().map(Bytes) };
        Some(Self::new(Path::new(OsStr::from_bytes(words.next()?)), terms))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let Terms { tolerance, high } = self.terms;
        let word = |number: Option<u64>| number.map(|it| it.to_string()).unwrap_or_default();
        let terms = format!("{} {} ", word(tolerance.map(|it| it.0)), word(high.map(|it| it.0)));
        [terms.as_bytes(), self.dir.as_os_str().as_bytes()].concat()
    }

    pub fn path(&self) -> PathBuf {
        self.dir.join("memory.high")
    }

    /// How long it may stay while the agent is silent.
    pub fn max_stall(&self, at_most: Duration) -> Duration {
        self.terms.cap_stall(at_most.into()).into()
    }

    pub fn set(&self, high: Bytes, mark: &Mark) -> io::Result<()> {
        // Without the mark a brake is at worst lifted by an earlier guardian, and then set again.
        if setxattr(&self.dir, ATTRIBUTE, mark.as_bytes(), XattrFlags::empty()).is_err() {
            _ = removexattr(&self.dir, ATTRIBUTE);
        }
        self.write(&high.0.to_string(), 0)
    }

    /// Lifts it, unless another agent has taken it over.
    pub fn lift(&self, mark: &Mark) -> io::Result<()> {
        let mut found = [0; 64];
        if getxattr(&self.dir, ATTRIBUTE, &mut found[..])
            .is_ok_and(|length| found[..length] != *mark.as_bytes())
        {
            return Ok(());
        }
        let own = self.terms.high.map_or_else(|| "max".to_owned(), |it| it.0.to_string());
        // Other brakes wait for this write. Since Linux 6.16 it can leave the reclaim to the workload.
        self.write(&own, libc::O_NONBLOCK)?;
        _ = removexattr(&self.dir, ATTRIBUTE);
        Ok(())
    }

    /// What the kernel has in place of `high`, if that has changed.
    pub fn changed_from(&self, high: Bytes) -> Option<Bytes> {
        let found = fs::read_to_string(self.path()).ok()?.trim().parse().unwrap_or(u64::MAX);
        (found.abs_diff(high.0) >= host::pages(1).0).then_some(Bytes(found))
    }

    fn write(&self, value: &str, flags: i32) -> io::Result<()> {
        OpenOptions::new()
            .write(true)
            .custom_flags(flags)
            .open(self.path())?
            .write_all(value.as_bytes())
    }
}
