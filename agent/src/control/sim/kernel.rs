//! The fake kernel: cgroups with limits, a brake, a threshold, and a load.

use std::collections::BTreeMap;
use std::sync::Arc;

use cgwarden_common::model::{
    Bandwidth, Bytes, CgroupPath, Cpu, Health, Identity, Limit, Limits, Memory, MemorySplit,
    Millicores, Nanos, Resource, Resources, Sample, Size, Snapshot, Source,
};
use jiff::Timestamp;

use super::owners::capabilities;
use crate::control::{CgroupKey, Input, MemoryReading, RoomReading, Terms, Threshold};
use crate::kernel::cgroupfs::MemoryState;
use crate::policy::pod::PodRefusal;
use crate::policy::shrink::Footprint;

type Admission = fn(&Size) -> Result<(), PodRefusal>;

const PERIOD: u64 = 100_000_000;

#[derive(Default)]
pub struct Kernel {
    pub cgroups: BTreeMap<CgroupPath, Cgroup>,
    /// The memory that is neither a cgroup's nor to be had.
    pub taken: u64,
    /// Whether snapshots say how much CPU each cgroup uses.
    pub has_rates: bool,
    last_id: u64,
}

#[derive(Default)]
pub struct Cgroup {
    pub id: u64,
    pub identity: Option<Arc<Identity>>,
    pub limits: Limits,
    /// Its weight and its protection, in the units of the requests.
    pub requests: Resources,
    pub terms: Terms,
    /// What its owner makes of a change.
    pub admission: Option<Admission>,
    pub has_tight_quota: bool,
    pub brake: Option<Bytes>,
    pub threshold: Option<Threshold>,
    pub lacks_memory_controller: bool,
    /// The memory that its processes hold. Nothing kills them for it.
    pub need: u64,
    /// Cache that looks as if it could be dropped, and what it has had to read back.
    pub cache: u64,
    pub refaulted: u64,
    pub hides_refaults: bool,
    /// The passes have not read its `memory.stat` yet.
    pub lacks_split: bool,
    pub dirty: u64,
    /// What the agent's latest reading found. The kernel throttles its writers by that.
    pub dirty_when_read: u64,
    pub swapped: u64,
    /// The millicores that they would use.
    pub demand: u64,
    pub ignores_sigterm: bool,
    pub is_first_victim: bool,
    /// Whether something other than the agent has written a limit.
    pub was_overwritten: bool,
    cpu_time: u64,
    periods: u64,
    throttled_periods: u64,
}

impl Cgroup {
    pub fn limit(&self, resource: &Resource) -> Limit<u64> {
        self.limits.get(resource).unwrap_or(Limit::Unlimited)
    }

    pub fn set_limit(&mut self, resource: &Resource, limit: Limit<u64>) {
        let limit = match (resource, limit) {
            (Resource::Memory, Limit::At(bytes)) => Limit::At(bytes - bytes % Kernel::PAGE_SIZE),
            _ => limit,
        };
        self.limits = self.limits.iter().chain([(resource.clone(), limit)]).collect();
    }

    pub fn set_request(&mut self, resource: &Resource, amount: u64) {
        self.requests = self.requests.iter().chain([(resource.clone(), amount)]).collect();
    }

    pub fn all_limits(&self) -> Limits {
        [Resource::Cpu, Resource::Memory, Resource::Pids]
            .map(|of| (of.clone(), self.limit(&of)))
            .into_iter()
            .collect()
    }

    pub fn footprint(&self) -> Footprint {
        self.memory().into()
    }

    pub fn memory(&self) -> MemoryState {
        let [usage, cache, dirty, swapped, refaulted] =
            [self.need + self.cache, self.cache, self.dirty, self.swapped, self.refaulted]
                .map(Bytes);
        let refaulted = (!self.hides_refaults).then_some(refaulted);
        MemoryState { usage, cache, mapped: Bytes(0), dirty, swapped, refaulted }
    }

    pub fn is_past_threshold(&self) -> bool {
        self.threshold.is_some_and(|threshold| self.need >= threshold.usage.0)
    }

