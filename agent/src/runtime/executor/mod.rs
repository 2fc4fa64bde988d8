//! Carries out the controller's effects, each where it holds up nothing that it must not.
//!
//! | Where | What |
//! |---|---|
//! | The loop's own thread | Readings and raises, which cannot block |
//! | The `urgent` pool | What a rescue or a kill waits for |
//! | The `blocking` pool | All else that waits for the kernel or an owner, such as reclaim |
//! | The store writer | Whatever waits for the disk |
//! | The log's thread | Whatever waits for the reader of the log |
//! | The `oom-score` thread | Writes to processes, which are made in order |

mod pool;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use cgwarden_common::model::Nanos;
use tokio::sync::oneshot;

use self::pool::Pool;
pub use self::pool::{URGENT, set_priority};
use super::early_kill::{self, EarlyKiller};
use super::enforcement::{self, Scanner};
use super::guardian::Guardian;
use super::health::Health;
use super::mailbox::Mailer;
use super::store_writer::{self, StoreWriter};
use super::watcher::Watcher;
use super::{AgentError, Setup, oom_score, room, starts};
use crate::control::{CallerId, CgroupKey, Decision, Effect, Input, Role};
use crate::event::Event;
use crate::kernel::cgroupfs::Controller;
use crate::kernel::host;
use crate::owner::Owners;

/// How many events may wait for a log that nobody reads. Later ones are only counted and stored.
const LOG_BACKLOG: usize = 4096;

/// Someone who waits for a reply.
pub enum Caller {
    Decision(oneshot::Sender<Result<Decision, AgentError>>),
    Pause(oneshot::Sender<Result<(), AgentError>>),
}

pub struct Executor {
    setup: Arc<Setup>,
    pub owners: Arc<Owners>,
    pub writer: StoreWriter,
    pub watcher: Watcher,
    pub guardian: Guardian,
    scanner: Arc<Scanner>,
    early_killer: Arc<EarlyKiller>,
    urgent: Pool,
    blocking: Pool,
    log: mpsc::SyncSender<Event>,
    oom_scores: mpsc::Sender<(CgroupKey, bool)>,
    mailer: Mailer,
    pub callers: BTreeMap<CallerId, Caller>,
    /// Readings that were asked for. They are taken one at a time, between alarms.
    readings: VecDeque<Reading>,
    pub wake_at: Option<Nanos>,
}

enum Reading {
    Memory(CgroupKey),
    Limits(CgroupKey),
}

impl Executor {
    pub fn new(
        setup: Arc<Setup>,
        writer: StoreWriter,
        mailer: Mailer,
        health: &Arc<Health>,
    ) -> io::Result<Self> {
        let (log, events) = mpsc::sync_channel::<Event>(LOG_BACKLOG);
        thread::Builder::new()
            .name("log".into())
            .spawn(move || events.iter().for_each(|it| it.print()))?;
        let all = &setup.hierarchies;
        let guardian = Guardian::new(all, mailer.clone(), Arc::clone(health));
        let brakes_pods = brake_pods(&setup, &guardian, mailer.clone()).unwrap_or_else(|error| {
            tracing::warn!("pods have no brakes, so only steady growth is rescued: {error}");
            false
        });
        let cluster = setup.cluster.clone();
        Ok(Self {
            owners: Arc::new(Owners::new(all.clone(), cluster, brakes_pods, setup.config.clone())),
            writer,
            watcher: Watcher::new(all.clone()),
            guardian,
            scanner: Arc::default(),
            early_killer: Arc::default(),
            urgent: Pool::new("urgent", URGENT, mailer.clone(), Arc::clone(health))?,
            blocking: Pool::new("blocking", 0, mailer.clone(), Arc::clone(health))?,
            log,
            oom_scores: oom_score::spawn(all.clone())?,
            mailer,
            callers: BTreeMap::new(),
            readings: VecDeque::new(),
            wake_at: None,
            setup,
        })
    }

