//! The one thread that owns the controller. It never blocks, and an alarm goes before all else.
//!
//! A daemon takes control of the node once, and keeps it. A command takes it for each thing that it
//! does, and gives it up when it is at rest, so that other commands and a daemon get their turn.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread;

use cgwarden_common::model::{Resource, Resources};
use tokio::sync::oneshot;

use super::executor::{Caller, Executor, URGENT, set_priority};
use super::health::Health;
use super::load::{Loaded, load};
use super::mailbox::{Call, Mailbox, Mailer, Message};
use super::store_writer::StoreWriter;
use super::{AgentError, Setup};
use crate::control::{CallerId, Controller, DryRun, Host, Input, Role};
use crate::kernel::host;
use crate::store::Lock;

/// How many snapshots and the like may wait while a command cannot take control.
const MAX_OBSERVATIONS: usize = 8;

pub struct ControlLoop {
    pub controller: Controller,
    pub executor: Executor,
    pub setup: Arc<Setup>,
    dry_run: Option<DryRun>,
    mailer: Mailer,
    health: Arc<Health>,
    lease: Lease,
    /// What waits for the stored state.
    calls: VecDeque<Call>,
    /// Those who wait to hear that the controller is at rest.
    pub flushes: Vec<oneshot::Sender<()>>,
    /// Once the daemon is stopping, a connection that closes says nothing about its caller.
    pub is_stopping: bool,
}

/// The right to change cgroups.
enum Lease {
    Absent,
    Loading,
    /// What a crash left is being settled.
    Recovering(Lock),
    Held {
        _lock: Lock,
    },
}

/// The CPUs and memory that the machine has.
pub fn machine() -> Resources {
    let cpu = (Resource::Cpu, host::cpu_capacity().0);
    [cpu, (Resource::Memory, host::memory_capacity().0)].into_iter().collect()
}

impl ControlLoop {
    /// It touches nothing until it is asked to do something.
    pub fn start(
        setup: Arc<Setup>,
        writer: StoreWriter,
        (mailer, mailbox): (Mailer, Mailbox),
        health: Arc<Health>,
    ) -> io::Result<()> {
        let executor = Executor::new(Arc::clone(&setup), writer, mailer.clone(), &health)?;
        let owners = Arc::clone(&executor.owners);
        if setup.role == Role::Daemon {
            owners.follow()?;
        }
        let host = Host {
            role: setup.role,
            top: setup.hierarchies.subtree().clone(),
            cpus: host::cpus(),
            page_size: host::pages(1).0,
            capabilities: Box::new(move |cgroup| owners.capabilities(cgroup)),
        };
        let config = setup.config.borrow().clone();
        let mut control_loop = Self {
            controller: Controller::new(host, config, machine()),
            executor,
            dry_run: (setup.role == Role::DryRunDaemon).then(DryRun::default),
            setup,
            mailer,
            health: Arc::clone(&health),
            lease: Lease::Absent,
            calls: VecDeque::new(),
            flushes: Vec::new(),
            is_stopping: false,
        };
        let work = move || health.vital(|| control_loop.run(&mailbox));
        thread::Builder::new().name("control".into()).spawn(work).map(drop)
    }

    fn run(&mut self, mailbox: &Mailbox) {
        set_priority(URGENT);
        loop {
            let now = host::monotonic();
            self.health.set_busy(Some(now));
            // One of each in turn, so that a flood of one kind starves no other.
            let mut has_worked = self.answer_alarm();
            if self.executor.has_readings() {
                has_worked = true;
                if let Some(reading) = self.executor.next_reading() {
                    self.step(reading);
                }
            }
            if let Some(message) = mailbox.take() {
                has_worked = true;
                self.handle(message);
            }
            if self.executor.wake_at.take_if(|at| *at <= now).is_some() {
                has_worked = true;
                self.observe(Input::Tick);
            }
            self.tend_lease();
            if !has_worked {
                self.health.set_enforcement_waiting(self.controller.enforcement_waits_since());
                self.health.set_busy(None);
                let alarms = &self.executor.watcher.alarms;
                let wake_at = self.executor.wake_at.into_iter().chain(alarms.next_due()).min();
                let timeout = wake_at.map(|at| at.saturating_sub(host::monotonic()).into());
                mailbox.wait(alarms.wakeup(), timeout);
            }
        }
    }

