//! The brake that a pod's container has from its first instruction.
//!
//! The kubelet takes seconds to say which container a new cgroup is, and cannot resize it before. But
//! its path tells its pod, and its limit tells whether it may be one that has opted in.

use std::collections::BTreeMap;

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Nanos, Resource};

use crate::control::autoscale::MAX_STALL_WITH_OWNER;
use crate::control::brakes::Holder;
use crate::control::{Controller, Terms};
use crate::identity;
use crate::policy::autoscale::{Brake, Scaling};
use crate::policy::pod::{Container, Pod};
use crate::policy::workload::Workload;

/// For how long one that never came to be managed is remembered, in case it was killed.
const KEPT_FOR: Nanos = Nanos(60_000_000_000);

#[derive(Default)]
pub struct Starts(BTreeMap<CgroupPath, Start>);

struct Start {
    at: Nanos,
    limit: Bytes,
    /// What it is taken for, if that has opted in.
    guess: Option<Guess>,
}

#[derive(Clone)]
pub struct Guess {
    /// Absent if it could be another of its pod's containers.
    pub workload: Option<Workload>,
    pub scaling: Scaling,
    terms: Terms,
}

impl Start {
    fn deadline(&self) -> Nanos {
        let terms = self.guess.as_ref().map(|it| it.terms).unwrap_or_default();
        self.at + terms.cap_stall(MAX_STALL_WITH_OWNER)
    }
}

impl Starts {
    pub fn deadline(&self, cgroup: &CgroupPath) -> Option<Nanos> {
        self.0.get(cgroup).map(Start::deadline)
    }

    pub fn terms(&self, cgroup: &CgroupPath) -> Option<Terms> {
        Some(self.guess(cgroup)?.0.terms)
    }

    /// With its limit.
    pub fn guess(&self, cgroup: &CgroupPath) -> Option<(&Guess, Bytes)> {
        self.0.get(cgroup).and_then(|it| Some((it.guess.as_ref()?, it.limit)))
    }
}

impl Controller {
    pub(in crate::control) fn started(&mut self, cgroup: CgroupPath, limit: Bytes) {
        self.touched.insert(cgroup.clone());
        self.pods.starts.0.insert(cgroup, Start { at: self.now, limit, guess: None });
    }

    pub(in crate::control) fn follow_starts(&mut self) {
        let (now, starts) = (self.now, &mut self.pods.starts.0);
        for (cgroup, _) in starts.extract_if(.., |_, it| it.at + KEPT_FOR <= now) {
            self.brakes.want(&cgroup, Holder::Start, None);
        }
        let braked = starts.iter().filter(|(_, it)| now < it.deadline());
        self.touched.extend(braked.map(|(cgroup, _)| cgroup.clone()));
    }

    pub(in crate::control) fn sync_start(&mut self, cgroup: &CgroupPath) -> Option<()> {
        let limit = self.pods.starts.0.get(cgroup)?.limit;
        let guess = self.guess(cgroup, limit).filter(|_| self.is_daemon() && !self.pause.is_on());
        let usable = self.usable_in_pod(cgroup, limit);
        // Under a pod's limit that the kubelet has failed to raise, its own brake is too high.
        let is_taken_over = self.autoscaler.scales_memory(cgroup) && !self.pod_falls_short(cgroup);
        let can_brake = self.capabilities(cgroup).brake;

        let start = self.pods.starts.0.get_mut(cgroup)?;
        start.guess = guess;
        let guess = start.guess.as_ref().filter(|it| !it.scaling.is_ceiling(usable));
        let high = guess
            .filter(|_| can_brake && !is_taken_over && self.now < start.deadline())
            .map(|it| {
                let longest_delay = it.terms.longest_delay();
                Brake { awaits_owner: true, longest_delay, ..self.host.brake() }.high(usable)
            });
        self.brakes.want(cgroup, Holder::Start, high);
        if is_taken_over {
            self.pods.starts.0.remove(cgroup);
        }
        Some(())
    }

    /// Of several that it could be, the one that tolerates the shortest stall.
    fn guess(&self, cgroup: &CgroupPath, Bytes(limit): Bytes) -> Option<Guess> {
        let identity = identity::of(cgroup)?;
        let (pod, id) = (self.pods.latest.by_uid.get(&identity.pod?.uid)?, identity.container_id?);
        let has_limit = |it: &Container| {
            let stated = pod.size_of(it).limits.get(&Resource::Memory);
            stated.is_some_and(|it| self.rounded(cgroup, &Resource::Memory, it) == Limit::At(limit))
        };
        let named = pod.containers.iter().find(|it| it.ids.contains(&id));
        let candidates = pod
            .containers
            .iter()
            .filter(|it| named.map_or_else(|| has_limit(it), |named| named.name == it.name));
        let is_sure = candidates.clone().count() == 1;
        let guesses = candidates.filter_map(|it| self.guess_at(pod, it));
        let guess = guesses.min_by_key(|it| it.terms.tolerance.unwrap_or(Nanos(u64::MAX)))?;
        Some(Guess { workload: guess.workload.filter(|_| is_sure), ..guess })
    }

    fn guess_at(&self, pod: &Pod, container: &Container) -> Option<Guess> {
        let scaling =
            self.opt_in(pod, container).ok()??.scaling(container, &container.size).ok()??;
        scaling.max.get(&Resource::Memory)?;
        let owner = pod.workload.as_deref();
        let workload = Workload::of_pod(&pod.namespace, &pod.name, owner, &container.name);
        Some(Guess {
            workload: Some(workload),
            scaling,
            terms: Terms { tolerance: container.tolerance, high: None },
        })
    }
}
