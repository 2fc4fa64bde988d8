//! The fake executor: what each effect that takes time does to the fakes, and how it is answered.

use cgwarden_common::model::{Bytes, CgroupPath, Resource};

use super::kernel::Cgroup;
use super::owners::{self, Step};
use super::world::{Fault, InFlight, World};
use crate::control::{
    Apply, ApplyError, Borrower, CgroupKey, EarlyKill, Effect, EnforcedContainer, Failure, Input,
    ParentUsage, ProcessScan, Signal, Signalled, Surveyed,
};
use crate::policy::Refusal;
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::in_force::InForce;
use crate::policy::enforcement::poll::{Scan, Tally};
use crate::policy::pod::PodRefusal;

impl World {
    pub fn carry_out(
        &mut self,
        effect: Effect,
        progress: Option<(Vec<Step>, usize)>,
        fault: Fault,
    ) -> Option<Input> {
        let injected =
            || if fault == Fault::None { Ok(()) } else { Err("an injected fault".to_owned()) };
        Some(match effect {
            Effect::Plan { operation, size, manner, .. }
                if manner.is_jump
                    && self
                        .kernel
                        .cgroups
                        .get(&operation.cgroup)
                        .is_some_and(|it| it.has_tight_quota) =>
            {
                let refusal = PodRefusal::Quota(size.types().pop_first()?);
                Input::Planned(operation, Err(Refusal::from(refusal).into()))
            }
            Effect::Plan { operation, cgroup_id, size, manner, .. } => {
                let plan = owners::plan(
                    &mut self.kernel,
                    &operation.cgroup,
                    cgroup_id,
                    &size,
                    manner.is_stop,
                );
                Input::Planned(operation, injected().map_err(Failure::Error).and(plan))
            }
            Effect::Apply(apply) => return self.apply(apply, progress, fault),
            Effect::Undo(key, writes) => {
                let cgroup = self.kernel.get(&key);
                let undone = cgroup.map_or(Ok(()), |it| {
                    injected().map(|()| owners::undo(it, &Step::all_in(&writes)))
                });
                if undone.is_err() {
                    self.check(|checker, _| checker.not_undone(&key));
                }
                Input::Undone(key.path, undone)
            }
            Effect::SetBrake { cgroup, high, .. } => {
                if let Some(cgroup) = self.kernel.cgroups.get_mut(&cgroup) {
                    cgroup.brake = high;
                }
                Input::BrakeSet(cgroup, Ok(()))
            }
            Effect::ReadMemory(key) => self.kernel.read_memory(key, None)?,
            Effect::MeasureRoom(containers) => Input::Room(self.kernel.measure_room(containers)),
            Effect::Inspect(key) => match self.kernel.get(&key) {
                Some(cgroup) => Input::Inspected(key, cgroup.all_limits()),
                None => Input::Gone(key),
            },
            Effect::Store(batch) => Input::Stored(self.store.write(batch)),
            Effect::Survey(containers) => {
                Input::Surveyed(containers.into_iter().map(|it| self.survey(it)).collect())
            }
            Effect::Scan(containers) => {
                Input::Scanned(containers.into_iter().filter_map(|it| self.scan(it.key)).collect())
            }
            Effect::MeasureParent(parent, members) => {
                let usage = self.measure_parent(&parent, members);
                Input::ParentMeasured(parent, usage)
            }
            Effect::Kill(victim, signal) => {
                let count = self.kernel.get(&victim).map_or(0, |cgroup| kill(cgroup, signal));
                Input::Signalled(victim, Ok(Signalled { count, ..Signalled::default() }))
            }
            Effect::KillBorrower { borrowers, floor } => {
                Input::BorrowerKilled(self.kill_borrower(borrowers, floor))
            }
            other => unreachable!("{other:?} ends at once"),
        })
    }

