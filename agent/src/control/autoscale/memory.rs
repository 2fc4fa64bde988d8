//! Rescuing a container that nears its memory limit.
//!
//! A rescue waits for no disk, and for no request that does. The container's ceiling was stored when
//! it was first sized, and after a crash any limit up to that is known to be a rescue's.

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Resource, Sample};

use crate::control::brakes::Holder;
use crate::control::request::{Request, Rescue};
use crate::control::{Controller, Effect, MemoryReading, Threshold, Timer};
use crate::policy::autoscale::{RescueMode, Slack, Trend};

/// How long a container is held back for room that does not come. Then the kernel has its way.
pub const MAX_STALL: Nanos = Nanos(4_000_000_000);

/// Cache keeps a container at its threshold for good. Where a brake buys seconds, it is enough to
/// look this often.
const CACHE_QUIET: Nanos = Nanos(200_000_000);

/// How often memory is read until the accounting has started, and raises alarms.
const POLL_INTERVAL: Nanos = Nanos(100_000_000);

pub struct ScaledMemory {
    mode: RescueMode,
    limit: Bytes,
    limit_since: Nanos,
    /// Since when it has needed more and not got it.
    short_since: Option<Nanos>,
    /// Whether a reading came while it could not be acted on.
    is_reading_due: bool,
    /// The threshold that the kernel programs have.
    watched: Option<Bytes>,
    slack: Slack,
    /// For a container whose owner is slow, which has to grow well ahead of need.
    trend: Option<Trend>,
}

impl ScaledMemory {
    pub fn stall_ends_at(&self) -> Option<Nanos> {
        Some(self.short_since? + MAX_STALL)
    }

    fn threshold(&self) -> Bytes {
        self.mode.below(self.limit).threshold
    }
}

impl Controller {
    pub(super) fn sync_memory(&mut self, cgroup: &CgroupPath) {
        let (now, capabilities) = (self.now, self.capabilities(cgroup));
        let (Some(scaled), Some(container)) =
            (self.autoscaler.scaled.get_mut(cgroup), self.containers.get(cgroup))
        else {
            return;
        };
        let Some(limit) = scaled.limit(container, &Resource::Memory).map(Bytes) else {
            if scaled.memory.take().is_some() {
                self.effects.push(Effect::Watch(scaled.key.clone(), None));
            }
            return self.brakes.want(cgroup, Holder::Autoscaler, None);
        };
        let braked = RescueMode::Brake { cpus: self.host.cpus };
        let has_brake = capabilities.brake && !self.brakes.has_failed(cgroup);
        let mode = if has_brake { braked } else { RescueMode::HeadStart };
        let memory = scaled.memory.get_or_insert_with(|| ScaledMemory {
            mode,
            limit,
            limit_since: now,
            short_since: None,
            is_reading_due: false,
            watched: None,
            slack: Slack::new(now, scaled.scaling.window),
            trend: capabilities.is_slow.then(Trend::default),
        });
        memory.mode = mode;
        if std::mem::replace(&mut memory.limit, limit) != limit {
            (memory.limit_since, memory.short_since) = (now, None);
        }

        // At its ceiling there is nothing to buy time for, and a brake would only delay the kill.
        let can_grow = !scaled.scaling.is_ceiling(limit);
        let threshold = can_grow.then(|| memory.threshold());
        if std::mem::replace(&mut memory.watched, threshold) != threshold {
            let threshold = threshold.map(|usage| Threshold { usage, quiet_until: Nanos(0) });
            self.effects.push(Effect::Watch(scaled.key.clone(), threshold));
        }
        let is_braked =
            capabilities.brake && can_grow && memory.stall_ends_at().is_none_or(|end| now < end);
        self.brakes.want(
            cgroup,
            Holder::Autoscaler,
            braked.below(limit).high.filter(|_| is_braked),
        );
        if !container.is_writing()
            && container.operation().is_none_or(|it| !it.is_rescue)
            && std::mem::take(&mut memory.is_reading_due)
        {
            self.effects.push(Effect::ReadMemory(scaled.key.clone()));
        }
    }

