//! Making, emptying and removing a cgroup, in every hierarchy at once.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{fs, io};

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

pub(super) fn failed(
    verb: &'static str,
    cgroup: &CgroupPath,
) -> impl Fn(io::Error) -> LifecycleError {
    move |cause| LifecycleError::Io { verb, cgroup: cgroup.clone(), cause }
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
                match downwards.try_for_each(|dir| dir.enable_for_children(controller)) {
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
        let found = HashSet::<Pid>::from_iter(self.members(cgroup)?);
        let at_once = self.dirs(cgroup).find(|dir| dir.has("cgroup.kill"));
        if let Some(dir) = &at_once {
            dir.write("cgroup.kill", "1")?;
        }
        // On a hybrid host a process may have left the cgroup2 directory and stayed in the others.
        let by_signal = at_once.is_none() || self.dirs(cgroup).count() > 1;
        let pids = self.dirs(cgroup).find(|dir| by_signal && dir.has("pids.max"));
        let mut no_forks = None;
        let emptied = retry(cgroup, || {
            let members = self.members(cgroup)?;
            // Forks are barred only once they outrun the signals, since a crash would leave the bar up.
            let has_forked = || members.iter().any(|pid| !found.contains(pid));
            if let Some(dir) = pids.as_ref().filter(|_| no_forks.is_none() && has_forked()) {
                no_forks = Step::towards(dir, "pids.max", 0)?;
                no_forks.iter().try_for_each(Step::apply)?;
            }
            for pid in members.iter().filter(|_| by_signal) {
                // Whatever this misses is listed again in the next round.
                let _ = kill_process(*pid, Signal::KILL);
            }
            Ok(members.is_empty())
        });
        // The cgroup may be used again, or its maker may have removed it already.
        match no_forks.iter().try_for_each(Step::undo) {
            Err(error) if !error.is_gone() => Err(error.into()),
            _ => emptied.map(|()| found.len()),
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
        // The name may be another job's by now.
        if !self.holds(cgroup, id) {
            return Ok(0);
        }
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

    pub(super) fn dirs(&self, cgroup: &CgroupPath) -> impl Iterator<Item = Dir> {
        self.all().iter().map(|hierarchy| hierarchy.dir(cgroup)).filter(|dir| dir.id().is_some())
    }
}

impl Dir {
    /// Gives a v2 controller to this cgroup's children.
    fn enable_for_children(&self, controller: Controller) -> Result<(), FileError> {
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

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command, Stdio};

    use super::*;

    #[test]
    fn a_kill_by_signal_bars_forks_only_once_there_is_one_and_until_the_end() {
        let mount = tempfile::tempdir().unwrap();
        let all = Hierarchies::at(mount.path());
        let [procs, next, limit] =
            ["cgroup.procs", "next", "pids.max"].map(|it| mount.path().join(it));
        let list =
            |pids: String| fs::write(&next, pids).and_then(|()| fs::rename(&next, &procs)).unwrap();
        let limit_now = || fs::read_to_string(&limit).unwrap().trim().to_owned();
        // They are reaped last, so that no other process can get their pids.
        let limit_at_death_of = |child: &mut Child| {
            std::io::read_to_string(child.stdout.take().unwrap()).unwrap();
            limit_now()
        };
        let [mut first, mut forked] = [(); 2]
            .map(|()| Command::new("sleep").arg("60").stdout(Stdio::piped()).spawn().unwrap());
        fs::write(&limit, "9").unwrap();
        list(first.id().to_string());

        let limits = std::thread::scope(|scope| {
            let kill = scope.spawn(|| all.kill(&CgroupPath::root()));
            let before = limit_at_death_of(&mut first);
            list(forked.id().to_string());
            let during = limit_at_death_of(&mut forked);
            list(String::new());
            kill.join().unwrap().unwrap();
            [before, during, limit_now()]
        });

        first.wait().and_then(|_| forked.wait()).unwrap();
        assert_eq!(limits, ["9", "0", "9"]);
    }

    #[test]
    fn a_later_cgroup_of_the_same_name_is_not_terminated() {
        let mount = tempfile::tempdir().unwrap();
        let (all, cgroup) = (Hierarchies::at(mount.path()), CgroupPath::root());
        let mut successor = Command::new("sleep").arg("60").spawn().unwrap();
        fs::write(mount.path().join("cgroup.procs"), successor.id().to_string()).unwrap();

        let earlier_id = all.require(&cgroup).unwrap() + 1;
        let killed = all.terminate(&cgroup, earlier_id, Duration::from_secs(1));
        successor.kill().unwrap();
        assert_eq!(successor.wait().unwrap().signal(), Some(libc::SIGKILL));
        assert_eq!(killed.unwrap(), 0);
    }
}
