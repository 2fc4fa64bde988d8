//! The part of a rescue that touches the kernel: alarms, fresh readings of memory, and the raise.
//!
//! All of it runs on the control loop's thread, so none of it may block. A watched container's files
//! are held open.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{Bytes, CgroupPath, Limit, Limits, Nanos, Resource, Size};
use rustc_hash::FxHashMap;

use super::alarms::AlarmSource;
use crate::control::{CgroupKey, Failure, Input, MemoryReading, Threshold};
use crate::kernel::cgroupfs::{
    Control, Controller, FileError, Hierarchies, KernelCache, Meter, Step, Version,
};
use crate::kernel::meminfo::Meminfo;
use crate::policy::Refusal;

pub struct Watcher {
    all: Hierarchies,
    pub alarms: AlarmSource,
    watched: FxHashMap<Key, Watched>,
    keys: BTreeMap<CgroupKey, Key>,
}

struct Watched {
    cgroup: CgroupKey,
    meter: Meter,
    kernel_cache: KernelCache,
    /// As of the last reading.
    limit: Limit<u64>,
    /// On v2, `memory.max`.
    limit_file: Option<File>,
}

impl Watcher {
    pub fn new(all: Hierarchies) -> Self {
        Self {
            all,
            alarms: AlarmSource::default(),
            watched: FxHashMap::default(),
            keys: BTreeMap::new(),
        }
    }

    /// The cgroup of the next alarm, and when that was raised.
    pub fn next_alarm(&mut self) -> Option<(CgroupKey, Nanos)> {
        let mut alarms = std::iter::from_fn(|| self.alarms.take());
        alarms.find_map(|(key, at)| Some((self.watched.get(&key)?.cgroup.clone(), at)))
    }

    pub fn watch(&mut self, cgroup: &CgroupKey, threshold: Threshold) {
        let Some(key) = self.keys.get(cgroup).copied().or_else(|| self.open(cgroup.clone())) else {
            return;
        };
        let unified = self.all.with(Controller::Memory).filter(|it| it.version == Version::V2);
        self.alarms.watch(key, threshold, || Some(unified?.dir(&cgroup.path).path().to_owned()));
    }

    fn open(&mut self, cgroup: CgroupKey) -> Option<Key> {
        let (slot, hierarchy) =
            (0..).zip(self.all.accounted()).find(|(_, it)| it.has(Controller::Memory))?;
        let key = Key::new(slot, hierarchy.dir(&cgroup.path).id()?);
        let control = Control::prospective(&self.all, &cgroup.path, &Resource::Memory)?;
        let limit_file =
            (control.version == Version::V2).then(|| control.open_memory_limit().ok()).flatten();
        let mut meter = Meter::new(hierarchy, &cgroup.path);
        let mut kernel_cache = KernelCache::default();
        let first = read_memory(&mut meter, &mut kernel_cache, &cgroup);
        let limit = first.map_or(Limit::Unlimited, |it| it.limit);
        // Asked last, so that the files which are now open are known to be this cgroup's.
        if !self.all.holds(&cgroup.path, cgroup.id) {
            return None;
        }
        self.keys.insert(cgroup.clone(), key);
        self.watched.insert(key, Watched { cgroup, meter, kernel_cache, limit, limit_file });
        Some(key)
    }

    pub fn forget(&mut self, cgroup: &CgroupKey) {
        let Some(key) = self.keys.remove(cgroup) else { return };
        self.watched.remove(&key);
        self.alarms.forget(key);
    }

    /// Absent once the cgroup has gone.
    pub fn read(&mut self, cgroup: &CgroupKey, alarm_at: Option<Nanos>) -> Option<Input> {
        let watched = self.keys.get(cgroup).and_then(|key| self.watched.get_mut(key));
        let reading = if let Some(Watched { meter, kernel_cache, limit, .. }) = watched {
            read_memory(meter, kernel_cache, cgroup).inspect(|it| *limit = it.limit)
        } else {
            let mut meter = Meter::new(self.all.with(Controller::Memory)?, &cgroup.path);
            read_memory(&mut meter, &mut KernelCache::default(), cgroup)
                .filter(|_| self.all.holds(&cgroup.path, cgroup.id))
        };
        Some(Input::Memory(MemoryReading { alarm_at, ..reading? }))
    }

