//! A node: the controller, the fakes around it, and the effects that are under way.

use std::collections::BTreeMap;
use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Nanos, Resource, Resources};

use super::kernel::Kernel;
use super::owners::{self, Step};
use super::store::{Disk, Store};
use super::{Checker, SECOND};
use crate::config::Config;
use crate::control::{
    CallerId, CgroupKey, ControlError, Controller, Decision, DryRun, Effect, Host, Input, Role,
};
use crate::event::Event;

/// How a write goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    None,
    Fails,
    /// So does the undo that follows.
    FailsForGood,
}

/// An effect that has been asked for and has not ended.
pub struct InFlight {
    pub effect: Effect,
    /// The writes of an `Apply` that has begun, and how many of them have been made.
    pub progress: Option<(Vec<Step>, usize)>,
}

pub struct World {
    pub now: Nanos,
    pub controller: Controller,
    pub kernel: Kernel,
    pub store: Store,
    pub config: Arc<Config>,
    pub in_flight: Vec<InFlight>,
    /// Effects for which this holds never end.
    pub stalls: fn(&Effect) -> bool,
    /// Whether writes to the kernel take no time, as those of a dry run do.
    pub writes_at_once: bool,
    pub log: Vec<Event>,
    /// A reply to a pause has no decision.
    pub replies: BTreeMap<CallerId, Result<Option<Decision>, ControlError>>,
    pub checker: Option<Checker>,
    role: Role,
    dry_run: Option<DryRun>,
    wake_at: Option<Nanos>,
    callers: u64,
}

fn machine() -> Resources {
    [(Resource::Cpu, 16_000), (Resource::Memory, Kernel::MEMORY)].into_iter().collect()
}

fn controller(role: Role, config: &Arc<Config>) -> Controller {
    let (top, capabilities) = (CgroupPath::root(), Box::new(owners::capabilities));
    let host = Host { role, top, cpus: World::CPUS, page_size: Kernel::PAGE_SIZE, capabilities };
    Controller::new(host, Arc::clone(config), machine())
}

impl World {
    pub const CPUS: u64 = 2;

    pub fn start(role: Role, config: Arc<Config>) -> Self {
        let mut world = Self {
            now: Nanos(SECOND),
            controller: controller(role, &config),
            kernel: Kernel::default(),
            store: Store::default(),
            config,
            in_flight: Vec::new(),
            stalls: |_| false,
            writes_at_once: false,
            log: Vec::new(),
            replies: BTreeMap::new(),
            checker: Some(Checker::default()),
            role,
            dry_run: (role == Role::DryRunDaemon).then(DryRun::default),
            wake_at: None,
            callers: 0,
        };
        world.load();
        world.pass();
        world
    }

    fn load(&mut self) {
        let saved = self.store.load(&mut self.kernel);
        self.step(Input::Loaded(saved));
    }

    /// Kills the daemon wherever it is, and starts another. The guardian lifts the brakes.
    pub fn crash(&mut self) {
        self.crash_without_a_pass();
        self.pass();
    }

    pub fn crash_without_a_pass(&mut self) {
        self.check(|checker, world| checker.crashed(world));
        for cgroup in self.kernel.cgroups.values_mut() {
            (cgroup.brake, cgroup.threshold) = (None, None);
        }
        (self.controller, self.wake_at) = (controller(self.role, &self.config), None);
        self.in_flight.clear();
        self.load();
    }

    pub fn reconfigure(&mut self, config: Arc<Config>) {
        self.config = Arc::clone(&config);
        self.step(Input::Config(config, machine()));
    }

    pub fn next_caller(&mut self) -> CallerId {
        self.callers += 1;
        CallerId(self.callers)
    }

    pub fn check(&mut self, check: impl FnOnce(&mut Checker, &Self)) {
        if let Some(mut checker) = self.checker.take() {
            check(&mut checker, self);
            self.checker = Some(checker);
        }
    }

    /// Steps the controller as the control loop does.
    pub fn step(&mut self, mut input: Input) {
        if let Some(dry_run) = &mut self.dry_run {
            dry_run.adjust(&mut input);
        }
        self.check(|checker, world| checker.before_step(world, &input));
        let effects = self.controller.step(self.now, input);
        self.check(|checker, world| checker.after_step(world, &effects));
        let mut answers = Vec::new();
        for effect in effects {
            let effect = match &mut self.dry_run {
                Some(dry_run) => dry_run.intercept(effect, &self.controller),
                None => Ok(effect),
            };
            answers
                .extend(effect.map_or_else(|answer| Some(*answer), |effect| self.execute(effect)));
        }
        answers.into_iter().for_each(|answer| self.step(answer));
    }

