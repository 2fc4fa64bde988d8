//! What is learnt of a workload, which outlives its containers, so that the next begins with that.

use std::collections::BTreeMap;

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Limits, Nanos, Resource, Resources, Size};
use serde_json::json;

use super::{ContainerState, Controller};
use crate::event::{Event, EventKind};
use crate::policy::autoscale::{Scaling, grain};
use crate::policy::estimate;
use crate::policy::pod::Pod;
use crate::policy::workload::Workload;

/// For this long after it was first sized, what a container needs counts as needed for its start.
const STARTUP: Nanos = Nanos(120_000_000_000);

/// Throwaway names must not fill the store. Those that have been left alone for longest go first.
const MAX_WORKLOADS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Learnt {
    /// What it had before the agent first sized it.
    pub first: Size,
    /// The limits that the agent last gave its owner, who may give them to the next container too.
    pub left: Limits,
    /// Its own limits, and those that the autoscaler had moved them to.
    pub own: Resources,
    pub later: Resources,
    /// The memory limit that its start took.
    pub start: Bytes,
    /// The higher, the later it was last changed.
    pub turn: u64,
}

#[derive(Default)]
pub struct Workloads {
    learnt: BTreeMap<Workload, Learnt>,
    /// The workload of each managed container, also for a kill that is seen after its end.
    of: BTreeMap<CgroupPath, Workload>,
    /// The containers that are starting: until when, and the limit that they have needed so far.
    starting: BTreeMap<CgroupPath, (Nanos, Bytes)>,
    turns: u64,
}

impl Workloads {
    pub fn load(&mut self, learnt: BTreeMap<Workload, Learnt>) {
        self.turns = learnt.values().map(|it| it.turn).max().unwrap_or_default();
        self.learnt = learnt;
    }
}

impl Controller {
    pub(super) fn workload_of(&self, cgroup: &CgroupPath) -> Option<Workload> {
        if let Some(launcher) = self.state_of(cgroup).and_then(|it| it.launcher) {
            return Workload::of_run(cgroup.name()?.to_str()?, launcher);
        }
        let seen = self.snapshot.as_ref().and_then(|it| it.get(cgroup)?.identity.as_deref());
        seen.and_then(Workload::of).or_else(|| self.workloads.of.get(cgroup).cloned())
    }

    pub(super) fn learnt(&self, cgroup: &CgroupPath) -> Option<&Learnt> {
        self.workloads.learnt.get(&self.workload_of(cgroup)?)
    }

