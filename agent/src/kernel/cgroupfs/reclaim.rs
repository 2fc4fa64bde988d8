//! Taking a cgroup's cache back.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;

use cgwarden_common::model::Bytes;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::limits::whole_pages;
use super::memory_stat::MemoryStat;
use super::{Control, FileError, MemoryState, Meter, Step, Version};

/// The longest that one write to `memory.high` may throttle a workload.
const THROTTLE_SECONDS: u32 = 1;

/// These apply to the control of memory.
impl Control {
    /// All the memory that is charged to the cgroup.
    pub fn memory_usage(&self) -> Result<Bytes, FileError> {
        let v1 = self.version == Version::V1;
        self.dir.parse(if v1 { "memory.usage_in_bytes" } else { "memory.current" }).map(Bytes)
    }

    /// Absent once the cgroup has gone.
    pub fn memory_state(&self) -> Option<MemoryState> {
        Meter::of_memory(self.dir.clone(), self.version).memory_state()
    }

    /// The page cache, which unlike the rest of the cache is sure to go when it must.
    pub fn page_cache(&self) -> Result<Bytes, FileError> {
        Ok(MemoryStat(self.version, &self.dir.read("memory.stat")?).page_cache())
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

    /// The passing change that keeps reclaim from swapping, on a kernel that has no better way.
    pub fn no_swap_step(&self) -> Result<Option<Step>, FileError> {
        let file =
            if self.version == Version::V1 { "memory.swappiness" } else { "memory.swap.max" };
        match !self.takes_swappiness() && self.dir.has(file) {
            true => Step::towards(&self.dir, file, 0),
            false => Ok(None),
        }
    }

    /// Since Linux 6.11.
    fn takes_swappiness(&self) -> bool {
        self.dir.write("memory.reclaim", "0 swappiness=0").is_ok()
    }

    /// Asks the kernel to take back `amount`. It may fall short, so read the usage again.
    pub fn reclaim(&self, Bytes(amount): Bytes) -> Result<(), FileError> {
        let option = if self.takes_swappiness() { " swappiness=0" } else { "" };
        match self.dir.write("memory.reclaim", &format!("{amount}{option}")) {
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
