//! Sets brakes in a way that cannot outlast the agent by more than a few seconds.
//!
//! A brake that nobody lifts stalls a workload for good, which is worse than a kill. So each is first
//! reported to a second process, which lives in the root cgroup, out of reach of whatever kills the
//! agent's. It lifts them when the agent dies or falls silent, unless another has taken them over.

mod brake;
mod real_time;
mod rearm;
mod watch;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use cgwarden_common::model::{Bytes, CgroupPath};
use parking_lot::Mutex;

use self::brake::{BrakeFile, Mark};
use self::real_time::RealTime;
use self::rearm::Wipes;
use self::watch::SILENCE_TIMEOUT;
pub use self::watch::keep_watch;
use super::executor::{URGENT, set_priority};
use super::health::Health;
use super::helper;
use super::mailbox::Mailer;
use crate::control::{Input, Terms};
use crate::kernel::cgroupfs::{Controller, Hierarchies, Hierarchy, Version};

/// The hidden command that runs [`keep_watch`].
pub const COMMAND: &str = "guardian";

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(20);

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
    /// Never held while a brake is set, which may block. It is held while one is lifted.
    link: Mutex<Link>,
    /// Brakes are announced and lifted under `link`. This lock is never held over a write, so that a
    /// wiped brake seldom waits for a thread that has lost its CPU.
    brakes: Mutex<Brakes>,
    is_handing_over: AtomicBool,
    /// Started with the first brake that an owner may wipe, unless that fails.
    wipes: OnceLock<Option<Wipes>>,
}

/// Each with its value, unless that is being written and does not rise.
type Brakes = BTreeMap<CgroupPath, (BrakeFile, Option<Bytes>)>;

#[derive(Default)]
struct Link {
    /// Those that could not be lifted. Each heartbeat tries again.
    unlifted: BTreeMap<CgroupPath, BrakeFile>,
    /// Started with the first brake.
    process: Option<Child>,
    heartbeat: Option<Thread>,
}

impl Guardian {
    pub(super) fn new(hierarchies: &Hierarchies, mailer: Mailer, health: Arc<Health>) -> Self {
        let hierarchies = hierarchies.clone();
        let mark = Mark::new();
        let is_handing_over = false.into();
        Self(Arc::new(Shared {
            hierarchies,
            mark,
            mailer,
            health,
            link: Mutex::default(),
            brakes: Mutex::default(),
            is_handing_over,
            wipes: OnceLock::new(),
        }))
    }

    /// This blocks while the kernel reclaims down to `high`.
    pub(super) fn set_brake(
        &self,
        cgroup: &CgroupPath,
        high: Option<Bytes>,
        terms: Terms,
        may_be_wiped: bool,
    ) -> io::Result<()> {
        let memory =
            self.0.hierarchies.with(Controller::Memory).filter(|it| it.version == Version::V2);
        let memory = memory.ok_or_else(|| io::Error::other("only cgroup v2 has memory.high"))?;
        let file = BrakeFile::new(memory.dir(cgroup).path(), terms);
        let Some(high) = high else {
            // The container may have been released, and its terms forgotten.
            let known = self.0.brakes.lock().get(cgroup).map(|(it, _)| it.clone());
            self.lift(cgroup, known.filter(|_| terms == Terms::default()).unwrap_or(file));
            return Ok(());
        };
        self.announce(cgroup, &file, high)?;
        if may_be_wiped {
            self.watch_for_wipes(memory, cgroup, &file);
        }
        if let Err(error) = file.set(high, &self.0.mark) {
            // The brake before would hold the container below its new threshold for good.
            self.lift(cgroup, file);
            // A cgroup that has just gone needs no brake.
            return if self.0.hierarchies.contains(cgroup) { Err(error) } else { Ok(()) };
        }
        self.0.brakes.lock().insert(cgroup.clone(), (file, Some(high)));
        if may_be_wiped {
            self.rearm(cgroup);
        }
        Ok(())
    }

    fn lift(&self, cgroup: &CgroupPath, file: BrakeFile) {
        if let Some(Some(wipes)) = self.0.wipes.get() {
            wipes.forget(cgroup);
        }
        let mut link = self.0.link.lock();
        self.0.brakes.lock().remove(cgroup);
        link.lift(cgroup, file, &self.0.mark);
    }

    fn watch_for_wipes(&self, unified: &Hierarchy, cgroup: &CgroupPath, file: &BrakeFile) {
        let start = || {
            let (wipes, guardian) = (Wipes::new()?, self.clone());
            let root = unified.mount.clone();
            thread::Builder::new().name("rearm".into()).spawn(move || {
                set_priority(URGENT);
                let mut real_time = RealTime::take(&root);
                if let Some(wipes) = guardian.0.wipes.wait() {
                    wipes.follow(|cgroup| {
                        guardian.rearm(cgroup);
                        real_time.iter_mut().for_each(RealTime::keep_to_budget);
                    });
                }
            })?;
            Ok(wipes)
        };
        let warn = |error: io::Error| {
            tracing::warn!("a wiped brake waits for the next heartbeat: {error}")
        };
        if let Some(wipes) = self.0.wipes.get_or_init(|| start().map_err(warn).ok())
            && let Err(error) = wipes.watch(cgroup, &file.path())
            && error.kind() != io::ErrorKind::NotFound
        {
            warn(error);
        }
    }

