//! The invariants, as someone outside the controller would check them: against the fake kernel, and
//! against what callers have been told.
//!
//! 1. The ledger's charge equals the containers' sizes, and no grant passes the capacity.
//! 2. An acknowledged resize, cancel or pause survives a crash, and one that failed changed nothing.
//! 3. No write starts after a pause is acknowledged.
//! 4. At rest, nothing that fits is waiting, and each ruled container has or awaits its current rule.
//! 5. No brake is left without an owner, and none lasts past its deadline.
//! 6. Growth never lowers a limit, and every refusal's reason is true.
//! 7. A dry run and a real run decide alike. That takes two runs, so it is in `schedules`.

mod promises;

use std::collections::{BTreeMap, BTreeSet};

use cgwarden_common::model::{CgroupPath, Limit, Nanos, Resource, Resources};
use serde::Deserialize;

use self::promises::Promises;
use super::kernel::Kernel;
use super::owners::{Step, capabilities};
use super::{World, seconds};
use crate::control::{CgroupKey, Controller, Decision, Effect, Input, Origin, Outcome, Role};
use crate::event::{Event, EventKind};
use crate::policy::enforcement::Mode;
use crate::policy::vector::Vector;
use crate::policy::{Spec, select};

/// How long the manual says that a brake may hold a container which cannot grow.
const MAX_STALL_SECONDS: u64 = 4;
const MAX_STALL_SECONDS_WITH_OWNER: u64 = 20;

#[derive(Default)]
pub struct Checker {
    promises: Promises,
    /// The ledger's total before the step, unless the step may charge for what is already there.
    charged_before: Option<Resources>,
    /// The cgroups whose files may be half written for good, which the controller has said.
    half_written: BTreeSet<CgroupKey>,
    /// Since when the controller has known that each is past its threshold, and under which limit.
    short_since: BTreeMap<CgroupKey, (Nanos, Limit<u64>)>,
}

fn charged(controller: &Controller) -> Resources {
    controller.ledger.total().clone()
}

impl Checker {
    pub fn before_step(&mut self, world: &World, input: &Input) {
        let adopts = matches!(input, Input::Loaded(_) | Input::Config(..) | Input::Pods(_));
        let has_pods = matches!(input, Input::Snapshot(_)) && world.controller.pods.are_known();
        self.charged_before = (!adopts && !has_pods).then(|| charged(&world.controller));
        self.promises.note_input(input);
        if let Input::Memory(reading) = input {
            let cgroup = &world.kernel.cgroups[&reading.cgroup.path];
            let since = self
                .short_since
                .remove(&reading.cgroup)
                .filter(|(_, limit)| *limit == reading.limit);
            if cgroup.is_past_threshold() && !is_changing(world, &reading.cgroup.path) {
                self.short_since
                    .insert(reading.cgroup.clone(), since.unwrap_or((world.now, reading.limit)));
            }
        }
    }

    pub fn after_step(&mut self, world: &World, effects: &[Effect]) {
        self.check_ledger(&world.controller);
        for effect in effects {
            match effect {
                Effect::Log(event) => check_event(world, event),
                Effect::Apply(_)
                | Effect::Raise { .. }
                | Effect::Kill(..)
                | Effect::KillBorrower { .. }
                | Effect::SetFirstVictim(_, true)
                | Effect::SetBrake { high: Some(_), .. } => {
                    assert!(!self.promises.is_paused(), "3: {effect:?} after a pause");
                }
                Effect::Watch(key, _) => drop(self.short_since.remove(key)),
                _ => {}
            }
            self.promises.note_effect(world, effect);
        }
        self.promises.check_pause(world);
        self.check_brakes(world, effects);
    }

    pub fn before_write(&mut self, world: &World, key: &CgroupKey, step: &Step, is_rescue: bool) {
        assert!(!self.promises.is_paused(), "3: {step:?} is written after a pause");
        let old = world.kernel.cgroups[&key.path].limit(&step.resource);
        assert!(
            !(is_rescue && step.is_limit && step.to < old),
            "6: a rescue lowers {old:?} by {step:?}"
        );
        self.promises.note_write(step);
    }

    pub fn not_undone(&mut self, key: &CgroupKey) {
        self.half_written.insert(key.clone());
    }

    pub fn crashed(&mut self, world: &World) {
        self.promises.crashed();
        self.short_since.clear();
        // A rescue or a take-back has no journal, so its request may be written and its limit not.
        let is_take_back = |cgroup| {
            let container = world.controller.containers.get(cgroup);
            container.and_then(|it| it.operation()).is_some_and(|it| it.is_take_back())
        };
        for it in &world.in_flight {
            if let Effect::Apply(apply) = &it.effect
                && (apply.is_rescue
                    || apply.plan.is_none()
                    || is_take_back(&apply.operation.cgroup))
            {
                self.half_written.extend(world.kernel.key(&apply.operation.cgroup));
            }
        }
    }