    /// Returns the answer if there is one at once, with the time at which it held.
    pub fn execute(&mut self, effect: Effect) -> Option<(Nanos, Input)> {
        let (owners, setup) = (Arc::clone(&self.owners), Arc::clone(&self.setup));
        match effect {
            Effect::Raise { operation, cgroup_id, size, managed_below } => {
                let cgroup = CgroupKey { path: operation.cgroup.clone(), id: cgroup_id };
                let (raised, at) = (self.watcher.raise_limit(&cgroup, &size), host::monotonic());
                if raised.is_ok() {
                    self.watcher.finish_raise(&cgroup, &size, |child| {
                        owners.may_follow(child, &managed_below)
                    });
                }
                return Some((
                    at,
                    Input::Applied(operation, raised.map(|()| cgroup_id).map_err(Into::into)),
                ));
            }
            Effect::ReadNode => {
                return Some((host::monotonic(), Input::NodeLeft(early_kill::left())));
            }
            Effect::Watch(cgroup, Some(threshold)) => self.watcher.watch(&cgroup, threshold),
            Effect::Watch(cgroup, None) => self.watcher.forget(&cgroup),
            Effect::ReadMemory(cgroup) => self.readings.push_back(Reading::Memory(cgroup)),
            Effect::Inspect(cgroup) => self.readings.push_back(Reading::Limits(cgroup)),
            Effect::Store(batch) => {
                let mailer = self.mailer.clone();
                self.writer.submit(move |store| {
                    let stored =
                        store.get().and_then(|store| Ok(store_writer::write(store, batch)?));
                    mailer.input(Input::Stored(stored.map_err(|error| error.to_string())));
                });
            }
            Effect::Log(event) => {
                event.count();
                _ = self.log.try_send(event);
            }
            // The caller may have left.
            Effect::Reply(caller, reply) => {
                if let Some(Caller::Decision(to)) = self.callers.remove(&caller) {
                    _ = to.send(reply.map_err(AgentError::from));
                }
            }
            Effect::ReplyToPause(caller, reply) => {
                if let Some(Caller::Pause(to)) = self.callers.remove(&caller) {
                    _ = to.send(reply.map_err(AgentError::from));
                }
            }
            Effect::SetFirstVictim(cgroup, is_first) => {
                _ = self.oom_scores.send((cgroup, is_first));
            }
            Effect::WakeAt(at) => self.wake_at = Some(at),

            Effect::Plan { operation, cgroup_id, size, managed_below, manner, is_rescue } => {
                self.pool(is_rescue).run(move || {
                    let plan =
                        owners.plan(&operation.cgroup, cgroup_id, &size, &managed_below, manner);
                    Input::Planned(operation, plan)
                })
            }
            Effect::Apply(apply) => {
                self.pool(apply.is_rescue)
                    .run(move || Input::Applied(apply.operation.clone(), owners.apply(apply)));
            }
            Effect::Undo(CgroupKey { path, id }, writes) => self.blocking.run(move || {
                let undone = owners.undo(&path, id, &writes);
                Input::Undone(path, undone)
            }),
            Effect::SetBrake { cgroup, high, is_lowered, terms } => {
                let guardian = self.guardian.clone();
                let may_be_wiped = !owners.capabilities(&cgroup).instant_raise;
                self.pool(!is_lowered).run(move || {
                    let set = guardian.set_brake(&cgroup, high, terms, may_be_wiped);
                    if set.is_ok() {
                        setup.tape.note_brake(&cgroup, high);
                    }
                    Input::BrakeSet(cgroup, set.map_err(|error| error.to_string()))
                });
            }
            Effect::Survey(containers) => {
                self.blocking.run(move || {
                    Input::Surveyed(enforcement::survey(&setup.hierarchies, containers))
                });
            }
            Effect::Scan(containers) => {
                let scanner = Arc::clone(&self.scanner);
                self.blocking
                    .run(move || Input::Scanned(scanner.scan(&setup.hierarchies, containers)));
            }
            Effect::MeasureParent(parent, members) => self.urgent.run(move || {
                let usage = enforcement::measure_parent(&setup.hierarchies, &parent, members);
                Input::ParentMeasured(parent, usage)
            }),
            Effect::MeasureRoom(containers) => {
                self.urgent.run(move || Input::Room(room::measure(&setup.hierarchies, containers)));
            }
            Effect::KillBorrower { borrowers, floor } => {
                let killer = Arc::clone(&self.early_killer);
                self.urgent.run(move || {
                    Input::BorrowerKilled(killer.kill(&setup.hierarchies, &borrowers, floor))
                });
            }
            Effect::Kill(victim, signal) => self.urgent.run(move || {
                let found = enforcement::signal(&setup.hierarchies, &victim, signal);
                Input::Signalled(victim, found.map_err(|error| error.to_string()))
            }),
        }
        None
    }

    fn pool(&self, is_urgent: bool) -> &Pool {
        if is_urgent { &self.urgent } else { &self.blocking }
    }

    pub fn has_readings(&self) -> bool {
        !self.readings.is_empty()
    }

    /// Takes the next reading that was asked for.
    pub fn next_reading(&mut self) -> Option<Input> {
        match self.readings.pop_front()? {
            Reading::Memory(cgroup) => self.watcher.read(&cgroup, None),
            Reading::Limits(cgroup) => Some(self.watcher.inspect(cgroup)),
        }
    }
}

/// Says whether pods can have brakes, and gets ready to set one before a container's first instruction.
fn brake_pods(setup: &Setup, guardian: &Guardian, mailer: Mailer) -> io::Result<bool> {
    let all = &setup.hierarchies;
    let Some(memory) =
        all.with(Controller::Memory).filter(|_| all.can_brake() && setup.cluster.is_some())
    else {
        return Ok(false);
    };
    if setup.role == Role::Daemon && setup.config.borrow().pods.control {
        guardian.start()?;
    }
    let config = setup.config.clone();
    starts::follow(memory.clone(), move |cgroup, limit| {
        if config.borrow().pods.control {
            mailer.input(Input::Started(cgroup, limit));
        }
    })?;
    Ok(true)
}
