//! The controller: a pure state machine that makes every decision about containers.
//!
//! [`Controller::step`] takes one [`Input`] and returns the [`Effect`]s that follow from it. The
//! runtime carries those out, and brings each result back as another input. Nothing here touches a
//! file, a lock or a clock, so the simulation in `sim` runs exactly the code that a node does.

#![deny(clippy::disallowed_methods, clippy::disallowed_types, clippy::disallowed_macros)]

mod admission;
mod autoscale;
mod brakes;
mod container;
mod decision;
mod drift;
mod dry_run;
mod effect;
mod enforcement;
mod error;
mod input;
mod name;
mod operation;
mod outbox;
mod pause;
mod pods;
mod queue;
mod recovery;
mod replies;
mod report;
mod request;
mod rules;
#[cfg(test)]
mod sim;
mod state;
mod sync;
mod timers;
mod undo;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Nanos, Resources, Snapshot};

use self::autoscale::Autoscaler;
pub use self::autoscale::{Borrower, EarlyKill};
use self::brakes::Brakes;
use self::container::Container;
pub use self::decision::{Decision, Outcome};
pub use self::dry_run::DryRun;
pub use self::effect::{Apply, Batch, Effect, Manner, OperationId, Row, Signal, Threshold};
use self::enforcement::Enforcer;
pub use self::enforcement::{EnforcedContainer, ParentUsage, ProcessScan, Signalled, Surveyed};
pub use self::error::{ApplyError, ControlError, Failure};
pub use self::input::{
    CallerId, Found, Input, MemoryReading, Plan, RoomReading, Saved, SavedContainer,
};
pub use self::name::{ContainerRef, Name, PodName};
use self::outbox::Outbox;
use self::pause::Pause;
use self::pods::NodePods;
use self::replies::HeldReply;
pub use self::report::Overview;
pub use self::request::{Action, Autoscale, Launch, Resize, SizeRequest};
use self::rules::Rules;
pub use self::state::{
    CgroupKey, ContainerState, JournalEntry, Origin, Pending, Target, Terms, Writes,
};
use self::timers::{Timer, Timers};
pub use self::workloads::Learnt;
use self::workloads::Workloads;
use crate::config::Config;
use crate::event::{Event, EventKind};
use crate::policy::autoscale::Brake;
use crate::policy::ledger::Ledger;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It lives for one command, so it serves no queue and follows no rule.
    Command,
    Daemon,
    /// A daemon whose effects go to [`DryRun`]. Only its wording differs.
    DryRunDaemon,
}

/// What a cgroup's owner can do. The controller never asks which owner it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// The agent may set `memory.high`. Unless a raise is instant, the owner wipes that now and then.
    pub brake: bool,
    /// A memory limit can be raised by one write that cannot block.
    pub instant_raise: bool,
    /// It keeps the size, class and queue itself, and moves the limits above along. No rule applies.
    pub keeps_size: bool,
    /// A resize takes seconds, so without a brake growth must be forecast.
    pub is_slow: bool,
    /// It keeps the size, and takes no limit without a request of the same amount.
    pub ties_request: bool,
    /// The millicores to which it rounds a CPU limit up.
    pub cpu_step: Option<u64>,
}

impl Capabilities {
    /// The CPU limit that it writes when it is asked for `millicores`.
    pub fn rounded_cpu(self, millicores: u64) -> u64 {
        let step = self.cpu_step.unwrap_or(1);
        millicores.div_ceil(step).saturating_mul(step)
    }
}

/// What stays the same for as long as a controller lives.
pub struct Host {
    pub role: Role,
    /// The subtree to which the agent is confined.
    pub top: CgroupPath,
    pub cpus: u64,
    pub page_size: u64,
    pub capabilities: Box<dyn Fn(&CgroupPath) -> Capabilities + Send>,
}

impl Host {
    fn brake(&self) -> Brake {
        Brake::new(self.cpus, self.page_size)
    }
}

pub struct Controller {
    host: Host,
    config: Arc<Config>,
    /// The CPUs and memory that the machine has.
    machine: Resources,
    /// Whether it has the stored state, and so may act.
    is_loaded: bool,
    snapshot: Option<Arc<Snapshot>>,

    containers: BTreeMap<CgroupPath, Container>,
    ledger: Ledger,
    pause: Pause,
    rules: Rules,
    pods: NodePods,
    autoscaler: Autoscaler,
    enforcer: Enforcer,
    brakes: Brakes,
    workloads: Workloads,
    outbox: Outbox,
    replies: Vec<HeldReply>,
    timers: Timers,
    operations: u64,

    /// The time of the current step, the containers that it has changed, and its effects so far.
    now: Nanos,
    touched: BTreeSet<CgroupPath>,
    effects: Vec<Effect>,
    /// Whether room may have come free that no touched container accounts for.
    is_schedule_due: bool,
}

