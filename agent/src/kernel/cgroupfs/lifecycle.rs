//! Making, entering, emptying and removing a cgroup, in every hierarchy at once.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use cgwarden_common::model::CgroupPath;
use rustix::process::{Pid, Signal, kill_process};

use super::{Controller, Dir, FileError, Hierarchies, Step, Version};

/// How long killed processes get to die.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum LifecycleError {
    #[error("cannot {verb} the cgroup {cgroup}: {cause}")]
    Io { verb: &'static str, cgroup: CgroupPath, cause: io::Error },
    #[error("{0}. A cgroup that has processes of its own cannot give controllers to its children")]
    Occupied(FileError),
    #[error("processes in {0} have outlived SIGKILL. Remove it once they are gone")]
    Survivors(CgroupPath),
    #[error(transparent)]
    File(#[from] FileError),
}

fn failed(verb: &'static str, cgroup: &CgroupPath) -> impl Fn(io::Error) -> LifecycleError {
    move |cause| LifecycleError::Io { verb, cgroup: cgroup.clone(), cause }
}

/// Tells a command that could not enter its cgroup from one that could not be executed. Starting
/// it gives only an error number for either.
pub struct Entry {
    cgroup: CgroupPath,
    /// Has a byte to read if the command was turned away.
    alarm: UnixStream,
}

impl Entry {
    /// Has `command` get into `cgroup` by `enter`, which may only make system calls.
    #[expect(unsafe_code, reason = "only `pre_exec` runs between the fork and the exec")]
    pub fn by(
        cgroup: &CgroupPath,
        command: &mut Command,
        enter: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self, LifecycleError> {
        let (alarm, mut bell) = UnixStream::pair().map_err(failed("enter", cgroup))?;
        alarm.set_nonblocking(true).map_err(failed("enter", cgroup))?;
        // SAFETY: the closure allocates nothing and takes no lock.
        unsafe {
            command.pre_exec(move || enter().or_else(|error| bell.write_all(b"!").and(Err(error))))
        };
        Ok(Self { cgroup: cgroup.clone(), alarm })
    }

    /// Gives back the error from starting the command, unless the cgroup was its cause.
    pub fn blame(mut self, error: io::Error) -> Result<io::Error, LifecycleError> {
        match self.alarm.read_exact(&mut [0]) {
            Ok(()) => Err(failed("enter", &self.cgroup)(error)),
            Err(_) => Ok(error),
        }
    }
}

impl Hierarchies {
    /// Makes `cgroup` and its missing ancestors. It gets the `needed` controllers, and the others
    /// where that is possible, so that it can be accounted and given more limits later.
    pub fn create(&self, cgroup: &CgroupPath, needed: &[Controller]) -> Result<(), LifecycleError> {
        let ancestors: Vec<_> = cgroup.ancestors().skip(1).collect();
        for hierarchy in self.all() {
            fs::create_dir_all(hierarchy.dir(cgroup).path()).map_err(failed("make", cgroup))?;
            if hierarchy.version == Version::V1 {
                continue;
            }
            let wanted = [Controller::Memory, Controller::Cpu, Controller::Pids];
            for controller in wanted.into_iter().filter(|wanted| hierarchy.has(*wanted)) {
                let mut downwards = ancestors.iter().rev().map(|ancestor| hierarchy.dir(ancestor));
                match downwards.try_for_each(|dir| dir.hand_down(controller)) {
                    Err(_) if !needed.contains(&controller) => {}
                    Err(error) if error.errno() == Some(libc::EBUSY) => {
                        return Err(LifecycleError::Occupied(error));
                    }
                    other => other?,
                }
            }
        }
        Ok(())
    }

    /// Makes `command` start inside `cgroup`, so that its first instruction is already limited.
    pub fn enter(
        &self,
        cgroup: &CgroupPath,
        command: &mut Command,
    ) -> Result<Entry, LifecycleError> {
        let doors = self.doors(cgroup)?;
        Entry::by(cgroup, command, move || {
            doors.iter().try_for_each(|mut door| door.write_all(b"0"))
        })
    }

    /// Moves a process of the user `uid` into `cgroup`, which must be empty. One from another job would
    /// leave its memory behind, charged to no queue once that has ended.
    pub fn admit(&self, cgroup: &CgroupPath, uid: u32, pid: u32) -> Result<(), LifecycleError> {
        let (doors, is_empty) = (self.doors(cgroup)?, self.members(cgroup)?.is_empty());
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
        let admit = |mut door: &File| match is_empty && may_enter() == Some(true) {
            true => door.write_all(pid.to_string().as_bytes()),
            false => Err(io::Error::other(
                "only its user's process may, from no other job, while it is empty",
            )),
        };
        doors.iter().try_for_each(admit).map_err(failed("enter", cgroup))
    }

    fn doors(&self, cgroup: &CgroupPath) -> Result<Vec<File>, LifecycleError> {
        let open = |dir: Dir| OpenOptions::new().write(true).open(dir.path().join("cgroup.procs"));
        self.dirs(cgroup).map(open).collect::<io::Result<_>>().map_err(failed("enter", cgroup))
    }

    /// The processes in `cgroup` and its descendants.
    pub fn members(&self, cgroup: &CgroupPath) -> Result<Vec<Pid>, FileError> {
        let mut members = Vec::new();
        for dir in self.dirs(cgroup).flat_map(Dir::bottom_up) {
            match dir.read("cgroup.procs") {
                Ok(text) => {
                    members.extend(text.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)));
                }
                // The processes of a threaded cgroup are listed by an ancestor.
                Err(error) if error.is_gone() || error.errno() == Some(libc::EOPNOTSUPP) => {}
                Err(error) => return Err(error),
            }
        }
        members.sort_by_key(|pid| pid.as_raw_nonzero());
        members.dedup();
        Ok(members)
    }

    /// Kills everything in `cgroup` and waits until it is gone. Returns how many processes it found.
    pub fn kill(&self, cgroup: &CgroupPath) -> Result<usize, LifecycleError> {
        let found = self.members(cgroup)?.len();
        let at_once = self.dirs(cgroup).find(|dir| dir.has("cgroup.kill"));
        if let Some(dir) = &at_once {
            dir.write("cgroup.kill", "1")?;
        }
        // On a hybrid host a process may have left the cgroup2 directory and stayed in the others.
        let by_signal = at_once.is_none() || self.dirs(cgroup).count() > 1;
        // Forks could otherwise outrun the signals.
        let pids = self.dirs(cgroup).find(|dir| by_signal && dir.has("pids.max"));
        let no_forks = pids.map(|dir| Step::towards(&dir, "pids.max", 0)).transpose()?.flatten();
        no_forks.iter().try_for_each(Step::apply)?;
        let emptied = retry(cgroup, || {
            let members = self.members(cgroup)?;
            for pid in members.iter().filter(|_| by_signal) {
                // Whatever this misses is listed again in the next round.
                let _ = kill_process(*pid, Signal::KILL);
            }
            Ok(members.is_empty())
        });
        // The cgroup may be used again, or its maker may have removed it already.
        match no_forks.iter().try_for_each(Step::undo) {
            Err(error) if !error.is_gone() => Err(error.into()),
            _ => emptied.map(|()| found),
        }
    }

    /// Sends SIGTERM to everything in the cgroup with this id, and kills what outlasts `grace`. Returns
    /// how many processes did.
    pub fn terminate(
        &self,
        cgroup: &CgroupPath,
        id: u64,
        grace: Duration,
    ) -> Result<usize, LifecycleError> {
        let began = Instant::now();
        for pid in self.members(cgroup)?.into_iter().filter(|_| !grace.is_zero()) {
            // One that is stopped would not hear of it, and any may have ended.
            _ = kill_process(pid, Signal::TERM).and_then(|()| kill_process(pid, Signal::CONT));
        }
        while self.holds(cgroup, id) && !self.members(cgroup)?.is_empty() {
            if began.elapsed() >= grace {
                return self.kill(cgroup);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(0)
    }

    /// Removes `cgroup` and its descendants, which must have no live process.
    pub fn remove(&self, cgroup: &CgroupPath) -> Result<(), LifecycleError> {
        self.dirs(cgroup).flat_map(Dir::bottom_up).try_for_each(|dir| {
            retry(cgroup, || match fs::remove_dir(dir.path()) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(false),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
                other => other.map(|()| true).map_err(failed("remove", cgroup)),
            })
        })
    }

    /// Whether `cgroup` is in any hierarchy.
    pub fn contains(&self, cgroup: &CgroupPath) -> bool {
        self.dirs(cgroup).next().is_some()
    }

    /// Whether the cgroup at this path is, in some hierarchy, still the one with this id.
    pub fn holds(&self, cgroup: &CgroupPath, id: u64) -> bool {
        self.all().iter().any(|hierarchy| hierarchy.dir(cgroup).id() == Some(id))
    }

    fn dirs(&self, cgroup: &CgroupPath) -> impl Iterator<Item = Dir> {
        self.all().iter().map(|hierarchy| hierarchy.dir(cgroup)).filter(|dir| dir.id().is_some())
    }
}

impl Dir {
    /// Gives a v2 controller to this cgroup's children.
    fn hand_down(&self, controller: Controller) -> Result<(), FileError> {
        const FILE: &str = "cgroup.subtree_control";
        if self.read(FILE)?.split_whitespace().any(|name| name == controller.name()) {
            return Ok(());
        }
        // The kernel would accept `cpu` or `pids` here, and then let no process into any child.
        if self.has("cgroup.type") && !self.read("cgroup.procs")?.is_empty() {
            return Err(FileError::Write {
                path: self.0.join(FILE),
                value: format!("+{}", controller.name()),
                cause: io::Error::from_raw_os_error(libc::EBUSY),
            });
        }
        self.write(FILE, &format!("+{}", controller.name()))
    }

    /// This directory and those below it, each after its children.
    pub(super) fn bottom_up(self) -> Vec<Self> {
        let (mut found, mut unvisited) = (Vec::new(), vec![self]);
        while let Some(dir) = unvisited.pop() {
            let entries = fs::read_dir(dir.path()).into_iter().flatten().flatten();
            let children = entries.filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir()));
            unvisited.extend(children.map(|child| Self(child.path())));
            found.push(dir);
        }
        found.reverse();
        found
    }
}

/// Repeats `attempt` until it succeeds, for as long as a dying process may need.
fn retry(
    cgroup: &CgroupPath,
    mut attempt: impl FnMut() -> Result<bool, LifecycleError>,
) -> Result<(), LifecycleError> {
    let deadline = Instant::now() + KILL_TIMEOUT;
    while !attempt()? {
        if Instant::now() > deadline {
            return Err(LifecycleError::Survivors(cgroup.clone()));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