    fn sample(&self, path: &CgroupPath, has_rate: bool) -> Sample {
        let mut sample =
            Sample { identity: self.identity.clone(), ..Sample::new(path.clone(), self.id) };
        let amount = |of| self.limit(&of).amount();
        let rate = Millicores(self.demand.min(amount(Resource::Cpu).unwrap_or(u64::MAX)));
        let rate = has_rate.then_some(rate);
        sample.readings.cpu = Some(Cpu { rate, ..Cpu::new(Nanos(self.cpu_time), Source::Ebpf) });
        sample.readings.bandwidth = Some(Bandwidth {
            limit: amount(Resource::Cpu).map_or(Limit::Unlimited, |it| Limit::At(Millicores(it))),
            periods: self.periods,
            throttled_periods: self.throttled_periods,
            throttled: Nanos(0),
            source: Source::Ebpf,
        });
        let limit =
            Some(amount(Resource::Memory).map_or(Limit::Unlimited, |it| Limit::At(Bytes(it))));
        let MemoryState { usage, cache, mapped, swapped, refaulted, .. } = self.memory();
        let working_set = Some(Bytes(self.need));
        sample.readings.memory_split = (!self.lacks_split).then_some(MemorySplit {
            anon: Bytes(self.need),
            file: cache,
            shmem: Bytes(0),
            swap: Some(swapped),
            kernel: None,
            socket: None,
            mapped: Some(mapped),
            reclaimable: Some(cache),
            unreclaimable: Some(Bytes(self.need)),
            refaulted,
            source: Source::Cgroupfs,
        });
        sample.readings.memory =
            Some(Memory { limit, working_set, ..Memory::new(usage, Source::Ebpf) });
        sample
    }
}

impl Kernel {
    pub const PAGE_SIZE: u64 = 4096;
    pub const MEMORY: u64 = 64 << 30;

    pub fn available(&self) -> Bytes {
        Bytes(Self::MEMORY - self.taken).saturating_sub(self.usage_within(&CgroupPath::root()))
    }

    pub fn measure_room(&mut self, containers: Vec<CgroupKey>) -> RoomReading {
        let state = |it: CgroupKey| Some((it.path.clone(), self.get(&it)?.memory()));
        let containers = BTreeMap::from_iter(containers.into_iter().filter_map(state));
        let cap = |above: CgroupPath| {
            let limit = self.cgroups.get(&above)?.limit(&Resource::Memory).amount()?;
            Some((above.clone(), (Bytes(limit), self.usage_within(&above))))
        };
        let caps =
            containers.keys().flat_map(|it| it.ancestors().skip(1)).filter_map(cap).collect();
        RoomReading { available: self.available(), containers, caps }
    }

    /// Makes a cgroup, unless there is one.
    pub fn create(&mut self, path: &CgroupPath) -> &mut Cgroup {
        self.last_id += 1;
        self.cgroups.entry(path.clone()).or_insert(Cgroup { id: self.last_id, ..Cgroup::default() })
    }

    pub fn key(&self, path: &CgroupPath) -> Option<CgroupKey> {
        Some(CgroupKey { path: path.clone(), id: self.cgroups.get(path)?.id })
    }

    pub fn get(&mut self, key: &CgroupKey) -> Option<&mut Cgroup> {
        self.cgroups.get_mut(&key.path).filter(|cgroup| cgroup.id == key.id)
    }

    /// Lets the workloads run.
    pub fn run_for(&mut self, Nanos(time): Nanos) {
        for cgroup in self.cgroups.values_mut().filter(|cgroup| cgroup.demand > 0) {
            let quota = cgroup.limit(&Resource::Cpu).amount().unwrap_or(u64::MAX);
            cgroup.cpu_time += time / 1_000 * cgroup.demand.min(quota);
            cgroup.periods += time / PERIOD;
            cgroup.throttled_periods += if cgroup.demand > quota { time / PERIOD } else { 0 };
        }
    }

    pub fn snapshot(&self, now: Nanos) -> Arc<Snapshot> {
        let sample = |(path, cgroup): (&CgroupPath, &Cgroup)| {
            let mut sample = cgroup.sample(path, self.has_rates);
            if let Some(memory) =
                sample.readings.memory.as_mut().filter(|_| capabilities(path).keeps_size)
            {
                let all = self.usage_within(path);
                (memory.usage, memory.working_set) = (all, Some(all));
            }
            sample
        };
        let cgroups = self.cgroups.iter().map(sample).collect();
        Arc::new(Snapshot {
            taken_at: Timestamp::UNIX_EPOCH,
            monotonic: now,
            cgroups,
            health: Health::default(),
        })
    }

    pub fn read_memory(&mut self, key: CgroupKey, alarm_at: Option<Nanos>) -> Option<Input> {
        let cgroup = self.get(&key)?;
        cgroup.dirty_when_read = cgroup.dirty;
        let (limit, memory) = (cgroup.limit(&Resource::Memory), cgroup.memory());
        let available = self.available();
        Some(Input::Memory(MemoryReading { cgroup: key, limit, memory, available, alarm_at }))
    }

    /// The memory of a cgroup with its descendants.
    pub fn usage_within(&self, top: &CgroupPath) -> Bytes {
        Bytes(
            self.cgroups
                .iter()
                .filter(|(path, _)| path.is_within(top))
                .map(|(_, it)| it.need)
                .sum(),
        )
    }
}