impl Controller {
    /// It does nothing until [`Input::Loaded`].
    pub fn new(host: Host, config: Arc<Config>, machine: Resources) -> Self {
        let mut controller = Self {
            host,
            ledger: Ledger::new(Resources::default(), &config.queues),
            config,
            machine,
            is_loaded: false,
            snapshot: None,
            containers: BTreeMap::new(),
            pause: Pause::default(),
            rules: Rules::default(),
            pods: NodePods::default(),
            autoscaler: Autoscaler::default(),
            enforcer: Enforcer::default(),
            brakes: Brakes::default(),
            workloads: Workloads::default(),
            outbox: Outbox::default(),
            replies: Vec::new(),
            timers: Timers::default(),
            operations: 0,
            now: Nanos(0),
            touched: BTreeSet::new(),
            effects: Vec::new(),
            is_schedule_due: false,
        };
        controller.resize_ledger();
        controller.pause.is_configured = controller.config.pods.paused;
        controller
    }

    pub fn step(&mut self, now: Nanos, input: Input) -> Vec<Effect> {
        self.now = now;
        self.handle(input);
        while let Some(timer) = self.timers.pop_due(now) {
            self.fire(timer);
        }
        self.sync();
        // Each wakes another thread, which a raise in the same step must not wait for.
        self.effects.sort_by_key(|effect| matches!(effect, Effect::SetFirstVictim(..)));
        std::mem::take(&mut self.effects)
    }

    fn handle(&mut self, input: Input) {
        match input {
            Input::Loaded(saved) => self.recover(saved),
            Input::Unloaded => self.unload(),
            Input::Config(config, machine) => {
                (self.config, self.machine) = (config, machine);
                self.resize_ledger();
                self.follow_configured_pause();
                self.follow_node();
            }
            Input::Pods(pods) => {
                self.set_pods(pods);
                self.follow_node();
            }
            Input::Snapshot(snapshot) => {
                self.snapshot = Some(Arc::clone(&snapshot));
                self.look_for_drift(&snapshot);
                self.follow_node();
                self.autoscale(&snapshot);
            }
            Input::Started(cgroup, limit) => self.started(cgroup, limit),
            Input::OomKill(kill) => _ = self.explain_kill(&kill),

            Input::Launch(caller, launch) => self.launch(caller, launch),
            Input::Resize(caller, cgroup, found, resize) => {
                self.resize(caller, cgroup, found, resize)
            }
            Input::Pause(caller, paused) => self.set_paused(caller, paused),
            Input::Forget(workload) => self.forget(&workload),
            Input::HungUp(caller) => self.hang_up(caller),

            Input::Planned(id, plan) => self.planned(&id, plan),
            Input::Applied(id, result) => self.applied(&id, result),
            Input::Undone(cgroup, result) => self.undone(&cgroup, result),
            Input::Stored(result) => self.stored(result),
            Input::Memory(reading) => _ = self.check_memory(&reading),
            Input::Room(reading) => self.room_measured(reading),
            Input::NodeLeft(left) => self.check_node(left),
            Input::BorrowerKilled(kill) => self.borrower_killed(kill),
            Input::Inspected(cgroup, limits) => self.inspected(&cgroup, &limits),
            Input::Gone(cgroup) => self.gone(&cgroup),
            Input::BrakeSet(cgroup, result) => self.brake_set(&cgroup, result),
            Input::BrakeLost(cgroup) => self.brakes.lost(&cgroup),
            Input::Surveyed(surveyed) => self.surveyed(surveyed),
            Input::Scanned(scans) => self.scanned(scans),
            Input::ParentMeasured(parent, usage) => self.parent_measured(&parent, usage),
            Input::Signalled(victim, result) => self.signalled(&victim, result),
            Input::Tick => {}
        }
    }

    /// A timer only says when to look. The state says what is due.
    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::Container(cgroup) => self.check_deadlines(&cgroup),
            Timer::MemoryPoll => self.poll_memory(),
            Timer::Memory(cgroup) => self.read_memory(&cgroup),
            Timer::Room => self.seek_room_for_stalled(),
            Timer::Node => self.read_node(),
            Timer::Survey => self.survey(),
            Timer::Scan => self.scan(),
            Timer::Parent(parent) => self.measure_parent(&parent),
            Timer::Victim(cgroup) => self.continue_kill(&cgroup),
            Timer::Sync => {}
        }
    }

    /// Follows a change in the cgroups, the pods or the configuration.
    fn follow_node(&mut self) {
        if let Some(snapshot) = self.snapshot.clone().filter(|_| self.is_daemon()) {
            self.sync_pods(&snapshot);
            self.follow_annotations();
            self.follow_starts();
            self.select_rules(&snapshot);
        }
    }

    fn is_daemon(&self) -> bool {
        self.is_loaded && self.host.role != Role::Command
    }

    fn capabilities(&self, cgroup: &CgroupPath) -> Capabilities {
        (self.host.capabilities)(cgroup)
    }

    /// A container to change. The end of the step brings everything else in line with it.
    fn touch(&mut self, cgroup: &CgroupPath) -> Option<&mut Container> {
        self.touched.insert(cgroup.clone());
        self.containers.get_mut(cgroup)
    }

    fn touch_all(&mut self) {
        self.touched.extend(self.containers.keys().cloned());
    }

    /// Logs an event at once, and stores it in its turn.
    fn record(&mut self, event: Event) {
        self.effects.push(Effect::Log(event.clone()));
        self.outbox.push_event(self.now, event);
    }

    fn report(
        &mut self,
        kind: EventKind,
        cgroup: &CgroupPath,
        reason: String,
        readings: serde_json::Value,
    ) {
        self.record(Event { kind, cgroup: Some(cgroup.clone()), reason, readings });
    }
}