    /// Bridges the seconds between a daemon's start and its first snapshot.
    pub(in crate::control) fn poll_memory(&mut self) {
        if self.snapshot.is_none() && self.is_daemon() {
            let scaled = self.autoscaler.scaled.values().filter(|it| it.memory.is_some());
            self.effects.extend(scaled.map(|it| Effect::ReadMemory(it.key.clone())));
            self.timers.set(Timer::MemoryPoll, self.now + POLL_INTERVAL);
        }
    }

    pub(super) fn review_memory(&mut self, sample: &Sample) -> Option<()> {
        let (scaled, readings) =
            (self.autoscaler.scaled.get_mut(&sample.cgroup)?, sample.readings.memory?);
        let memory = scaled.memory.as_mut()?;
        if readings.usage >= memory.threshold()
            || memory.short_since.is_some()
            || memory.trend.is_some()
        {
            self.effects.push(Effect::ReadMemory(scaled.key.clone()));
        }
        let cache = match sample.readings.memory_split {
            Some(split) => split.file.saturating_sub(split.shmem),
            None => readings.usage.saturating_sub(readings.working_set.unwrap_or(readings.usage)),
        };
        let peak = readings.window_peak.unwrap_or(readings.usage).saturating_sub(cache);
        memory.slack.observe(self.now, memory.mode.limit_for(peak).0);
        self.give_back(&sample.cgroup, &Resource::Memory, |it| Some(&mut it.memory.as_mut()?.slack))
    }

    /// Grows the limit if memory that cannot be reclaimed has passed the threshold.
    pub(in crate::control) fn check_memory(&mut self, reading: &MemoryReading) {
        let MemoryReading { cgroup: key, limit, footprint, alarm_at } = reading;
        let (cgroup, now) = (&key.path, self.now);
        if !self.is_managed(key)
            || self.note_limits(cgroup, &[(Resource::Memory, *limit)].into_iter().collect())
        {
            return;
        }
        // The owner would refuse, and the next attempt would then have to wait.
        if self.capabilities(cgroup).keeps_size && !self.pods.are_known() {
            return;
        }
        let memory = self.autoscaler.scaled.get_mut(cgroup).and_then(|it| it.memory.as_mut());
        let (Some(memory), Some(container)) = (memory, self.containers.get(cgroup)) else { return };
        let need = footprint.unreclaimable();
        let expected = memory.trend.as_mut().map_or(need, |trend| trend.forecast(now, need));
        let lasted = now.saturating_sub(memory.limit_since);
        let Some(wanted) = memory.mode.grown(memory.limit, expected, lasted) else {
            let is_cached = footprint.cache.0 > footprint.usage.0 / 16;
            if memory.short_since.take().is_some() {
                self.touched.insert(cgroup.clone());
            } else if let Some(usage) =
                memory.watched.filter(|_| is_cached && memory.mode != RescueMode::HeadStart)
            {
                let threshold = Threshold { usage, quiet_until: now + CACHE_QUIET };
                self.effects.push(Effect::Watch(key.clone(), Some(threshold)));
            }
            return;
        };
        memory.slack.wanted_more(now);
        memory.short_since.get_or_insert(now);
        self.touched.insert(cgroup.clone());
        if container.is_writing() || container.operation().is_some_and(|it| it.is_rescue) {
            memory.is_reading_due = true;
            return;
        }

        let cause = match expected > need {
            true => format!("autoscaling, as its memory is growing from {need} towards {expected}"),
            false => format!("autoscaling, as it needs {need}"),
        };
        if let Some(request) = self.grow(cgroup, &Resource::Memory, wanted.0, cause) {
            let rescue = Some(Rescue { footprint: *footprint, alarm_at: *alarm_at });
            self.put_off(cgroup);
            self.start(cgroup, Request { rescue, ..request });
        }
    }
}
