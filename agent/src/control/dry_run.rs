//! The executor of `daemon --dry-run`, which acknowledges changes without making them.
//!
//! It stands between the controller and the real executor, and answers later readings as if the
//! changes had been made. So the controller goes on from its own decisions, as it really would.

use std::collections::BTreeMap;
use std::sync::Arc;

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Limits, Resource, Size};

use super::{
    Apply, Batch, CgroupKey, Controller, Effect, Failure, Input, OperationId, Plan, Signal,
    Threshold,
};
use crate::policy::Refusal;

#[derive(Default)]
pub struct DryRun {
    /// The limits that each cgroup would have, with its id.
    limits: BTreeMap<CgroupPath, (u64, Limits)>,
}

impl DryRun {
    /// An effect that changes nothing, to carry out in place of `effect`, or else its answer.
    pub fn intercept(
        &mut self,
        effect: Effect,
        controller: &Controller,
    ) -> Result<Effect, Box<Input>> {
        let answer = match effect {
            Effect::SetFirstVictim(..) => Input::Tick,
            Effect::KillBorrower { .. } => Input::BorrowerKilled(None),
            Effect::Apply(Apply { operation, cgroup_id, size, .. }) => {
                self.pretend(operation, cgroup_id.unwrap_or_default(), &size, controller)
            }
            Effect::Raise { operation, cgroup_id, size, .. } => {
                self.pretend(operation, cgroup_id, &size, controller)
            }
            Effect::Undo(cgroup, _) => Input::Undone(cgroup.path, Ok(())),
            Effect::SetBrake { cgroup, .. } => Input::BrakeSet(cgroup, Ok(())),
            Effect::Kill(victim, Signal::Terminate | Signal::Kill) => {
                return Ok(Effect::Kill(victim, Signal::List));
            }
            // It rescues nothing, so its hook keeps to the budget.
            Effect::Watch(cgroup, Some(threshold)) => {
                let threshold = Threshold { needs_hook: false, ..threshold };
                return Ok(Effect::Watch(cgroup, Some(threshold)));
            }
            // A pause is for the node, and holds for the daemon that follows too.
            Effect::Store(batch) => {
                return Ok(Effect::Store(Batch {
                    rows: Vec::new(),
                    workloads: Vec::new(),
                    ..batch
                }));
            }
            harmless => return Ok(harmless),
        };
        Err(Box::new(answer))
    }

    fn pretend(
        &mut self,
        operation: OperationId,
        id: u64,
        size: &Size,
        controller: &Controller,
    ) -> Input {
        let key = CgroupKey { path: operation.cgroup.clone(), id };
        let given =
            size.limits.iter().map(|(of, it)| (of.clone(), controller.rounded(&key.path, &of, it)));
        let limits = self.of(&key).into_iter().flat_map(Limits::iter).chain(given).collect();
        self.limits.insert(key.path, (id, limits));
        Input::Applied(operation, Ok(id))
    }

    /// Makes an input say what it would if the changes had been made.
    pub fn adjust(&mut self, input: &mut Input) {
        match input {
            Input::Loaded(saved) => saved.containers.iter_mut().for_each(|it| it.journal = None),
            Input::Planned(operation, Ok(plan)) => {
                overlay(&mut plan.before, self.limits.get(&operation.cgroup).map(|(_, it)| it));
            }
            // The owner has taken it for a shrink, from the limit that is really there.
            Input::Planned(operation, plan) => {
                let limits = self.limits.get(&operation.cgroup);
                let pretended = limits.and_then(|(_, it)| it.get(&Resource::Memory));
                if let Err(Failure::Refused(Refusal::InUse { limit, .. })) = plan
                    && pretended.is_some_and(|it| it <= Limit::At(limit.0))
                {
                    *plan = Ok(Plan::default());
                }
            }
            Input::Snapshot(snapshot) if !self.limits.is_empty() => {
                for sample in &mut Arc::make_mut(snapshot).cgroups {
                    let key = CgroupKey { path: sample.cgroup.clone(), id: sample.cgroup_id };
                    let pretended =
                        self.of(&key).and_then(|it| it.get(&Resource::Memory)?.amount());
                    if let Some((memory, limit)) = sample.readings.memory.as_mut().zip(pretended) {
                        memory.limit = Some(Limit::At(Bytes(limit)));
                    }
                }
            }
            Input::Inspected(cgroup, found) => overlay(found, self.of(cgroup)),
            Input::Memory(reading) => {
                let pretended = self.of(&reading.cgroup).and_then(|it| it.get(&Resource::Memory));
                reading.limit = pretended.unwrap_or(reading.limit);
            }
            Input::Gone(cgroup) if self.of(cgroup).is_some() => {
                drop(self.limits.remove(&cgroup.path))
            }
            _ => {}
        }
    }

    fn of(&self, cgroup: &CgroupKey) -> Option<&Limits> {
        self.limits.get(&cgroup.path).filter(|(id, _)| *id == cgroup.id).map(|(_, limits)| limits)
    }
}

fn overlay(found: &mut Limits, pretended: Option<&Limits>) {
    let pretend = |(of, limit)| {
        let pretended = pretended.and_then(|it| it.get(&of));
        (of, pretended.unwrap_or(limit))
    };
    *found = found.iter().map(pretend).collect();
}
