//! Moves the limits of the containers that ask for it.
//!
//! An alarm from the kernel programs brings a look at a container's memory at once. Each snapshot
//! brings the rest: throttling, slack, and memory again in case there are no alarms.

mod allowance;
mod cpu;
mod early_kill;
mod growth;
mod kills;
mod lending;
mod memory;
mod opening;
mod pod_cgroup;
mod requests;
mod room;

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Limit, Nanos, Resource, Resources, Snapshot};

use self::allowance::Allowance;
use self::cpu::ScaledCpu;
pub use self::early_kill::{Borrower, EarlyKill};
use self::growth::{DEMAND_LASTS, Denial, RecentDemand};
pub(super) use self::memory::MAX_STALL_WITH_OWNER;
use self::memory::ScaledMemory;
use self::room::Room;
use super::brakes::Holder;
use super::container::Container;
use super::replies::Answer;
use super::{Capabilities, CgroupKey, Controller, Role, Target};
use crate::policy::autoscale::{LastingNeed, Scaling};
use crate::policy::{Backoff, Refusal, Retry};

/// An owner that has said no is not asked again at once. A write of the agent's own costs nobody.
const AFTER_REFUSAL: Backoff = Backoff::seconds(2, 256);
const AFTER_REFUSED_RESCUE: Backoff = Backoff::seconds(1, 16);
const AFTER_FAILED_RAISE: Backoff = Backoff::millis(100, 2_000);

#[derive(Default)]
pub struct Autoscaler {
    scaled: BTreeMap<CgroupPath, ScaledContainer>,
    demand: RecentDemand,
    room: Room,
    /// The last container that was launched. Without a daemon, it is the only one that is scaled.
    launch: Option<CgroupPath>,
    /// The container in which a kill was last explained, and when.
    last_kill: Option<(CgroupPath, Nanos)>,
    /// Whether a borrower is being killed.
    pub is_killing: bool,
}

struct ScaledContainer {
    key: CgroupKey,
    scaling: Scaling,
    memory: Option<ScaledMemory>,
    cpu: Option<ScaledCpu>,
    /// The tightest limits of the cgroups above it, or in a pod the most that its owner admits.
    caps: Resources,
    allowance: Allowance,
    lasting: BTreeMap<Resource, LastingNeed>,
    /// Why it last got nothing of a type, and when.
    denials: BTreeMap<Resource, (Denial, Nanos)>,
    /// By type, and whether it is growth: a refused shrink must not hold up a rescue.
    retries: BTreeMap<(Resource, bool), Retry>,
    /// Nor a stop, which the node's room depends on.
    stop_retry: Retry,
}

impl Autoscaler {
    pub fn note_launch(&mut self, cgroup: &CgroupPath) {
        self.launch = Some(cgroup.clone());
    }

    pub fn has_launch(&self) -> bool {
        self.launch.is_some()
    }

    pub fn scales_memory(&self, cgroup: &CgroupPath) -> bool {
        self.memory(cgroup).is_some()
    }

    pub fn is_measuring(&self) -> bool {
        self.room.measuring.is_some()
    }

    /// Whether lent memory is being taken back from a container.
    pub fn is_returning(&self, cgroup: &CgroupPath) -> bool {
        self.memory(cgroup).is_some_and(|it| it.returning.is_some())
    }

    fn memory(&self, cgroup: &CgroupPath) -> Option<&ScaledMemory> {
        self.scaled.get(cgroup)?.memory.as_ref()
    }

    fn memory_mut(&mut self, cgroup: &CgroupPath) -> Option<&mut ScaledMemory> {
        self.scaled.get_mut(cgroup)?.memory.as_mut()
    }

    /// The containers whose memory is scaled.
    fn memories(&self) -> impl Iterator<Item = (&CgroupPath, &ScaledMemory)> {
        self.scaled.iter().filter_map(|(cgroup, it)| Some((cgroup, it.memory.as_ref()?)))
    }

    /// Whether the container still wants the step that waits in the queue.
    pub fn awaits(&self, cgroup: &CgroupPath, step: &Target) -> bool {
        let Some(scaled) = self.scaled.get(cgroup) else { return false };
        step.types.iter().all(|of| matches!(scaled.denials.get(of), Some((Denial::NoRoom, _))))
    }

    /// When its brake is to be lifted, or its demand lapses.
    pub fn deadlines(&self, cgroup: &CgroupPath) -> impl Iterator<Item = Nanos> {
        self.scaled.get(cgroup).into_iter().flat_map(|scaled| {
            let lapses = scaled.denials.values().map(|(_, at)| *at + DEMAND_LASTS);
            lapses.chain(scaled.memory.iter().flat_map(ScaledMemory::deadlines))
        })
    }
}

impl ScaledContainer {
    fn new(key: CgroupKey, scaling: Scaling) -> Self {
        Self {
            key,
            scaling,
            memory: None,
            cpu: None,
            caps: Resources::default(),
            allowance: Allowance::default(),
            lasting: BTreeMap::new(),
            denials: BTreeMap::new(),
            retries: BTreeMap::new(),
            stop_retry: Retry::default(),
        }
    }

    /// The lower of its own ceiling and its cap, for a type that is scaled.
    fn ceiling(&self, resource: &Resource) -> Option<u64> {
        Some(self.scaling.max.get(resource)?.min(self.caps.get(resource).unwrap_or(u64::MAX)))
    }

    /// The limit of a type that is scaled. One that something else has written is left alone.
    fn limit(&self, container: &Container, resource: &Resource) -> Option<u64> {
        self.scaling.max.get(resource)?;
        container.limit(resource).filter(|_| container.drift().get(resource).is_none())
    }

