//! A cgroup that exists at one path in every hierarchy of the machine.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fmt, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Hierarchy, Layout, Output, Process, command, machine, wait};

/// A cgroup, which displays as its path. Dropping one that the test made kills and removes all
/// that is in it.
#[derive(Debug)]
pub struct Cgroup {
    path: String,
    owned: bool,
}

impl Cgroup {
    /// Makes a top-level cgroup whose name starts with `label` and is unique.
    #[track_caller]
    pub fn new(label: &str) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self::make(format!("/{label}-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed)))
    }

    /// Makes the cgroup at exactly `path`, and those above it that are missing.
    #[track_caller]
    pub fn create(path: &str) -> Self {
        machine().require_guest("choose a cgroup's path");
        let (parent, name) = path.rsplit_once('/').expect("a cgroup's path starts with a slash");
        let parent = Self::at(parent);
        if !parent.exists() {
            // Siblings may follow, so the parent stays until the test is over.
            Self::create(&parent.path).owned = false;
        }
        // The agent makes its own only in the hierarchies that it uses.
        for dir in parent.dirs() {
            _ = fs::create_dir(dir);
        }
        parent.child(name)
    }

    /// Refers to a cgroup that someone else makes and removes.
    #[track_caller]
    pub fn at(path: &str) -> Self {
        machine().require_guest("use a cgroup that it did not make");
        Self { path: path.to_owned(), owned: false }
    }

    /// Makes a child with the CPU, memory and pids controllers, or on a host with none.
    #[track_caller]
    pub fn child(&self, name: &str) -> Self {
        if machine().is_guest && machine().layout == Layout::V2 {
            self.write("cgroup.subtree_control", "+cpu +memory +pids");
        }
        self.bare_child(name)
    }

    /// Makes a child without enabling controllers, so that on v2 this cgroup may hold processes too.
    #[track_caller]
    pub fn bare_child(&self, name: &str) -> Self {
        Self::make(format!("{}/{name}", self.path.trim_end_matches('/')))
    }

    /// Makes `count` children, named by their numbers.
    #[track_caller]
    pub fn children(&self, count: usize) -> Vec<Self> {
        (0..count).map(|number| self.child(&number.to_string())).collect()
    }

    #[track_caller]
    fn make(path: String) -> Self {
        let mut cgroup = Self { path, owned: false };
        for dir in cgroup.dirs() {
            fs::create_dir(&dir).unwrap_or_else(|error| panic!("cannot make {dir:?}: {error}"));
        }
        cgroup.owned = true;
        cgroup
    }

    /// Its path, as in `/proc/PID/cgroup`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Its folder in the hierarchy that serves `controller`.
    pub fn dir(&self, controller: &str) -> PathBuf {
        self.dir_in(machine().hierarchy(controller))
    }

    fn dir_in(&self, hierarchy: &Hierarchy) -> PathBuf {
        hierarchy.mount.join(self.path.trim_start_matches('/'))
    }

    fn dirs(&self) -> Vec<PathBuf> {
        // A new cpuset of v1 has no CPUs, and so takes no process.
        let usable = machine().hierarchies.iter().filter(|it| !it.has_v1("cpuset"));
        usable.map(|hierarchy| self.dir_in(hierarchy)).collect()
    }

    /// Its id in the hierarchy that counts its CPU time.
    #[track_caller]
    pub fn id(&self) -> u64 {
        fs::metadata(self.dir("cpuacct")).expect("the cgroup exists").ino()
    }

    /// Whether it exists in any hierarchy.
    pub fn exists(&self) -> bool {
        self.dirs().iter().any(|dir| dir.exists())
    }

    /// Starts a command line inside, and waits until it prints `ready`, as every workload does.
    #[track_caller]
    pub fn start(&self, line: &str) -> Process {
        self.spawn(line).ready()
    }

    /// Runs a command line inside, to its end.
    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        self.spawn(line).wait()
    }

    /// Starts a command line inside, and waits for nothing.
    #[track_caller]
    pub fn spawn(&self, line: &str) -> Process {
        Process::spawn(self.command(line))
    }

    /// A command that enters the cgroup before it executes, so all its memory is charged there.
    #[track_caller]
    #[expect(unsafe_code, reason = "only `pre_exec` runs between fork and exec")]
    pub fn command(&self, line: &str) -> Command {
        let files = self.open_procs();
        let enter = move || files.iter().try_for_each(|mut file| file.write_all(b"0"));
        let mut command = command(line);
        // SAFETY: `enter` only calls write(2) on open files, which is async-signal-safe.
        unsafe { command.pre_exec(enter) };
        command
    }

    /// Moves a running process in.
    #[track_caller]
    pub fn adopt(&self, pid: u32) {
        for mut file in self.open_procs() {
            let moved = file.write_all(pid.to_string().as_bytes());
            moved.unwrap_or_else(|error| panic!("cannot move {pid} into {self}: {error}"));
        }
    }

    /// Its `cgroup.procs` in each hierarchy in which it exists.
    #[track_caller]
    fn open_procs(&self) -> Vec<File> {
        let open = |dir: PathBuf| File::options().write(true).open(dir.join("cgroup.procs"));
        let files: Vec<_> = self.dirs().into_iter().flat_map(open).collect();
        assert!(!files.is_empty(), "{self} does not exist");
        files
    }

    /// The processes in it and below it.
    pub fn pids(&self) -> Vec<u32> {
        let dirs = self.dirs().into_iter().flat_map(|dir| deepest_first(&dir));
        let lists: String =
            dirs.flat_map(|dir| fs::read_to_string(dir.join("cgroup.procs"))).collect();
        let mut pids: Vec<_> = lists.lines().flat_map(str::parse).collect();
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    /// Kills the processes in it and below it, and waits until they have left.
    #[track_caller]
    pub fn kill(&self) {
        wait::eventually(&format!("{self} is empty"), || self.signal_all());
    }

    /// Sends SIGKILL to every process, and says whether there were none.
    fn signal_all(&self) -> bool {
        let pids = self.pids();
        for pid in pids.iter().filter_map(|&pid| Pid::from_raw(pid.cast_signed())) {
            let _ = kill_process(pid, Signal::KILL);
        }
        pids.is_empty()
    }

    /// Kills and removes all that is in it, then removes it.
    #[track_caller]
    pub fn remove(&self) {
        let removed = wait::poll(|| {
            self.signal_all();
            for dir in self.dirs().iter().flat_map(|dir| deepest_first(dir)) {
                // On v1 a frozen process cannot die.
                if dir.join("freezer.state").exists() {
                    let _ = fs::write(dir.join("freezer.state"), "THAWED");
                }
                let _ = fs::remove_dir(dir);
            }
            (!self.exists()).then_some(())
        });
        assert!(removed.is_some() || thread::panicking(), "cannot remove {self}");
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if self.owned {
            self.remove();
        }
    }
}

impl fmt::Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)
    }
}

/// `dir` and the folders below it, each after its children.
fn deepest_first(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| deepest_first(&child.path())).chain([dir.to_owned()]).collect()
}