    fn execute(&mut self, effect: Effect) -> Option<Input> {
        match effect {
            Effect::Raise { operation, cgroup_id, size, .. } => {
                let key = CgroupKey { path: operation.cgroup.clone(), id: cgroup_id };
                let plan = owners::plan(&mut self.kernel, &key.path, Some(cgroup_id), &size, false);
                for step in plan.iter().flat_map(|plan| Step::all_in(&plan.writes)) {
                    self.write(&key, &step, true);
                }
                return Some(Input::Applied(
                    operation,
                    plan.map(|_| cgroup_id).map_err(Into::into),
                ));
            }
            Effect::Apply(_) | Effect::SetBrake { .. } if self.writes_at_once => {
                let mut answer = self.carry_out(effect, None, Fault::None);
                while answer.is_none() {
                    let InFlight { effect, progress } = self.in_flight.pop()?;
                    answer = self.carry_out(effect, progress, Fault::None);
                }
                return answer;
            }
            Effect::ReadNode => return Some(Input::NodeLeft(Some(self.kernel.available()))),
            Effect::Watch(key, threshold) => self.kernel.get(&key)?.threshold = threshold,
            Effect::SetFirstVictim(key, is_first) => {
                self.kernel.get(&key)?.is_first_victim = is_first
            }
            Effect::Log(event) => self.log.push(event),
            Effect::Reply(caller, reply) => {
                assert!(self.replies.insert(caller, reply.map(Some)).is_none())
            }
            Effect::ReplyToPause(caller, reply) => {
                assert!(self.replies.insert(caller, reply.map(|()| None)).is_none())
            }
            Effect::WakeAt(at) => self.wake_at = Some(at),
            effect => self.in_flight.push(InFlight { effect, progress: None }),
        }
        None
    }

    pub fn write(&mut self, key: &CgroupKey, step: &Step, is_rescue: bool) {
        self.check(|checker, world| checker.before_write(world, key, step, is_rescue));
        step.apply(self.kernel.get(key).unwrap());
    }

    fn can_end(&self, it: &InFlight) -> bool {
        let is_frozen = matches!(it.effect, Effect::Store(_)) && self.store.disk == Disk::Frozen;
        !is_frozen && !(self.stalls)(&it.effect)
    }

    /// Whether an `Apply` has passed its checks of this cgroup, and has not ended.
    pub fn is_being_written(&self, cgroup: &CgroupPath) -> bool {
        let is_of_it = |it: &InFlight| matches!(&it.effect, Effect::Apply(apply) if apply.operation.cgroup == *cgroup);
        self.in_flight.iter().any(|it| it.progress.is_some() && is_of_it(it))
    }

    /// Takes one of the effects a step further. Says whether there was one.
    pub fn progress(&mut self, choice: usize, fault: Fault) -> bool {
        let able = Vec::from_iter(
            (0..self.in_flight.len()).filter(|&index| self.can_end(&self.in_flight[index])),
        );
        let Some(&index) = able.get(choice % able.len().max(1)) else { return false };
        let InFlight { effect, progress } = self.in_flight.remove(index);
        if let Some(answer) = self.carry_out(effect, progress, fault) {
            self.step(answer);
        }
        true
    }

    /// Lets every effect end that can.
    pub fn drain(&mut self) {
        for _ in 0..10_000 {
            if !self.progress(0, Fault::None) {
                return;
            }
        }
        let effects = Vec::from_iter(self.in_flight.iter().map(|it| &it.effect));
        panic!("the controller never comes to rest, with {effects:?} after {:?}", self.log.last());
    }

    /// Moves the clock, and wakes the controller whenever it has asked for that.
    pub fn advance(&mut self, time: Nanos, mut after_each_wake: impl FnMut(&mut Self)) {
        let end = self.now + time;
        while let Some(at) = self.wake_at.take_if(|at| *at <= end) {
            self.move_clock(at);
            self.step(Input::Tick);
            after_each_wake(self);
        }
        self.move_clock(end);
    }

    fn move_clock(&mut self, to: Nanos) {
        self.kernel.run_for(to.saturating_sub(self.now));
        self.now = self.now.max(to);
    }

    /// One pass of the accounting.
    pub fn pass(&mut self) {
        self.now += Nanos(1);
        self.step(Input::Snapshot(self.kernel.snapshot(self.now)));
    }

    /// Raises an alarm for each cgroup that is past its threshold.
    pub fn raise_alarms(&mut self) {
        let past = self.kernel.cgroups.iter().filter(|(_, cgroup)| cgroup.is_past_threshold());
        for key in Vec::from_iter(past.filter_map(|(path, _)| self.kernel.key(path))) {
            if let Some(reading) = self.kernel.read_memory(key, Some(self.now)) {
                self.step(reading);
            }
        }
    }
}
