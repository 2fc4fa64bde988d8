//! Finding out how much of a cgroup's memory is cache, and taking that back.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;

use cgwarden_common::model::Bytes;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::limits::whole_pages;
use super::{Control, FileError, Keyed, Step, Version};

/// The longest that one write to `memory.high` may throttle a workload.
const THROTTLE_SECONDS: u32 = 1;

/// The cache in a `memory.stat`.
pub(super) fn reclaimable(version: Version, stat: &str) -> Bytes {
    let keys: &[&str] = match version {
        Version::V1 => &["total_active_file", "total_inactive_file"],
        Version::V2 => &["active_file", "inactive_file", "slab_reclaimable"],
    };
    keys.iter().filter_map(|key| Keyed(stat).get(key)).map(Bytes).sum()
}

/// These apply to the control of memory.
impl Control {
    /// All the memory that is charged to the cgroup.
    pub fn memory_usage(&self) -> Result<Bytes, FileError> {
        let v1 = self.version == Version::V1;
        self.dir.parse(if v1 { "memory.usage_in_bytes" } else { "memory.current" }).map(Bytes)
    }

    /// The part that the kernel can drop without swap. It leaves out tmpfs and locked pages.
    pub fn memory_cache(&self) -> Result<Bytes, FileError> {
        Ok(reclaimable(self.version, &self.dir.read("memory.stat")?))
    }

    /// The file of a v2 memory limit. Writing a higher one to it cannot block.
    pub fn open_memory_limit(&self) -> io::Result<File> {
        OpenOptions::new().write(true).open(self.dir.path().join("memory.max"))
    }

    /// The passing change to `memory.high` that reclaims down to `goal`, on a v2 kernel that has
    /// no better way.
    pub fn throttle_step(&self, goal: Bytes) -> Result<Option<Step>, FileError> {
        if self.version == Version::V1 || self.dir.has("memory.reclaim") {
            return Ok(None);
        }
        Step::towards(&self.dir, "memory.high", whole_pages(goal.0))
    }

    /// Asks the kernel to take back `amount`. It may fall short, so read the usage again.
    pub fn reclaim(&self, amount: Bytes) -> Result<(), FileError> {
        match self.dir.write("memory.reclaim", &amount.0.to_string()) {
            Err(error) if matches!(error.errno(), Some(libc::EAGAIN | libc::EINTR)) => Ok(()),
            other => other,
        }
    }
}

impl Step {
    /// Applies the step and at once undoes it.
    ///
    /// Both writes are made by a process in a session of its own, so that the second happens even
    /// if the agent is killed during the first. An alarm cuts the first short.
    pub fn pulse(&self) -> Result<(), FileError> {
        let failed = |cause| FileError::Write { path: self.path(), value: self.to.clone(), cause };
        let file = OpenOptions::new().write(true).open(self.path()).map_err(failed)?;
        let child = fork_writer(file, [&self.to, &self.from]).map_err(failed)?;
        rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))
            .map_err(|errno| failed(errno.into()))?;
        self.undo()
    }
}

#[expect(unsafe_code, reason = "no safe interface forks without an exec")]
fn fork_writer(file: impl AsFd, values: [&str; 2]) -> io::Result<Pid> {
    extern "C" fn interrupt(_: libc::c_int) {}

    // SAFETY: the child makes only async-signal-safe calls, allocates nothing and never returns.
    unsafe {
        let forked = libc::fork();
        if forked < 0 {
            return Err(io::Error::last_os_error());
        }
        if let Some(child) = Pid::from_raw(forked) {
            return Ok(child);
        }
        libc::setsid();
        for signal in [libc::SIGALRM, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
            libc::signal(signal, interrupt as *const () as libc::sighandler_t);
        }
        libc::alarm(THROTTLE_SECONDS);
        for value in values {
            // The parent reads the outcome from the files.
            let _ = rustix::io::write(&file, value.as_bytes());
        }
        libc::_exit(0)
    }
}