    pub fn inspect(&self, cgroup: CgroupKey) -> Input {
        let limits = limits_of(&self.all, &cgroup.path);
        if self.all.holds(&cgroup.path, cgroup.id) {
            Input::Inspected(cgroup, limits)
        } else {
            Input::Gone(cgroup)
        }
    }

    /// Raises a memory limit, which makes the kernel reclaim nothing.
    pub fn raise_limit(&self, cgroup: &CgroupKey, size: &Size) -> Result<(), Failure> {
        let Some(limit @ Limit::At(bytes)) = size.limits.get(&Resource::Memory) else {
            return Ok(());
        };
        let held = self.keys.get(cgroup).and_then(|key| self.watched.get(key)?.limit_file.as_ref());
        if held.is_some_and(|file| file.write_all_at(bytes.to_string().as_bytes(), 0).is_ok()) {
            return Ok(());
        }
        let control = self.control(cgroup).ok_or(Refusal::Gone)?;
        let raise = || -> Result<(), FileError> {
            if control.rounded(limit) <= control.limit()? {
                return Ok(());
            }
            control.limit_steps(limit, &Limits::default())?.iter().try_for_each(Step::apply)
        };
        raise().map_err(|error| Failure::Error(error.to_string()))
    }

    /// Brings the limits that repeat the old one below it up too, and the protection up to the
    /// request. That fails only if a cgroup has gone.
    pub fn finish_raise(
        &self,
        cgroup: &CgroupKey,
        size: &Size,
        may_write: impl Fn(&CgroupPath) -> bool,
    ) {
        let Some(control) = self.control(cgroup) else { return };
        let old = self.keys.get(cgroup).and_then(|key| Some(self.watched.get(key)?.limit));
        let rise = old.zip(size.limits.get(&Resource::Memory));
        let inner =
            rise.and_then(|rise| control.inner(&cgroup.path, rise, &size.limits, may_write).ok());
        let request = size.requests.get(&Resource::Memory);
        let protection = request.and_then(|it| control.request_step(it).ok()?);
        for step in inner.into_iter().flat_map(|it| it.steps).chain(protection) {
            _ = step.apply();
        }
    }

    fn control(&self, cgroup: &CgroupKey) -> Option<Control> {
        Control::prospective(&self.all, &cgroup.path, &Resource::Memory)
            .filter(|_| self.all.holds(&cgroup.path, cgroup.id))
    }
}

fn read_memory(
    meter: &mut Meter,
    kernel_cache: &mut KernelCache,
    cgroup: &CgroupKey,
) -> Option<MemoryReading> {
    let (mut memory, node) = (meter.memory_state()?, Meminfo::read());
    if let Some((own, node)) = meter.v1_kernel_memory().zip(node.as_ref()) {
        memory.cache += kernel_cache.of(own, node);
    }
    let limit = meter.memory_limit()?.amount().map_or(Limit::Unlimited, |bytes| Limit::At(bytes.0));
    let available = node.map_or(Bytes(u64::MAX), |it| it.available);
    Some(MemoryReading { cgroup: cgroup.clone(), limit, memory, available, alarm_at: None })
}

/// The limits in a cgroup's files, of the types whose controllers it has.
pub fn limits_of(all: &Hierarchies, cgroup: &CgroupPath) -> Limits {
    let limit =
        |of: Resource| Some((of.clone(), Control::prospective(all, cgroup, &of)?.limit().ok()?));
    Resource::ENFORCED.into_iter().filter_map(limit).collect()
}