    /// Says whether there was one.
    fn answer_alarm(&mut self) -> bool {
        let Some((cgroup, at)) = self.executor.watcher.next_alarm() else { return false };
        let rescue = move |this: &mut Self| {
            if let Some(reading) = this.executor.watcher.read(&cgroup, Some(at)) {
                this.step(reading);
            }
        };
        if self.may_act() {
            rescue(self);
        } else if self.calls.is_empty() {
            // An alarm repeats, so one that finds others waiting is not lost.
            self.with_state(Box::new(move |this, _| rescue(this)));
        }
        true
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Input(input) => self.follow(*input),
            Message::WithState(call) => self.with_state(call),
            Message::Run(work) => work(self),
            Message::Loaded(loaded) => self.loaded(loaded),
        }
    }

    pub fn follow(&mut self, input: Input) {
        match input {
            Input::Snapshot(_) | Input::OomKill(_) | Input::Gone(_) | Input::BrakeLost(_) => {
                self.observe(input)
            }
            answer => self.step(answer),
        }
    }

    pub fn hang_up(&mut self, caller: CallerId) {
        if self.executor.callers.remove(&caller).is_some() && !self.is_stopping {
            self.step(Input::HungUp(caller));
        }
    }

    /// Passes on what nobody has asked for. A command takes control for that only while it
    /// autoscales its own container.
    fn observe(&mut self, input: Input) {
        if self.may_act() {
            self.step(input);
        } else if self.controller.autoscales_own_launch() && self.calls.len() < MAX_OBSERVATIONS {
            self.with_state(Box::new(|this, _| this.step(input)));
        }
    }

    /// A daemon without the stored state has no containers, and so does no harm.
    fn may_act(&self) -> bool {
        self.setup.role != Role::Command || self.has_state()
    }

    pub fn has_state(&self) -> bool {
        matches!(self.lease, Lease::Held { .. } | Lease::Recovering(_))
    }

    pub fn ask(&mut self, id: CallerId, caller: Caller, input: Input) {
        self.executor.callers.insert(id, caller);
        self.step(input);
    }

    /// Steps the controller with `input`, and with every answer that comes at once.
    pub fn step(&mut self, input: Input) {
        let mut inputs = VecDeque::from([(host::monotonic(), input)]);
        while let Some((at, mut input)) = inputs.pop_front() {
            if let Some(dry_run) = &mut self.dry_run {
                dry_run.adjust(&mut input);
            }
            for effect in self.controller.step(at, input) {
                let effect = match &mut self.dry_run {
                    Some(dry_run) => dry_run.intercept(effect, &self.controller),
                    None => Ok(effect),
                };
                inputs.extend(match effect {
                    Ok(effect) => self.executor.execute(effect),
                    Err(answer) => Some((host::monotonic(), *answer)),
                });
            }
        }
    }

    fn with_state(&mut self, call: Call) {
        match self.lease {
            Lease::Held { .. } => return call(self, Ok(())),
            Lease::Loading | Lease::Recovering(_) => {}
            Lease::Absent => {
                self.lease = Lease::Loading;
                self.health.set_locked_out(Some(host::monotonic()));
                let (setup, owners) = (Arc::clone(&self.setup), Arc::clone(&self.executor.owners));
                let mailer = self.mailer.clone();
                self.executor.writer.submit(move |store| {
                    mailer.send(Message::Loaded(load(&setup, &owners, store)))
                });
            }
        }
        self.calls.push_back(call);
    }

    fn loaded(&mut self, loaded: Result<Loaded, AgentError>) {
        self.health.set_locked_out(None);
        match loaded {
            Ok(Loaded { lock, saved }) => {
                let set_aside = saved.set_aside.clone();
                self.lease = Lease::Recovering(lock);
                self.step(Input::Loaded(saved));
                self.health.set_state_problems(set_aside);
            }
            Err(error) => {
                self.lease = Lease::Absent;
                if !matches!(error, AgentError::NotRoot) {
                    self.health.set_state_problems(vec![format!("nothing is controlled: {error}")]);
                }
                self.step(Input::Unloaded);
                let error = Arc::new(error);
                for call in std::mem::take(&mut self.calls) {
                    let error = match *error {
                        AgentError::NotRoot => AgentError::NotRoot,
                        _ => AgentError::Load(Arc::clone(&error)),
                    };
                    call(self, Err(error));
                }
            }
        }
    }

    fn tend_lease(&mut self) {
        let is_command = self.setup.role == Role::Command;
        self.lease = match std::mem::replace(&mut self.lease, Lease::Absent) {
            // A command may exit as soon as it has its answer.
            Lease::Recovering(lock)
                if self.controller.is_recovering()
                    || is_command && !self.controller.is_at_rest() =>
            {
                Lease::Recovering(lock)
            }
            Lease::Recovering(lock) => Lease::Held { _lock: lock },
            other => other,
        };
        if matches!(self.lease, Lease::Held { .. }) {
            for call in std::mem::take(&mut self.calls) {
                call(self, Ok(()));
            }
        }
        if (is_command || !self.flushes.is_empty())
            && !self.executor.has_readings()
            && self.controller.is_at_rest()
        {
            if is_command && matches!(self.lease, Lease::Held { .. }) {
                self.lease = Lease::Absent;
            }
            self.flushes.drain(..).for_each(|flush| _ = flush.send(()));
        }
    }
}