    /// The workloads whose need is remembered.
    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        let has_need = |it: &Learnt| !it.later.is_empty() || it.start > Bytes(0);
        self.workloads
            .learnt
            .iter()
            .filter(move |(_, it)| has_need(it))
            .map(|(workload, _)| workload)
    }

    /// The limits above those of `size` with which a new container of `workload` is to begin.
    pub(super) fn head_start(
        &self,
        (cgroup, workload): (&CgroupPath, Option<Workload>),
        size: &Size,
        scaling: Option<&Scaling>,
    ) -> Resources {
        let learnt = workload.and_then(|it| self.workloads.learnt.get(&it));
        let Some((learnt, scaling)) = learnt.zip(scaling) else { return Resources::default() };
        let each = scaling.max.iter().filter_map(|(of, ceiling)| {
            let later = learnt.later.get(&of).unwrap_or(0);
            let limit = match of {
                Resource::Memory => later.max(learnt.start.0).min(self.room_to_start(cgroup)),
                _ => later,
            };
            let limit = limit.min(ceiling);
            (limit > size.limits.get(&of)?.amount()?).then_some((of, limit))
        });
        each.collect()
    }

    /// Takes note of the first size that a container is given. What it was found with may be only what
    /// was left by its predecessor.
    pub(super) fn note_first_size(&mut self, cgroup: &CgroupPath, state: &mut ContainerState) {
        let old = self.state_of(cgroup).map(|it| it.first.types()).unwrap_or_default();
        if let Some(learnt) = self.learnt(cgroup) {
            let is_left = |of: &Resource| {
                let found = state.first.limits.get(of);
                found.is_some_and(|found| self.is_left(cgroup, of, found))
            };
            let left = (&state.first.types() - &old).into_iter().filter(is_left).collect();
            state.first = state.first.with(&learnt.first.only(&left));
        }
        if old.is_empty() && !self.capabilities(cgroup).keeps_size {
            self.workloads.starting.insert(cgroup.clone(), (self.now + STARTUP, Bytes(0)));
        }
    }

    /// Takes note of a pod's container, which starts with no size from the agent.
    pub(super) fn note_start(
        &mut self,
        cgroup: &CgroupPath,
        pod: &Pod,
        container: &str,
    ) -> Workload {
        let workload =
            Workload::of_pod(&pod.namespace, &pod.name, pod.workload.as_deref(), container);
        self.workloads.of.insert(cgroup.clone(), workload.clone());
        if self.pods.is_starting(cgroup, self.now) {
            self.workloads.starting.insert(cgroup.clone(), (self.now + STARTUP, Bytes(0)));
        }
        workload
    }

    /// Whether a limit that a cgroup has is the one that the agent last gave its workload.
    pub(super) fn is_left(&self, cgroup: &CgroupPath, of: &Resource, found: Limit<u64>) -> bool {
        let left = self.learnt(cgroup).and_then(|it| it.left.get(of));
        left.is_some_and(|left| self.rounded(cgroup, of, left) == found)
    }

    /// Keeps what is remembered in line with a container.
    pub(super) fn sync_workload(&mut self, cgroup: &CgroupPath) -> Option<()> {
        if !self.containers.contains_key(cgroup) {
            self.workloads.of.remove(cgroup);
            self.workloads.starting.remove(cgroup);
        }
        let container = self.containers.get(cgroup).filter(|it| it.is_sized())?;
        let workload = self.workload_of(cgroup)?;
        self.workloads.of.insert(cgroup.clone(), workload.clone());
        let state = container.state();
        let scaled = state.spec.policy.autoscale.iter().flat_map(|it| it.max.iter());
        let scaled = Vec::from_iter(scaled.map(|(of, _)| of));
        if scaled.is_empty() && state.launcher.is_some() {
            return None;
        }
        let of_scaled = |limit: fn(&ContainerState, &Resource) -> Option<u64>| {
            scaled.iter().filter_map(|of| Some((of.clone(), limit(state, of)?))).collect()
        };
        let (own, later): (Resources, Resources) =
            (of_scaled(ContainerState::own_limit), of_scaled(ContainerState::limit));
        let given = state.spec.size.types().into_iter();
        let left = given.filter_map(|of| Some((of.clone(), state.spec.kernel_limit(&of)?)));
        let (first, left): (_, Limits) = (state.first.clone(), left.collect());
        // One that has never moved, or is one of several, does not speak for the others.
        let may_lower = !state.own.is_empty() && self.is_alone(cgroup, &workload);
        // Whoever has set another limit knows better.
        let drift = container.drift().clone();
        let is_ours = |of: &Resource| drift.get(of).is_none();
        self.learn(workload, |it| {
            let later = later.iter().map(|(of, limit)| {
                let earlier = it.later.get(&of).filter(|_| !may_lower);
                (of, limit.max(earlier.unwrap_or(0)))
            });
            it.later = Vec::from_iter(later).into_iter().filter(|(of, _)| is_ours(of)).collect();
            it.own = own.iter().filter(|(of, _)| is_ours(of)).collect();
            it.left = left.iter().filter(|(of, _)| is_ours(of)).collect();
            it.first = first.only(&first.types().into_iter().filter(is_ours).collect());
            it.start = if is_ours(&Resource::Memory) { it.start } else { Bytes(0) };
        });
        Some(())
    }

    fn is_alone(&self, cgroup: &CgroupPath, workload: &Workload) -> bool {
        !self.workloads.of.iter().any(|(other, its)| its == workload && other != cgroup)
    }

    /// Takes note of the memory limit that a container has just needed.
    pub(super) fn note_need(&mut self, cgroup: &CgroupPath, limit: Bytes) -> Option<()> {
        let workload = self.workloads.of.get(cgroup)?.clone();
        let (until, peak) = self.workloads.starting.get_mut(cgroup)?;
        *peak = limit.max(*peak);
        let (has_started, peak) = (*until <= self.now, *peak);
        if has_started {
            self.workloads.starting.remove(cgroup);
        }
        // Each change is a write to the disk.
        let known = self.workloads.learnt.get(&workload)?.start;
        if has_started && self.is_alone(cgroup, &workload) || peak.0 > known.0 + known.0 / 16 {
            self.learn(workload, |it| it.start = peak);
        }
        Some(())
    }

    /// A container that was killed at `limit` needed more than it could be seen to.
    pub(super) fn note_kill(&mut self, cgroup: &CgroupPath, workload: Workload, limit: Bytes) {
        let more = Bytes(estimate::beyond(limit.0).next_multiple_of(grain(&Resource::Memory)));
        self.workloads.starting.remove(cgroup);
        self.learn(workload, |it| it.start = it.start.max(more));
    }

    /// Forgets what a workload has needed, on request. A container of it that is managed teaches it again.
    pub(super) fn forget(&mut self, workload: &Workload) {
        self.forget_need(workload.clone());
        let reason = format!("asked by `release`: forgot what {workload} has needed");
        let (kind, readings) = (EventKind::Released, json!({ "workload": workload }));
        self.record(Event { kind, cgroup: None, reason, readings });
    }

    /// Keeps the rest of its record: its owner still has the limits that the agent gave it, and those must
    /// not be taken for the workload's own.
    pub(super) fn forget_need(&mut self, workload: Workload) {
        self.learn(workload, |it| (it.later, it.start) = Default::default());
    }

    pub(super) fn unlearn(&mut self, workload: &Workload) -> Option<()> {
        self.workloads.learnt.remove(workload)?;
        self.outbox.put_workload(workload.clone(), None);
        Some(())
    }

    fn learn(&mut self, workload: Workload, change: impl FnOnce(&mut Learnt)) {
        let Workloads { learnt, turns, .. } = &mut self.workloads;
        let mut new = learnt.get(&workload).cloned().unwrap_or_default();
        change(&mut new);
        if learnt.get(&workload) == Some(&new) {
            return;
        }
        *turns += 1;
        new.turn = *turns;
        learnt.insert(workload.clone(), new.clone());
        self.outbox.put_workload(workload, Some(new));
        if learnt.len() > MAX_WORKLOADS
            && let Some((oldest, _)) = learnt.iter().min_by_key(|(_, it)| it.turn)
        {
            let oldest = oldest.clone();
            self.unlearn(&oldest);
        }
    }
}
