//! The cgroups above a pod's container: the pod's own, whose limit is the sum of its containers' and is
//! often struck first, and the one by which the kubelet evicts.

use cgwarden_common::model::{Bytes, CgroupPath, Resource, Sample, Snapshot};

use crate::control::Controller;
use crate::control::request::Request;
use crate::policy::MIB;
use crate::policy::vector::Vector;

/// Less than this is the sandbox, or noise, and well within a brake's gap.
pub const WORTH_COUNTING: u64 = 2 * MIB;

/// The kubelet's own default.
const USUAL_EVICTION_THRESHOLD: Bytes = Bytes(100 * MIB);

/// How far a pod's limit that is too low has been dealt with.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Repair {
    #[default]
    NotNeeded,
    /// One pass has seen it, which may have been older than a resize.
    Suspected,
    Asked,
}

fn limit_of(sample: &Sample) -> Option<Bytes> {
    sample.readings.memory?.limit?.amount()
}

fn working_set(sample: &Sample) -> Option<Bytes> {
    sample.readings.memory?.working_set
}

fn unreclaimable(sample: &Sample) -> Option<Bytes> {
    let cache = sample.readings.memory_split.and_then(|it| it.reclaimable);
    let usage = sample.readings.memory?.usage;
    cache.map(|it| usage.saturating_sub(it)).or_else(|| working_set(sample))
}

impl Controller {
    fn sample_of(&self, cgroup: &CgroupPath) -> Option<&Sample> {
        self.snapshot.as_ref()?.get(cgroup)
    }

    /// What a container's pod holds beside it, such as the files that an earlier run left in memory.
    fn beside(&self, cgroup: &CgroupPath) -> Option<Bytes> {
        let own = self.sample_of(cgroup).and_then(unreclaimable).unwrap_or_default();
        Some(unreclaimable(self.sample_of(&cgroup.parent()?)?)?.saturating_sub(own))
    }

    /// How much of its `limit` a container can use before its pod's is struck.
    pub(in crate::control) fn usable_in_pod(&self, cgroup: &CgroupPath, limit: Bytes) -> Bytes {
        let left = || {
            let pod_limit = limit_of(self.sample_of(&cgroup.parent()?)?)?;
            Some(pod_limit.saturating_sub(self.beside(cgroup)?))
        };
        let lost = left().map_or(0, |left| limit.saturating_sub(left).0);
        Bytes((limit.0 - (lost - lost % WORTH_COUNTING)).max(limit.0 / 8))
    }

    /// Whether the kubelet has failed to raise the pod's limit, as it does for a container that is resized
    /// between two runs.
    pub(in crate::control) fn pod_falls_short(&self, cgroup: &CgroupPath) -> bool {
        let wanted =
            self.pods.pod_of(cgroup).filter(|it| it.is_settled()).and_then(|it| it.memory_limit());
        let found = cgroup.parent().and_then(|pod| limit_of(self.sample_of(&pod)?));
        found.zip(wanted).is_some_and(|(found, wanted)| found.0 + MIB < wanted)
    }

    pub(super) fn review_pod_cgroup(
        &mut self,
        cgroup: &CgroupPath,
        snapshot: &Snapshot,
    ) -> Option<()> {
        let outside = self.outside(cgroup).unwrap_or_default();
        let memory = self.autoscaler.memory_mut(cgroup)?;
        if outside.0.abs_diff(memory.outside.0) >= WORTH_COUNTING {
            memory.outside = outside;
            self.touched.insert(cgroup.clone());
        }

        let container = self.containers.get(cgroup).filter(|it| it.is_idle())?;
        let began = snapshot.monotonic.saturating_sub(snapshot.health.drain_time);
        let falls_short = container.written_at() < began && self.pod_falls_short(cgroup);
        let memory = self.autoscaler.memory_mut(cgroup)?;
        match memory.repair {
            _ if !falls_short => memory.repair = Repair::NotNeeded,
            Repair::NotNeeded => memory.repair = Repair::Suspected,
            Repair::Suspected => self.repair_pod_limit(cgroup)?,
            Repair::Asked => {}
        }
        Some(())
    }

    /// What its pod holds beside it, beyond the limits of the other containers.
    pub(super) fn outside(&self, cgroup: &CgroupPath) -> Option<Bytes> {
        let own = self.pods.spec_of(cgroup)?.size.limits.get(&Resource::Memory)?.amount()?;
        let of_others = self.pods.pod_of(cgroup)?.memory_limit()?.saturating_sub(own);
        Some(self.beside(cgroup)?.saturating_sub(Bytes(of_others)))
    }

    /// Any change of a running container's memory makes the kubelet write the pod's limit.
    fn repair_pod_limit(&mut self, cgroup: &CgroupPath) -> Option<()> {
        let of = Resource::Memory;
        let scaled = self.autoscaler.scaled.get(cgroup)?;
        let state = self.state_of(cgroup)?;
        let (size, written) = (state.limit(&of)?, state.spec.kernel_limit(&of)?.amount()?);
        let limit = match size < written {
            true => size,
            false if size + MIB <= scaled.scaling.max.amount(&of) => size + MIB,
            false => size.checked_sub(MIB)?,
        };
        let cause = "mending its pod's own limit, which the kubelet has left too low".to_owned();
        let request = self.limit_request(cgroup, &of, limit, cause)?;
        self.autoscaler.memory_mut(cgroup)?.repair = Repair::Asked;
        self.touch(cgroup)?.push_request(Request { opens: Some(false), ..request });
        Some(())
    }

    /// How much a container can hold before the kubelet evicts a pod. That goes by working sets, in which
    /// active cache counts, both of all the pods and of the node.
    pub(super) fn before_eviction(&self, cgroup: &CgroupPath) -> Option<Bytes> {
        let (snapshot, of) = (self.snapshot.as_ref()?, Resource::Memory);
        let allocatable = Bytes(self.pods.allocatable().get(&of)?);
        let is_of_pods = |it: &CgroupPath| self.capabilities(it).keeps_size;
        let top = cgroup.ancestors().skip(2).take_while(is_of_pods).last()?;
        let own = snapshot.get(cgroup).and_then(working_set).unwrap_or_default();
        let pods = snapshot.get(&top)?;
        let threshold =
            limit_of(pods).map_or(USUAL_EVICTION_THRESHOLD, |it| it.saturating_sub(allocatable));

        // A measurement is newer than the snapshot, and others' claims are counted from it.
        let measured =
            self.autoscaler.room.measured.as_ref().filter(|(at, _)| *at > snapshot.monotonic);
        let measured = measured.and_then(|(_, it)| {
            let state = it.containers.get(cgroup)?;
            Some(it.caps.get(&top)?.1.saturating_sub(state.usage.saturating_sub(state.cache)))
        });
        let other_pods = working_set(pods)?.saturating_sub(own).max(measured.unwrap_or_default());
        let tops = snapshot.cgroups.iter().filter(|it| it.cgroup.depth() == 1);
        let beyond_pods =
            tops.filter_map(working_set).sum::<Bytes>().saturating_sub(working_set(pods)?);
        let of_node = Bytes(self.machine.amount(&of)).saturating_sub(threshold + beyond_pods);
        Some(allocatable.min(of_node).saturating_sub(other_pods))
    }
}