    fn check_ledger(&self, controller: &Controller) {
        let (total, capacity) = (charged(controller), controller.ledger.capacity());
        for (of, most) in capacity.iter() {
            let before = self.charged_before.as_ref().map_or(u64::MAX, |it| it.amount(&of));
            assert!(total.amount(&of) <= most.max(before), "1: {total} is granted of {capacity}");
        }
        let held = |cgroup: &CgroupPath| {
            let container = controller.containers.get(cgroup)?;
            let specs = container.grants().map(|(_, spec)| spec).chain([container.spec()]);
            specs.filter_map(|spec| spec.promised().get(&Resource::Memory)).max()
        };
        let pays = |cgroup: CgroupPath| {
            controller
                .state_of(&cgroup)
                .is_some_and(|it| it.spec.promised().amount(&Resource::Memory) > 0)
        };
        let is_outermost = |cgroup: &&CgroupPath| !cgroup.parent().is_some_and(pays);
        let sum: u64 = controller.containers.keys().filter(is_outermost).filter_map(held).sum();
        if controller.pods.allocatable().is_empty() {
            assert_eq!(
                total.amount(&Resource::Memory),
                sum,
                "1: the ledger differs from the containers"
            );
        }
    }

    fn check_brakes(&mut self, world: &World, effects: &[Effect]) {
        for (path, cgroup) in world.kernel.cgroups.iter().filter(|(_, it)| it.brake.is_some()) {
            let under_way = world.in_flight.iter().map(|it| &it.effect).chain(effects);
            if under_way
                .into_iter()
                .any(|it| matches!(it, Effect::SetBrake { cgroup, .. } if cgroup == path))
            {
                continue;
            }
            let is_scaled = world
                .controller
                .state_of(path)
                .is_some_and(|it| it.spec.policy.autoscale.is_some());
            let is_starting =
                world.controller.pods.starts.deadline(path).is_some_and(|it| world.now < it);
            let has_elastic = world
                .controller
                .below(path)
                .any(|(_, it)| it.spec().policy.enforcement.mode() == Mode::Elastic);
            assert!(
                (is_scaled || has_elastic || is_starting) && !world.controller.is_paused(),
                "5: {path} has a brake and no owner"
            );
            let short = self.short_since.get(&CgroupKey { path: path.clone(), id: cgroup.id });
            if let Some((since, _)) =
                short.filter(|(_, limit)| *limit == cgroup.limit(&Resource::Memory))
            {
                let container = &world.controller.containers[path];
                let has_owner = !capabilities(path).instant_raise
                    && container.operation().is_some()
                    || capabilities(path).keeps_size && !world.controller.pods.are_known();
                let most = match has_owner || container.spec().opening.is_some() {
                    true => MAX_STALL_SECONDS_WITH_OWNER,
                    false => MAX_STALL_SECONDS,
                };
                assert!(world.now < *since + seconds(most), "5: {path} has stalled since {since}");
            }
        }
    }

    /// For a node that has had a sound disk, no load and no faults for long.
    pub fn check_at_rest(&self, world: &World) {
        let controller = &world.controller;
        assert!(controller.is_at_rest() && world.in_flight.is_empty(), "4: it is not at rest");
        self.promises.check_at_rest(world, &self.half_written);
        for (path, container) in &controller.containers {
            assert_eq!(
                world.store.rows.get(path).cloned().unwrap_or_default(),
                container.row(),
                "2: {path} is not stored"
            );
            let Some(key) = container.key(path).filter(|it| !self.half_written.contains(it)) else {
                continue;
            };
            assert_eq!(
                world.kernel.key(path),
                Some(key),
                "1: {path} has gone, and is still charged"
            );
            let (cgroup, promised) = (&world.kernel.cgroups[path], container.spec().promised());
            let [found, charged] =
                [&cgroup.requests, &promised].map(|it| it.amount(&Resource::Memory));
            let charged = container.spec().opening.map_or(charged, |it| it.request);
            // A limit that is found after a crash is in whole pages. It may be taken for a rescue's, which has
            // moved the request.
            assert!(
                found / Kernel::PAGE_SIZE == charged / Kernel::PAGE_SIZE
                    || cgroup.was_overwritten
                    || charged == 0,
                "1: {path} has {found}, and is charged {charged}"
            );
        }
        assert!(
            world.store.rows.keys().all(|it| controller.containers.contains_key(it)),
            "2: a row is left over"
        );
        if !controller.is_paused() {
            check_waiting(world);
            check_rules(world);
        }
    }
}

