//! What callers have been told, and whether it stays true.
//!
//! A request is followed by its limit of `pids`, if no other request has had the same.

use std::collections::{BTreeMap, BTreeSet};

use cgwarden_common::model::{Limit, Resource, Size};
use serde::Deserialize;

use crate::control::sim::World;
use crate::control::sim::owners::Step;
use crate::control::{Action, CallerId, CgroupKey, ControlError, Decision, Effect, Input, Outcome};
use crate::event::EventKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Told {
    /// Nothing yet, or that the outcome is not certain.
    Nothing,
    Applied,
    Pending,
    /// It failed, or was withdrawn.
    Never,
}

#[derive(Debug)]
struct Promise {
    cgroup: CgroupKey,
    action: Action,
    pids: Option<u64>,
    told: Told,
    is_written: bool,
    /// An event has said why it no longer waits, perhaps just before the reply that it does.
    is_given_up: bool,
}

#[derive(Default)]
pub struct Promises {
    /// In the order in which they were asked for.
    resizes: BTreeMap<CallerId, Promise>,
    /// Each `pause` and `resume` that has not failed, with whether it has been acknowledged.
    pauses: BTreeMap<CallerId, (bool, Told)>,
    /// The pause that this daemon has confirmed, stored or not.
    confirmed_pause: Option<CallerId>,
}

fn pids_in(size: &Size) -> Option<u64> {
    size.limits.get(&Resource::Pids).and_then(Limit::amount)
}

impl Promises {
    pub fn note_input(&mut self, input: &Input) {
        match input {
            Input::Resize(caller, cgroup, _, resize) if !resize.dry_run => {
                let pids =
                    pids_in(&resize.size.size).filter(|&pids| self.with_pids(pids).is_none());
                let (cgroup, action) = (cgroup.clone(), resize.action);
                let (told, is_written, is_given_up) = (Told::Nothing, false, false);
                self.resizes.insert(
                    *caller,
                    Promise { cgroup, action, pids, told, is_written, is_given_up },
                );
            }
            Input::Pause(caller, paused) => {
                self.pauses.insert(*caller, (*paused, Told::Nothing));
            }
            _ => {}
        }
    }

    fn with_pids(&mut self, pids: u64) -> Option<&mut Promise> {
        self.resizes.values_mut().find(|it| it.pids == Some(pids))
    }

    pub fn note_write(&mut self, step: &Step) {
        if let (Resource::Pids, true, Limit::At(pids)) = (&step.resource, step.is_limit, step.to)
            && let Some(promise) = self.with_pids(pids)
        {
            assert_ne!(promise.told, Told::Never, "2: it is applied after all: {promise:?}");
            promise.is_written = true;
        }
    }

    pub fn note_effect(&mut self, world: &World, effect: &Effect) {
        match effect {
            Effect::Reply(caller, reply) => self.note_reply(world, *caller, reply),
            Effect::ReplyToPause(caller, reply) => {
                let is_pause = self.pauses[caller].0;
                if is_pause && matches!(reply, Ok(()) | Err(ControlError::PauseUnstored(_))) {
                    self.confirmed_pause = self.confirmed_pause.max(Some(*caller));
                }
                match reply {
                    Ok(()) => drop(self.pauses.insert(*caller, (is_pause, Told::Applied))),
                    Err(ControlError::Store(_)) => drop(self.pauses.remove(caller)),
                    Err(_) => {}
                }
            }
            Effect::Log(event) if matches!(event.kind, EventKind::Refused | EventKind::Failed) => {
                let pids = Size::deserialize(&event.readings["to"]).ok().as_ref().and_then(pids_in);
                if let Some(promise) = pids.and_then(|it| self.with_pids(it)) {
                    promise.is_given_up = true;
                }
            }
            // A caller who waits for the outcome is not told that its request has replaced another.
            Effect::Log(event) if event.kind == EventKind::Queued => {
                let pids = Size::deserialize(&event.readings["to"]).ok().as_ref().and_then(pids_in);
                let queued = self.resizes.iter().find(|(_, it)| pids.is_some() && it.pids == pids);
                if let Some(&caller) = queued.map(|(caller, _)| caller) {
                    self.withdraw_before(caller);
                }
            }
            _ => {}
        }
    }

