//! A kill: SIGTERM, the grace period, then SIGKILL of the whole cgroup.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cgwarden_common::model::{Bytes, CgroupPath};
use parking_lot::Mutex;
use rustix::process::{Signal, getpid, kill_process};
use serde::Serialize;
use serde_json::json;
use tokio::runtime::Handle;

use super::super::{Node, Role};
use super::ward::{Key, Ward};
use crate::calculator::procfs::dump;
use crate::kernel::cgroupfs::{FileError, Hierarchies, LifecycleError};
use crate::policy::enforcement::{Excess, Mode};
use crate::store::{Event, EventKind};

/// How often a victim is looked at during its grace.
const GLANCE: Duration = Duration::from_millis(20);

/// How many of a victim's processes its record lists, and how many bytes of each command line.
const LISTED_PROCESSES: usize = 200;
const LISTED_BYTES: usize = 1024;

/// Why a container is killed.
#[derive(Debug, Serialize)]
pub struct Verdict {
    #[serde(skip)]
    pub reason: String,
    pub mode: Mode,
    pub memory: Excess,
    /// The cgroup whose limit and usage these are.
    pub limiting_cgroup: CgroupPath,
    pub limit_bytes: Bytes,
    pub usage_bytes: Bytes,
    /// The victim's own figures, where the others are its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_usage_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_request_bytes: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Dying,
    /// It must not have the rest of its grace.
    Hurried,
    /// A dry run has condemned it. Like the next, it is left alone until it is empty.
    Pretended,
    /// It could not be killed.
    Survived,
}

#[derive(Debug, thiserror::Error)]
enum KillError {
    #[error("the daemon runs inside it")]
    HoldsDaemon,
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Lifecycle(#[from] LifecycleError),
}

pub struct Killer {
    pub node: Arc<Node>,
    runtime: Handle,
    victims: Mutex<BTreeMap<Key, Fate>>,
}

impl Killer {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, runtime: Handle::current(), victims: Mutex::default() }
    }

    pub fn hierarchies(&self) -> &Hierarchies {
        self.node.hierarchies()
    }

    pub fn is_dry_run(&self) -> bool {
        self.node.setup.role == Role::DryRunDaemon
    }

    /// Stores an event without waiting for the disk.
    pub fn tell(&self, kind: EventKind, of: &CgroupPath, reason: String, readings: impl Serialize) {
        let event = Event { kind, cgroup: Some(of.clone()), reason, readings: json!(readings) };
        let node = Arc::clone(&self.node);
        self.runtime.spawn(async move { node.record(event).await });
    }

    /// What has become of `ward`, if it is a victim.
    pub fn fate(&self, ward: &Ward) -> Option<Fate> {
        self.victims.lock().get(&ward.key()).copied()
    }

    pub fn hurry(&self, ward: &Ward) {
        if let Some(fate @ Fate::Dying) = self.victims.lock().get_mut(&ward.key()) {
            *fate = Fate::Hurried;
        }
    }

    /// Forgets the victims that were left alive, once they are empty or no longer among `wards`.
    pub fn tidy(&self, wards: &[Ward]) {
        self.victims.lock().retain(|(cgroup, id), fate| {
            let ward = wards.iter().find(|it| (&it.cgroup, it.id) == (cgroup, *id));
            matches!(fate, Fate::Dying | Fate::Hurried)
                || ward.is_some_and(|it| it.is_populated(self.hierarchies()))
        });
    }

    /// Sets a kill going.
    pub fn condemn(self: &Arc<Self>, ward: &Ward, verdict: Verdict) {
        match self.victims.lock().entry(ward.key()) {
            Entry::Vacant(place) => place.insert(Fate::Dying),
            Entry::Occupied(_) => return,
        };
        let (killer, victim) = (Arc::clone(self), ward.clone());
        let started = thread::Builder::new().name("kill".into()).spawn(move || {
            let fate = killer.carry_out(&victim, &verdict).unwrap_or_else(|error| {
                let reason = format!("cannot kill {}: {error}", victim.cgroup);
                killer.tell(EventKind::Failed, &victim.cgroup, reason, &verdict);
                Some(Fate::Survived)
            });
            match fate {
                Some(fate) => killer.victims.lock().insert(victim.key(), fate),
                None => killer.victims.lock().remove(&victim.key()),
            }
        });
        if let Err(error) = started {
            tracing::error!(cgroup = %ward.cgroup, "cannot start to kill it: {error}");
            self.victims.lock().remove(&ward.key());
        }
    }

    /// Returns what is to be remembered of the victim.
    fn carry_out(&self, ward: &Ward, verdict: &Verdict) -> Result<Option<Fate>, KillError> {
        let (all, cgroup) = (self.hierarchies(), &ward.cgroup);
        let Some(grace) = ward.spec.conduct.enforcement.grace() else { return Ok(None) };
        let readings = self.evidence(ward, verdict);
        let why = format!("{cgroup} with status {}: {}", verdict.memory.status(), verdict.reason);
        if self.is_dry_run() {
            self.tell(EventKind::DryRun, cgroup, format!("would kill {why}"), readings);
            return Ok(Some(Fate::Pretended));
        }

        self.signal(ward, || {
            for pid in all.members(cgroup)? {
                // It may just have ended.
                let _ = kill_process(pid, Signal::TERM);
            }
            self.tell(EventKind::Killed, cgroup, format!("killed {why}"), readings);
            Ok(())
        })?;
        let deadline = Instant::now() + grace;
        while self.is_at_mercy(ward) {
            if Instant::now() >= deadline || self.fate(ward) == Some(Fate::Hurried) {
                self.signal(ward, || {
                    tracing::info!(%cgroup, "its grace is over, so it gets SIGKILL");
                    Ok(all.kill(cgroup).map(drop)?)
                })?;
                break;
            }
            thread::sleep(GLANCE);
        }
        Ok(None)
    }

    /// Runs `send` if the victim may still be signalled. A pause waits for that to end.
    fn signal(
        &self,
        ward: &Ward,
        send: impl FnOnce() -> Result<(), KillError>,
    ) -> Result<(), KillError> {
        let _writing = self.node.writers.subscribe();
        // In a cgroup namespace, the daemon's own path does not tell this.
        if self.hierarchies().members(&ward.cgroup)?.contains(&getpid()) {
            return Err(KillError::HoldsDaemon);
        }
        if self.is_at_mercy(ward) { send() } else { Ok(()) }
    }

    /// Whether it has processes, and the agent still has the right to kill them.
    fn is_at_mercy(&self, ward: &Ward) -> bool {
        let is_ours = {
            let state = self.node.state();
            let managed = state.containers.get(&ward.cgroup).filter(|_| !state.paused);
            managed.is_some_and(|it| it.stored.spec.conduct.enforcement.mode() == ward.mode())
        };
        is_ours && ward.is_populated(self.hierarchies())
    }

    fn evidence(&self, ward: &Ward, verdict: &Verdict) -> serde_json::Value {
        let mut processes = ward.processes(self.hierarchies());
        let count = processes.len();
        processes.sort_by_key(|process| std::cmp::Reverse(process.rss));
        let mut tree = dump(processes.iter().take(LISTED_PROCESSES));
        for line in tree.iter_mut().map(|row| &mut row.command_line) {
            line.truncate(line.floor_char_boundary(LISTED_BYTES));
        }
        let mut readings = json!(verdict);
        readings["status"] = json!(verdict.memory.status());
        readings["cgroup_id"] = json!(ward.id);
        readings["process_count"] = json!(count);
        readings["processes"] = json!(tree);
        readings
    }
}
