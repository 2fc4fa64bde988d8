//! Moving a process into a cgroup, in every hierarchy at once.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use cgwarden_common::model::CgroupPath;

use super::lifecycle::failed;
use super::{Dir, Hierarchies, LifecycleError};

/// Tells a command that could not enter its cgroup from one that could not be executed. Starting
/// it gives only an error number for either.
pub struct Entry {
    cgroup: CgroupPath,
    /// Has a byte to read if the command could not enter.
    failures: UnixStream,
}

impl Entry {
    /// Has `command` get into `cgroup` by `enter`, which may only make system calls.
    #[expect(unsafe_code, reason = "only `pre_exec` runs between the fork and the exec")]
    pub fn by(
        cgroup: &CgroupPath,
        command: &mut Command,
        enter: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self, LifecycleError> {
        let (failures, mut sender) = UnixStream::pair().map_err(failed("enter", cgroup))?;
        failures.set_nonblocking(true).map_err(failed("enter", cgroup))?;
        // SAFETY: the closure allocates nothing and takes no lock.
        unsafe {
            command
                .pre_exec(move || enter().or_else(|error| sender.write_all(b"!").and(Err(error))))
        };
        Ok(Self { cgroup: cgroup.clone(), failures })
    }

    /// Gives back the error from starting the command, unless the cgroup was its cause.
    pub fn blame(mut self, error: io::Error) -> Result<io::Error, LifecycleError> {
        match self.failures.read_exact(&mut [0]) {
            Ok(()) => Err(failed("enter", &self.cgroup)(error)),
            Err(_) => Ok(error),
        }
    }
}

impl Hierarchies {
    /// Makes `command` start inside `cgroup`, so that its first instruction is already limited.
    pub fn enter(
        &self,
        cgroup: &CgroupPath,
        command: &mut Command,
    ) -> Result<Entry, LifecycleError> {
        let files = self.open_procs(cgroup)?;
        Entry::by(cgroup, command, move || {
            files.iter().try_for_each(|mut file| file.write_all(b"0"))
        })
    }

    /// Moves a process of the user `uid` into `cgroup`, which must be empty. One from another job would
    /// leave its memory behind, charged to no queue once that has ended.
    pub fn admit(&self, cgroup: &CgroupPath, uid: u32, pid: u32) -> Result<(), LifecycleError> {
        let (files, is_empty) = (self.open_procs(cgroup)?, self.members(cgroup)?.is_empty());
        // The process that has connected may have ended since, and its id be another's.
        let may_enter = || {
            let process = procfs::process::Process::new(pid.cast_signed()).ok()?;
            let (status, jobs) = (process.status().ok()?, cgroup.parent()?);
            let is_in_job = |it: &procfs::ProcessCGroup| {
                let parse = it.pathname.parse::<CgroupPath>();
                parse.is_ok_and(|it| it.is_within(&jobs) && it != jobs && it != *cgroup)
            };
            let is_theirs = [status.ruid, status.euid, status.suid] == [uid; 3];
            Some(is_theirs && !process.cgroups().ok()?.0.iter().any(is_in_job))
        };
        let admit = |mut file: &File| match is_empty && may_enter() == Some(true) {
            true => file.write_all(pid.to_string().as_bytes()),
            false => Err(io::Error::other(
                "only its user's process may, from no other job, while it is empty",
            )),
        };
        files.iter().try_for_each(admit).map_err(failed("enter", cgroup))
    }

    /// Its `cgroup.procs` in each hierarchy, open for writing.
    fn open_procs(&self, cgroup: &CgroupPath) -> Result<Vec<File>, LifecycleError> {
        let open = |dir: Dir| OpenOptions::new().write(true).open(dir.path().join("cgroup.procs"));
        self.dirs(cgroup).map(open).collect::<io::Result<_>>().map_err(failed("enter", cgroup))
    }
}
