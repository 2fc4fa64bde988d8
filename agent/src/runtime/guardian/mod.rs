//! Sets `memory.high` in a way that cannot outlast the agent.
//!
//! A throttle that nobody lifts stalls a workload for good, which is worse than a kill. So each is
//! first reported to a second process, which lives in the root cgroup, out of reach of whatever kills
//! the agent's. It lifts them all when the agent dies or falls silent.

mod watch;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fs, thread};

use cgwarden_common::model::{Bytes, CgroupPath};
use parking_lot::Mutex;

pub use self::watch::keep_watch;
use crate::kernel::cgroupfs::{Controller, Hierarchies, Version};

/// The hidden command that runs [`keep_watch`].
pub const COMMAND: &str = "guardian";

const HEARTBEAT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);

/// A message is one of these and a file's path, or nothing for a heartbeat. NUL ends it.
const SET: u8 = b'+';
const LIFTED: u8 = b'-';

#[derive(Clone)]
pub struct Guardian(Arc<Mutex<Throttles>>);

struct Throttles {
    hierarchies: Hierarchies,
    set: BTreeMap<PathBuf, Bytes>,
    /// Started with the first throttle.
    process: Option<Child>,
    /// Since when the autoscaler has been at one piece of work.
    busy_since: Option<Instant>,
}

impl Guardian {
    pub fn new(hierarchies: &Hierarchies) -> Self {
        let throttles = Throttles {
            hierarchies: hierarchies.clone(),
            set: BTreeMap::new(),
            process: None,
            busy_since: None,
        };
        Self(Arc::new(Mutex::new(throttles)))
    }

    /// This blocks while the kernel reclaims down to `high`.
    pub fn throttle(&self, cgroup: &CgroupPath, high: Bytes) -> io::Result<()> {
        let mut throttles = self.0.lock();
        let file = throttles
            .file(cgroup)
            .ok_or_else(|| io::Error::other("only cgroup v2 has memory.high"))?;
        if throttles.process.is_none() {
            throttles.spawn()?;
            let weak = Arc::downgrade(&self.0);
            thread::Builder::new().name("heartbeat".into()).spawn(move || beat(&weak))?;
        }
        if !throttles.set.contains_key(&file) {
            throttles.tell(&message(SET, &file))?;
        }
        throttles.set.insert(file.clone(), high);
        drop(throttles);
        fs::write(file, high.0.to_string())
    }

    pub fn lift(&self, cgroup: &CgroupPath) {
        let mut throttles = self.0.lock();
        if let Some(file) = throttles.file(cgroup).filter(|file| throttles.set.contains_key(file)) {
            lift(&file);
            throttles.set.remove(&file);
            // A guardian that has died is replaced at the next heartbeat.
            let _ = throttles.tell(&message(LIFTED, &file));
        }
    }

    /// Brackets the autoscaler's work. The heartbeat stops while that is stuck, for a throttle is of
    /// no use then, however well the other threads are.
    pub fn note_busy(&self, is_busy: bool) {
        self.0.lock().busy_since = is_busy.then(Instant::now);
    }
}

impl Throttles {
    fn file(&self, cgroup: &CgroupPath) -> Option<PathBuf> {
        let hierarchy =
            self.hierarchies.with(Controller::Memory).filter(|it| it.version == Version::V2)?;
        Some(hierarchy.dir(cgroup).path().join("memory.high"))
    }

    fn spawn(&mut self) -> io::Result<()> {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("cgwarden")
            .arg(COMMAND)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let escape = |child: &mut Child| {
            for hierarchy in self.hierarchies.all() {
                fs::write(hierarchy.mount.join("cgroup.procs"), child.id().to_string())?;
            }
            child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])
        };
        if let Err(error) = escape(&mut child) {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(io::Error::other(format!(
                "cannot start a guardian in the root cgroup: {error}"
            )));
        }
        if let Some(mut dead) = self.process.replace(child) {
            let _ = dead.wait();
        }
        let all: Vec<_> = self.set.keys().flat_map(|file| message(SET, file)).collect();
        self.tell(&all)
    }

    fn tell(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.process
            .as_mut()
            .and_then(|child| child.stdin.as_mut())
            .ok_or(io::ErrorKind::BrokenPipe)?
            .write_all(bytes)
    }
}

fn message(verb: u8, file: &Path) -> Vec<u8> {
    [&[verb], file.as_os_str().as_encoded_bytes(), &[0]].concat()
}

/// It fails only if the cgroup has gone.
fn lift(file: &Path) {
    let _ =
        fs::OpenOptions::new().write(true).open(file).and_then(|mut file| file.write_all(b"max"));
}

fn beat(throttles: &Weak<Mutex<Throttles>>) {
    let mut last = Instant::now();
    while let Some(guardian) = throttles.upgrade().map(Guardian) {
        let mut throttles = guardian.0.lock();
        if throttles.busy_since.is_some_and(|since| since.elapsed() > HEARTBEAT) {
            drop(throttles);
            thread::sleep(HEARTBEAT);
            continue;
        }
        if let Err(error) = throttles.tell(&[0]).or_else(|_| throttles.spawn()) {
            tracing::error!("lifting every throttle: {error}");
            std::mem::take(&mut throttles.set).keys().for_each(|file| lift(file));
        }
        // After so long a silence, the guardian may have lifted them.
        if std::mem::replace(&mut last, Instant::now()).elapsed() + HEARTBEAT > PATIENCE {
            throttles.set.iter().for_each(|(file, high)| drop(fs::write(file, high.0.to_string())));
        }
        drop(throttles);
        drop(guardian);
        thread::sleep(HEARTBEAT);
    }
}
