//! Sets brakes in a way that cannot outlast the agent by more than a few seconds.
//!
//! A brake that nobody lifts stalls a workload for good, which is worse than a kill. So each is first
//! reported to a second process, which lives in the root cgroup, out of reach of whatever kills the
//! agent's. It lifts them when the agent dies or falls silent, unless another has taken them over.

mod brake;
mod watch;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use cgwarden_common::model::{Bytes, CgroupPath};
use parking_lot::Mutex;

use self::brake::{BrakeFile, Mark};
pub use self::watch::keep_watch;
use super::health::Health;
use super::mailbox::Mailer;
use crate::control::Input;
use crate::kernel::cgroupfs::{Controller, Hierarchies, Version};

/// The hidden command that runs [`keep_watch`].
pub const COMMAND: &str = "guardian";

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A message is one of these and its argument, or nothing for a heartbeat. NUL ends it.
const MARK: u8 = b'=';
const SET: u8 = b'+';
const LIFTED: u8 = b'-';
const HAND_OVER: u8 = b'>';

#[derive(Clone)]
pub struct Guardian(Arc<Shared>);

struct Shared {
    hierarchies: Hierarchies,
    mark: Mark,
    mailer: Mailer,
    health: Arc<Health>,
    /// Never held while a brake is written, which may block.
    link: Mutex<Link>,
    is_handing_over: AtomicBool,
}

#[derive(Default)]
struct Link {
    /// Each with its value, unless that is being written.
    brakes: BTreeMap<CgroupPath, (BrakeFile, Option<Bytes>)>,
    /// Those that could not be lifted. Each heartbeat tries again.
    unlifted: BTreeMap<CgroupPath, BrakeFile>,
    /// Started with the first brake.
    process: Option<Child>,
}

impl Guardian {
    pub(super) fn new(hierarchies: &Hierarchies, mailer: Mailer, health: Arc<Health>) -> Self {
        let (hierarchies, mark, link, is_handing_over) =
            (hierarchies.clone(), Mark::new(), Mutex::default(), false.into());
        Self(Arc::new(Shared { hierarchies, mark, mailer, health, link, is_handing_over }))
    }

    /// This blocks while the kernel reclaims down to `high`.
    pub(super) fn set_brake(&self, cgroup: &CgroupPath, high: Option<Bytes>) -> io::Result<()> {
        let memory =
            self.0.hierarchies.with(Controller::Memory).filter(|it| it.version == Version::V2);
        let memory = memory.ok_or_else(|| io::Error::other("only cgroup v2 has memory.high"))?;
        let file = BrakeFile::in_dir(memory.dir(cgroup).path());
        let Some(high) = high else {
            self.0.link.lock().lift(cgroup, file, &self.0.mark);
            return Ok(());
        };
        self.announce(cgroup, &file)?;
        if let Err(error) = file.set(high, &self.0.mark) {
            // The brake before would hold the container below its new threshold for good.
            self.0.link.lock().lift(cgroup, file, &self.0.mark);
            // A cgroup that has just gone needs no brake.
            return if self.0.hierarchies.contains(cgroup) { Err(error) } else { Ok(()) };
        }
        self.0.link.lock().brakes.insert(cgroup.clone(), (file, Some(high)));
        Ok(())
    }

    fn announce(&self, cgroup: &CgroupPath, file: &BrakeFile) -> io::Result<()> {
        let mut link = self.0.link.lock();
        if link.process.is_none() {
            self.spawn(&mut link)?;
            let guardian = self.clone();
            let beat = move || guardian.0.health.vital(|| guardian.beat());
            thread::Builder::new().name("heartbeat".into()).spawn(beat)?;
        }
        link.unlifted.remove(cgroup);
        if !link.brakes.contains_key(cgroup) {
            let set = message(SET, file.as_bytes());
            link.tell(&set).or_else(|_| self.spawn(&mut link).and_then(|()| link.tell(&set)))?;
        }
        link.brakes.insert(cgroup.clone(), (file.clone(), None));
        Ok(())
    }

    /// Has the brakes kept a little longer after this process ends, for the daemon that follows.
    pub(super) fn hand_over(&self) {
        self.0.is_handing_over.store(true, Ordering::Relaxed);
        // Whoever holds the lock is followed by a heartbeat, which says it too.
        if let Some(mut link) = self.0.link.try_lock() {
            _ = link.tell(&message(HAND_OVER, &[]));
        }
    }

    fn spawn(&self, link: &mut Link) -> io::Result<()> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("cgwarden").arg(COMMAND).process_group(0);
        // It outlives this process, whose reader must not be kept waiting for it.
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let escape = |child: &mut Child| {
            for hierarchy in self.0.hierarchies.all() {
                fs::write(hierarchy.mount.join("cgroup.procs"), child.id().to_string())?;
            }
            child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])
        };
        if let Err(error) = escape(&mut child) {
            _ = child.kill().and_then(|()| child.wait());
            return Err(io::Error::other(format!(
                "cannot start a guardian in the root cgroup: {error}"
            )));
        }
        if let Some(mut dead) = link.process.replace(child) {
            _ = dead.wait();
        }
        let brakes = link.brakes.values().map(|(file, _)| message(SET, file.as_bytes()));
        let all = Vec::from_iter([message(MARK, self.0.mark.as_bytes())].into_iter().chain(brakes));
        link.tell(&all.concat())
    }

    /// The heartbeat stops while the control loop is stuck, for a brake is of no use then.
    fn beat(&self) {
        loop {
            thread::sleep(HEARTBEAT_INTERVAL);
            if self.0.health.unresponsive_for() > HEARTBEAT_INTERVAL {
                continue;
            }
            let mut link = self.0.link.lock();
            let is_handing_over = self.0.is_handing_over.load(Ordering::Relaxed);
            let beat = if is_handing_over { message(HAND_OVER, &[]) } else { vec![0] };
            if let Err(error) = link.tell(&beat).or_else(|_| self.spawn(&mut link)) {
                tracing::error!("lifting every brake: {error}");
                for (cgroup, (file, _)) in std::mem::take(&mut link.brakes) {
                    link.lift(&cgroup, file, &self.0.mark);
                    self.0.mailer.input(Input::BrakeLost(cgroup));
                }
            }
            for (cgroup, file) in std::mem::take(&mut link.unlifted) {
                link.lift(&cgroup, file, &self.0.mark);
            }
            let brakes = link.brakes.clone();
            drop(link);
            // The guardian lifts them after a silence, and an owner may reset one.
            for (cgroup, (file, high)) in brakes {
                if high.is_some_and(|high| file.has_changed_from(high)) {
                    self.0.mailer.input(Input::BrakeLost(cgroup));
                }
            }
        }
    }
}

impl Link {
    fn lift(&mut self, cgroup: &CgroupPath, file: BrakeFile, mark: &Mark) {
        self.brakes.remove(cgroup);
        if file.lift(mark).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            self.unlifted.insert(cgroup.clone(), file);
        } else {
            // A guardian that has died is replaced at the next heartbeat.
            _ = self.tell(&message(LIFTED, file.as_bytes()));
        }
    }

    fn tell(&mut self, bytes: &[u8]) -> io::Result<()> {
        let input = self.process.as_mut().and_then(|child| child.stdin.as_mut());
        input.ok_or(io::ErrorKind::BrokenPipe)?.write_all(bytes)
    }
}

fn message(verb: u8, argument: &[u8]) -> Vec<u8> {
    [&[verb], argument, &[0]].concat()
}