    /// Makes one write, and answers after the last.
    fn apply(
        &mut self,
        apply: Apply,
        progress: Option<(Vec<Step>, usize)>,
        fault: Fault,
    ) -> Option<Input> {
        let end = |apply: Apply, result| Some(Input::Applied(apply.operation, result));
        let (steps, done) =
            match progress.map_or_else(|| self.begin(&apply).map(|steps| (steps, 0)), Ok) {
                Ok(progress) => progress,
                Err(failure) => return end(apply, Err(failure.into())),
            };
        let key = self
            .kernel
            .key(&apply.operation.cgroup)
            .filter(|it| apply.cgroup_id.is_none_or(|id| id == it.id));
        let Some(key) = key else { return end(apply, Err(Refusal::Gone.into())) };
        let Some(step) = steps.get(done) else { return end(apply, Ok(key.id)) };

        let cgroup = self.kernel.get(&key)?;
        let failure = match fault {
            Fault::None if step.is_stop => None,
            Fault::None => owners::check_shrink(cgroup, &apply.size).err().map(Failure::from),
            _ => Some(Failure::Error("an injected fault".to_owned())),
        };
        let Some(failure) = failure else {
            self.write(&key, step, apply.is_rescue);
            self.in_flight
                .push(InFlight { effect: Effect::Apply(apply), progress: Some((steps, done + 1)) });
            return None;
        };
        let mut undo = None;
        if apply.cgroup_id.is_none() {
            self.kernel.cgroups.remove(&key.path);
        } else if fault == Fault::FailsForGood {
            undo = Some("another injected fault".to_owned());
            self.check(|checker, _| checker.not_undone(&key));
        } else {
            owners::undo(cgroup, &steps[..done]);
        }
        end(apply, Err(ApplyError { failure, undo }))
    }

    fn begin(&mut self, apply: &Apply) -> Result<Vec<Step>, Failure> {
        let path = &apply.operation.cgroup;
        let id = match apply.cgroup_id {
            Some(id) => id,
            None if self.kernel.cgroups.contains_key(path) => return Err(Refusal::NameTaken.into()),
            None => self.kernel.create(path).id,
        };
        let mut planned = apply.plan.iter().flat_map(|it| Step::all_in(&it.writes));
        let is_stop = planned.any(|it| it.is_stop);
        let fresh = owners::plan(&mut self.kernel, path, Some(id), &apply.size, is_stop)?;
        match &apply.plan {
            Some(plan) if plan.before != fresh.before => Err(Refusal::Overtaken.into()),
            plan => Ok(Step::all_in(&plan.as_ref().unwrap_or(&fresh).writes)),
        }
    }

    fn kill_borrower(&mut self, borrowers: Vec<Borrower>, floor: Bytes) -> Option<EarlyKill> {
        let left = Some(self.kernel.available()).filter(|left| *left < floor)?;
        let held = borrowers.into_iter().filter_map(|it| {
            let usage = Bytes(self.kernel.get(&it.key).filter(|it| it.is_first_victim)?.need);
            (usage > it.own).then_some((usage, it))
        });
        let (usage, Borrower { key, own }) = held.max_by_key(|(usage, _)| *usage)?;
        kill(self.kernel.get(&key)?, Signal::Kill);
        Some(EarlyKill { cgroup: key.path, pid: 1, command: "job".into(), own, usage, left })
    }

    fn survey(&self, container: EnforcedContainer) -> Surveyed {
        let is_capped = |it: &CgroupPath| {
            self.kernel
                .cgroups
                .get(it)
                .is_some_and(|it| it.limit(&Resource::Memory).amount().is_some())
        };
        let parent = container
            .key
            .path
            .ancestors()
            .skip(1)
            .find(is_capped)
            .filter(|_| container.mode() == Mode::Elastic);
        let mode = Some(if parent.is_some() { Mode::Elastic } else { Mode::Poll });
        Surveyed { key: container.key, in_force: InForce { mode, obstacle: None }, parent }
    }

    fn scan(&mut self, key: CgroupKey) -> Option<ProcessScan> {
        let need = Bytes(self.kernel.get(&key)?.need);
        let tally = Tally { total: need, aged: need };
        Some(ProcessScan {
            key,
            scan: Scan { mapped: tally, resident: tally },
            proportional: Some(tally),
        })
    }

    fn measure_parent(
        &mut self,
        parent: &CgroupPath,
        members: Vec<CgroupKey>,
    ) -> Option<ParentUsage> {
        let limit = Bytes(self.kernel.cgroups.get(parent)?.limit(&Resource::Memory).amount()?);
        let members = members
            .into_iter()
            .filter_map(|key| Some((key.clone(), Bytes(self.kernel.get(&key)?.need))));
        let members = members.filter(|(_, usage)| usage.0 > 0).collect();
        let usage = self.kernel.usage_within(parent);
        let charged = usage + Bytes(self.kernel.cgroups[parent].cache);
        Some(ParentUsage { limit, usage, charged, members })
    }
}

/// Returns how many processes it had.
fn kill(cgroup: &mut Cgroup, signal: Signal) -> usize {
    let count = usize::from(cgroup.need > 0);
    if signal == Signal::Kill || signal == Signal::Terminate && !cgroup.ignores_sigterm {
        cgroup.need = 0;
    }
    count
}