    /// Sets a brake again if it has been wiped. A lower value may be a shrink's, and is left alone.
    fn rearm(&self, cgroup: &CgroupPath) {
        let current = || self.0.brakes.lock().get(cgroup).cloned();
        let Some((file, Some(high))) = current() else { return };
        // After so long a silence, it may be the guardian that has lifted it.
        let is_due = self.0.health.silent_for() >= file.max_stall(SILENCE_TIMEOUT);
        if is_due || file.changed_from(high).is_none_or(|found| found < high) {
            return;
        }
        _ = file.set(high, &self.0.mark);
        // It may have been moved or lifted meanwhile.
        if current().is_none() {
            let mut link = self.0.link.lock();
            if current().is_none() {
                return link.lift(cgroup, file, &self.0.mark);
            }
        }
        if current().is_some_and(|(_, now)| now != Some(high)) {
            self.0.mailer.input(Input::BrakeLost(cgroup.clone()));
        }
    }

    /// A brake is of no use while the control loop is stuck.
    fn is_stuck(&self, file: &BrakeFile) -> bool {
        self.0.health.unresponsive_for() > file.max_stall(HEARTBEAT_INTERVAL)
    }

    /// Starts the second process ahead of the first brake.
    pub(super) fn start(&self) -> io::Result<()> {
        self.start_once(&mut self.0.link.lock())
    }

    fn start_once(&self, link: &mut Link) -> io::Result<()> {
        if link.process.is_none() {
            self.0.health.note_heartbeat();
            self.spawn(link)?;
            let guardian = self.clone();
            let beat = move || guardian.0.health.vital(|| guardian.beat());
            link.heartbeat =
                Some(thread::Builder::new().name("heartbeat".into()).spawn(beat)?.thread().clone());
        }
        Ok(())
    }

    fn announce(&self, cgroup: &CgroupPath, file: &BrakeFile, high: Bytes) -> io::Result<()> {
        let mut link = self.0.link.lock();
        self.start_once(&mut link)?;
        link.unlifted.remove(cgroup);
        let (known, old) = self.0.brakes.lock().get(cgroup).cloned().unzip();
        if known.as_ref() != Some(file) {
            let set = message(SET, &file.to_bytes());
            link.tell(&set).or_else(|_| self.spawn(&mut link).and_then(|()| link.tell(&set)))?;
            // It may have to beat faster.
            if let Some(heartbeat) = &link.heartbeat {
                heartbeat.unpark();
            }
        }
        // A brake rises during a burst, when a wipe cannot wait for this thread.
        let rising = Some(high).filter(|_| old.flatten().is_some_and(|old| old < high));
        self.0.brakes.lock().insert(cgroup.clone(), (file.clone(), rising));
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
        let child = helper::spawn(&self.0.hierarchies, &[COMMAND.as_ref()]).map_err(|error| {
            io::Error::other(format!("cannot start a guardian in the root cgroup: {error}"))
        })?;
        if let Some(mut dead) = link.process.replace(child) {
            _ = dead.wait();
        }
        let brakes = self.0.brakes.lock().clone();
        let brakes = brakes.values().map(|(file, _)| message(SET, &file.to_bytes()));
        let all = Vec::from_iter([message(MARK, self.0.mark.as_bytes())].into_iter().chain(brakes));
        link.tell(&all.concat())
    }

    /// The heartbeat stops while the control loop is stuck.
    fn beat(&self) {
        let mut interval = SHORTEST_HEARTBEAT_INTERVAL;
        loop {
            thread::park_timeout(interval);
            let mut link = self.0.link.lock();
            let brakes = self.0.brakes.lock().clone();
            let files = || brakes.values().map(|(file, _)| file);
            let thirds = files().map(|it| it.max_stall(3 * HEARTBEAT_INTERVAL) / 3);
            interval = thirds.min().unwrap_or(HEARTBEAT_INTERVAL).max(SHORTEST_HEARTBEAT_INTERVAL);
            if files().any(|it| self.is_stuck(it)) {
                continue;
            }
            let is_handing_over = self.0.is_handing_over.load(Ordering::Relaxed);
            let beat = if is_handing_over { message(HAND_OVER, &[]) } else { vec![0] };
            self.0.health.note_heartbeat();
            if let Err(error) = link.tell(&beat).or_else(|_| self.spawn(&mut link)) {
                tracing::error!("lifting every brake: {error}");
                let all = std::mem::take(&mut *self.0.brakes.lock());
                for (cgroup, (file, _)) in all {
                    link.lift(&cgroup, file, &self.0.mark);
                    self.0.mailer.input(Input::BrakeLost(cgroup));
                }
            }
            for (cgroup, file) in std::mem::take(&mut link.unlifted) {
                link.lift(&cgroup, file, &self.0.mark);
            }
            drop(link);
            // The guardian lifts them after a silence, and an owner may reset one.
            for (cgroup, (file, high)) in brakes {
                if high.is_some_and(|high| file.changed_from(high).is_some()) {
                    self.0.mailer.input(Input::BrakeLost(cgroup));
                }
            }
        }
    }
}

impl Link {
    fn lift(&mut self, cgroup: &CgroupPath, file: BrakeFile, mark: &Mark) {
        if file.lift(mark).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            self.unlifted.insert(cgroup.clone(), file);
        } else {
            // A guardian that has died is replaced at the next heartbeat.
            _ = self.tell(&message(LIFTED, &file.to_bytes()));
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