fn is_changing(world: &World, cgroup: &CgroupPath) -> bool {
    world.controller.containers.get(cgroup).is_some_and(|it| it.is_writing())
}

fn check_waiting(world: &World) {
    let controller = &world.controller;
    let waiting = controller
        .containers
        .iter()
        .filter_map(|(path, it)| Some((path, it, &it.waiting()?.pending.target)));
    let (mut count, mut fitting) = (0, 0);
    for (path, container, target) in waiting {
        assert_ne!(target.origin, Origin::Autoscale, "4: {path} waits to grow, and has no load");
        let wanted = target.spec.promised().excess_over(&container.spec().promised());
        let short = wanted.excess_over(&controller.ledger.free());
        count += 1;
        fitting += usize::from(
            short.iter().all(|(of, _)| controller.ledger.capacity().get(&of).is_none()),
        );
    }
    // One that fits may wait behind one that does not, for which the room is reserved.
    assert!(count == 0 || fitting < count, "4: all that waits would fit");
}

fn check_rules(world: &World) {
    let snapshot = world.kernel.snapshot(world.now);
    for (sample, rule) in select(&world.config.rules, &snapshot) {
        let path = &sample.cgroup;
        let container = world
            .controller
            .containers
            .get(path)
            .unwrap_or_else(|| panic!("4: {path} is not managed"));
        let waiting = container.waiting().map(|it| &it.pending.target);
        if container.is_released()
            || container.state().origin.is_manual()
            || waiting.is_some_and(|it| it.origin.is_manual())
        {
            continue;
        }
        let spec = waiting.map_or(container.spec(), |target| &target.spec);
        let is_scaled = |of: &Resource| {
            rule.policy.autoscale.as_ref().is_some_and(|it| it.max.get(of).is_some())
        };
        let fixed = rule.size.types().into_iter().filter(|of| !is_scaled(of)).collect();
        // One that has outgrown the whole node can never be promoted.
        let promoted = Spec { class: rule.class, ..spec.clone() }.promised();
        let can_fit = promoted.fits_in(world.controller.ledger.capacity());
        assert_eq!(
            (spec.size.only(&fixed), if can_fit { spec.class } else { rule.class }, &spec.policy),
            (rule.size.only(&fixed), rule.class, &rule.policy),
            "4: {path} neither has nor awaits its rule"
        );
    }
}

fn check_event(world: &World, event: &Event) {
    let (controller, reason) = (&world.controller, &event.reason);
    let Some(path) = &event.cgroup else { return };
    let is_growth = reason.starts_with("autoscaling") && !reason.contains("unused");
    if event.kind == EventKind::Resized && is_growth {
        let Decision { from, to, .. } = Decision::deserialize(&event.readings).unwrap();
        assert!(
            from.unwrap().limits.iter().all(|(of, old)| to.limits.get(&of) >= Some(old)),
            "6: {reason}"
        );
    }
    if event.kind != EventKind::Refused || controller.host.role != Role::Daemon {
        return;
    }
    let is_true = if reason.contains("the ledger has no room") {
        let resource = Resource::deserialize(&event.readings["resource"]).unwrap();
        let is_contended = controller
            .overview()
            .queues
            .iter()
            .any(|it| it.pending > 0 || it.queue.as_str() == "b" && !it.usage.is_empty());
        // A request moves in proportion to its limit, so a few bytes may be of no use.
        controller.ledger.free().amount(&resource) < 16 || is_contended
    } else if reason.contains("ceiling reached") {
        let resource = Resource::deserialize(&event.readings["resource"]).unwrap();
        let spec = &controller.state_of(path).unwrap().spec;
        spec.size.limits.get(&resource).and_then(Limit::amount)
            >= spec.policy.autoscale.as_ref().unwrap().max.get(&resource)
    } else if reason.contains("the node has no more memory free") {
        // No claim is larger than a limit.
        let limits =
            world.kernel.cgroups.values().filter_map(|it| it.limit(&Resource::Memory).amount());
        let in_doubt = world.kernel.cgroups.values().filter(|it| it.hides_refaults);
        let in_doubt: u64 = in_doubt.map(|it| it.cache).sum();
        world.kernel.available().0 < (2 << 30) + 2 * limits.sum::<u64>() + in_doubt
    } else if reason.contains("is paused") {
        controller.is_paused()
    } else if reason.contains("short of") {
        let decision = Decision::deserialize(&event.readings).unwrap();
        decision.outcome == Outcome::Refused
            && !decision.to.requests.fits_in(&controller.ledger.free())
    } else {
        true
    };
    assert!(is_true, "6: it is not so that {reason}");
}