    fn note_reply(
        &mut self,
        world: &World,
        caller: CallerId,
        reply: &Result<Decision, ControlError>,
    ) {
        let Some(promise) = self.resizes.get_mut(&caller) else { return };
        promise.told = match reply {
            Ok(Decision { warning: Some(_), .. }) => Told::Nothing,
            Ok(Decision { reason: Some(reason), .. }) if reason.contains("not confirmed") => {
                Told::Nothing
            }
            Ok(Decision { outcome: Outcome::Applied | Outcome::Released, .. }) => Told::Applied,
            Ok(Decision { outcome: Outcome::Cancelled, .. })
                if promise.action == Action::Cancel =>
            {
                Told::Applied
            }
            Ok(Decision { outcome: Outcome::Pending, .. }) => Told::Pending,
            Err(ControlError::Unstored { .. } | ControlError::HalfApplied { .. }) => Told::Nothing,
            Ok(_) | Err(_) => Told::Never,
        };
        if let (Told::Never, Some(pids)) = (promise.told, promise.pids) {
            let found =
                world.kernel.cgroups.get(&promise.cgroup.path).map(|it| it.limit(&Resource::Pids));
            assert_ne!(found, Some(Limit::At(pids)), "2: it failed, and is in force: {reply:?}");
        }
        if matches!(promise.told, Told::Applied | Told::Pending) {
            self.withdraw_before(caller);
        }
    }

    /// What a cancellation or a replacement withdraws is never applied.
    fn withdraw_before(&mut self, caller: CallerId) {
        let cgroup = self.resizes[&caller].cgroup.clone();
        for (_, earlier) in self.resizes.range_mut(..caller) {
            if earlier.cgroup == cgroup && earlier.told == Told::Pending && !earlier.is_written {
                earlier.told = Told::Never;
            }
        }
    }

    pub fn crashed(&mut self) {
        self.confirmed_pause = None;
    }

    /// What the last request that may have had an effect was told, with what it asked for.
    fn last_pause(&self) -> Option<(bool, Told)> {
        self.pauses.values().last().copied()
    }

    /// Whether a pause has been acknowledged, and no resume has been asked for since.
    pub fn is_paused(&self) -> bool {
        self.confirmed_pause
            .is_some_and(|since| self.pauses.range(since..).all(|(_, (is_pause, _))| *is_pause))
    }

    pub fn check_pause(&self, world: &World) {
        if let Some((is_pause, Told::Applied)) = self.last_pause() {
            assert_eq!(
                world.controller.is_paused(),
                is_pause,
                "2: an acknowledged pause or resume is lost"
            );
        }
        assert!(world.controller.is_paused() || !self.is_paused(), "2: a pause does not hold");
    }

    pub fn check_at_rest(&self, world: &World, half_written: &BTreeSet<CgroupKey>) {
        assert_eq!(world.store.paused, world.controller.is_paused(), "2: the pause is not stored");
        for (path, cgroup) in &world.kernel.cgroups {
            let key = CgroupKey { path: path.clone(), id: cgroup.id };
            let last = self.resizes.values().rfind(|it| it.cgroup == key && it.told != Told::Never);
            let Some(promise @ Promise { pids: Some(pids), .. }) =
                last.filter(|_| !half_written.contains(&key))
            else {
                continue;
            };
            let container = world.controller.containers.get(path);
            let has = cgroup.limit(&Resource::Pids) == Limit::At(*pids);
            let knows = container.and_then(|it| pids_in(&it.spec().size)) == Some(*pids);
            let awaits = container.and_then(|it| pids_in(&it.waiting()?.pending.target.spec.size))
                == Some(*pids);
            assert_eq!(has, knows, "2: the kernel and the controller differ on {promise:?}");
            match promise.told {
                Told::Applied => assert!(has, "2: it is lost: {promise:?}"),
                Told::Pending => {
                    assert!(has || awaits || promise.is_given_up, "2: it is lost: {promise:?}")
                }
                Told::Nothing | Told::Never => {}
            }
        }
    }
}