    /// Not soon after a request of the same kind has failed.
    fn may_ask(&self, resource: &Resource, is_growth: bool, now: Nanos) -> bool {
        self.retries.get(&(resource.clone(), is_growth)).is_none_or(|it| it.is_due(now))
    }

    /// Notes the limits above it ahead of need, so that a rescue has no files to read for them.
    fn note_caps(&mut self, snapshot: &Snapshot) {
        let above = || self.key.path.ancestors().skip(1).filter_map(|it| snapshot.get(&it));
        let cpu = above().filter_map(|it| Some(it.readings.bandwidth?.limit.amount()?.0)).min();
        let memory = above().filter_map(|it| Some(it.readings.memory?.limit?.amount()?.0)).min();
        let caps = [(Resource::Cpu, cpu), (Resource::Memory, memory)];
        self.caps = caps.into_iter().filter_map(|(of, cap)| Some((of, cap?))).collect();
    }
}

impl Controller {
    /// Brings what is scaled, watched and braked in line with a container. In a pause that is nothing.
    pub(super) fn sync_autoscaler(&mut self, cgroup: &CgroupPath) {
        let is_ours =
            self.host.role != Role::Command || self.autoscaler.launch.as_ref() == Some(cgroup);
        let container = self.containers.get(cgroup).filter(|it| it.is_sized());
        let wanted =
            container.and_then(|it| it.key(cgroup).zip(it.spec().policy.autoscale.as_ref()));
        if wanted.is_none() && self.is_loaded {
            self.autoscaler.launch.take_if(|launch| launch == cgroup);
        }
        let wanted = wanted.filter(|_| is_ours && !self.pause.is_on());

        let known = self.autoscaler.scaled.get(cgroup).map(|it| (it.key.clone(), &it.scaling));
        if known != wanted {
            if let Some(old) = self.autoscaler.scaled.remove(cgroup) {
                self.effects.extend(old.memory.into_iter().flat_map(|it| it.end(&old.key)));
                self.brakes.want(cgroup, Holder::Autoscaler, None);
                // The path may be that of another cgroup now.
                self.brakes.lost(cgroup);
            }
            let Some((key, scaling)) = wanted else { return };
            let mut new = ScaledContainer::new(key, scaling.clone());
            if let Some(snapshot) =
                self.snapshot.as_ref().filter(|_| !self.capabilities(cgroup).keeps_size)
            {
                new.note_caps(snapshot);
            }
            self.autoscaler.scaled.insert(cgroup.clone(), new);
        }
        if let Some(scaled) = self.autoscaler.scaled.get_mut(cgroup) {
            scaled.denials.retain(|_, (_, at)| self.now < *at + DEMAND_LASTS);
            self.follow_allowance(cgroup);
            self.sync_cpu(cgroup);
            self.sync_memory(cgroup);
            self.sync_opening(cgroup);
            self.sync_stop(cgroup);
        }
    }

    pub(super) fn autoscale(&mut self, snapshot: &Snapshot) {
        let samples = self.autoscaler.scaled.keys().filter_map(|cgroup| snapshot.get(cgroup));
        for sample in Vec::from_iter(samples) {
            if self.capabilities(&sample.cgroup).keeps_size {
                self.follow_allowance(&sample.cgroup);
                self.review_pod_cgroup(&sample.cgroup, snapshot);
            } else if let Some(scaled) = self.autoscaler.scaled.get_mut(&sample.cgroup) {
                scaled.note_caps(snapshot);
            }
            self.review_memory(sample);
            self.review_cpu(sample, snapshot);
            self.review_requests(sample);
            if self.sync_opening(&sample.cgroup).is_some() {
                self.touch(&sample.cgroup);
            }
        }
        self.review_room(snapshot);
    }

    /// Takes the answer to one of the autoscaler's requests. Says whether it is worth an event.
    pub(super) fn autoscale_answered(
        &mut self,
        cgroup: &CgroupPath,
        target: &Target,
        answer: &Answer,
    ) -> bool {
        if let Answer::Refused(Refusal::Pod(refusal)) = answer
            && self.learn_allowance(cgroup, target, refusal) == Some(true)
        {
            return false;
        }
        let Capabilities { instant_raise: is_instant, is_slow, .. } = self.capabilities(cgroup);
        let (Some(scaled), Some(container)) =
            (self.autoscaler.scaled.get_mut(cgroup), self.containers.get(cgroup))
        else {
            return !matches!(answer, Answer::Refused(Refusal::Paused | Refusal::Gone));
        };
        scaled.allowance.unconfirmed.take_if(|_| matches!(answer, Answer::Applied));
        for resource in &target.types {
            let is_growth =
                target.spec.size.limits.get(resource) > container.limit(resource).map(Limit::At);
            let retry = match target.manner.is_stop {
                true => &mut scaled.stop_retry,
                false => scaled.retries.entry((resource.clone(), is_growth)).or_default(),
            };
            match answer {
                Answer::Applied | Answer::Pending(_) => *retry = Retry::default(),
                Answer::Refused(Refusal::Cancelled | Refusal::Replaced | Refusal::Gone) => {}
                _ if is_growth && is_instant || target.manner.is_stop && !is_slow => {
                    retry.fail(self.now, AFTER_FAILED_RAISE)
                }
                _ if is_growth && is_slow && *resource == Resource::Memory => {
                    retry.fail(self.now, AFTER_REFUSED_RESCUE)
                }
                _ => retry.fail(self.now, AFTER_REFUSAL),
            }
        }
        !matches!(answer, Answer::Refused(Refusal::Replaced | Refusal::Gone))
    }
}
