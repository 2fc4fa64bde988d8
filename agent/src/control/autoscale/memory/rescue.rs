//! Rescuing a container that nears its memory limit.
//!
//! A rescue waits for no disk, and for no request that does. The container's ceiling was stored when
//! it was first sized, and after a crash any limit up to that is known to be a rescue's.

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Resource};
use serde_json::json;

use super::{MAX_STALL, MAX_STALL_WITH_OWNER, POLL_INTERVAL, Short};
use crate::control::request::{Request, Rescue};
use crate::control::{Controller, Effect, MemoryReading, Threshold, Timer};
use crate::event::EventKind;
use crate::policy::autoscale::{Brake, RescueMode};
use crate::policy::shrink::Footprint;

/// Cache keeps a container at its threshold for good. Where a brake buys seconds, it is enough to
/// look this often.
const CACHE_QUIET: Nanos = Nanos(200_000_000);

/// How often a container with many dirty pages is read, which is how late it may resume writing.
const WRITEBACK_INTERVAL: Nanos = Nanos(40_000_000);

/// Usage that stays above the brake for this long proves that its cache cannot be reclaimed.
const UNRECLAIMABLE_AFTER: Nanos = Nanos(400_000_000);

/// A limit that is outgrown this soon has met a burst.
const BURST: Nanos = Nanos(10_000_000_000);

impl Controller {
    /// Grows the limit if its need has passed the threshold.
    pub(in crate::control) fn check_memory(&mut self, reading: &MemoryReading) -> Option<()> {
        let (key, now) = (&reading.cgroup, self.now);
        let cgroup = &key.path;
        if !self.is_managed(key)
            || self.note_limits(cgroup, &[(Resource::Memory, reading.limit)].into_iter().collect())
        {
            return None;
        }
        let (footprint, vital) = (Footprint::from(reading.memory), self.vital_memory(reading)?);
        self.choose_victim(cgroup, footprint);
        self.follow_writeback(reading);
        let (is_in_pod, opens) = (self.capabilities(cgroup).keeps_size, self.opens_to_grow(cgroup));
        let [for_room, in_all] =
            [MAX_STALL, MAX_STALL_WITH_OWNER].map(|it| self.cap_stall(cgroup, it));
        // Most of the time is kept for closing it, which the kubelet does only while the brake holds.
        let for_room =
            if is_in_pod && opens { for_room.min(Nanos(in_all.0 / 4)) } else { for_room };
        let (until, latest) = (now + for_room, now + in_all);
        let memory = self.autoscaler.memory_mut(cgroup)?;
        let container = self.containers.get(cgroup)?;
        if memory.may_be_ahead && vital < memory.threshold() {
            memory.may_be_ahead = false;
            self.touched.insert(cgroup.clone());
        }
        let expected = memory.trend.as_mut().map_or(vital, |trend| trend.forecast(now, vital));
        // The passes do not see a burst that only pushes cache out.
        memory.slack.observe(now, vital.0);
        if expected >= memory.threshold() && memory.returning.is_some() {
            // It has a use for what was being taken back. A limit that may yet land needs its brake.
            memory.returning.take_if(|_| !container.is_writing());
            memory.is_reading_due = true;
            self.touched.insert(cgroup.clone());
            if container.operation().is_some_and(|it| it.is_take_back()) {
                self.put_off(cgroup);
            }
            return None;
        }
        let lasted = now.saturating_sub(memory.limit_since);
        let Some(mut wanted) =
            memory.mode.grown(memory.landing.unwrap_or(memory.limit), expected, lasted)
        else {
            return self.check_cache(reading);
        };
        // Where each step takes seconds, a burst must need few.
        if memory.is_slow && !opens && memory.grew_at.is_some() && lasted < BURST {
            wanted = wanted.max(memory.limit + memory.limit);
        }
        memory.slack.wanted_more(now);
        memory.last_want = Some((now, vital));
        let (lacks, alarm_at) = (Bytes(0), reading.alarm_at);
        let short = memory.short.get_or_insert(Short {
            since: now,
            until,
            latest,
            lacks,
            within: None,
            alarm_at,
        });
        // A wait for room is part of the time that a rescue takes.
        let alarm_at = if now < short.until { short.alarm_at.or(alarm_at) } else { alarm_at };
        self.touched.insert(cgroup.clone());
        if container.is_writing() || container.operation().is_some_and(|it| it.is_rescue) {
            memory.is_reading_due = true;
            return None;
        }
        // The owner would refuse, and the next attempt would then have to wait.
        if is_in_pod && !self.pods.are_known() && container.spec().opening.is_none() {
            return None;
        }

        let least = memory.mode.limit_for(expected).min(wanted);
        let (wanted, room) = self.find_room(reading, least, wanted)?;
        let cause = match expected > vital {
            true => {
                format!("autoscaling, as its memory is growing from {vital} towards {expected}")
            }
            false => format!("autoscaling, as it needs {vital}"),
        };
        match self.grow(cgroup, &Resource::Memory, wanted.0, Some(room), cause) {
            Some(request) => self.rescue(cgroup, request, Rescue { footprint, alarm_at }),
            None => self.report_swapping(cgroup, footprint)?,
        }
        Some(())
    }

    fn rescue(&mut self, cgroup: &CgroupPath, request: Request, rescue: Rescue) {
        self.touch(cgroup);
        self.put_off(cgroup);
        self.start(cgroup, Request { rescue: Some(rescue), ..request });
    }

    /// Newer kernels throttle a writer by the dirty pages that the last read of `memory.stat` found, for up
    /// to 2 s. An alarm has it read just when there are many, and a sleeping writer raises no other.
    fn follow_writeback(&mut self, reading: &MemoryReading) -> Option<()> {
        let (cgroup, state) = (&reading.cgroup.path, reading.memory);
        let cap = self.brakes.in_force(cgroup).or(reading.limit.amount().map(Bytes))?;
        // By default, writeback starts at 10% of this, and throttling at 15%.
        let dirtyable = state.cache + cap.saturating_sub(state.usage);
        (state.dirty.0 > dirtyable.0 / 8)
            .then(|| self.timers.set(Timer::Memory(cgroup.clone()), self.now + WRITEBACK_INTERVAL))
    }

    /// The memory without which a container would be killed or would swap, as the outcome shows it.
    fn vital_memory(&mut self, reading: &MemoryReading) -> Option<Bytes> {
        let (cgroup, state, now) = (&reading.cgroup.path, reading.memory, self.now);
        let unreclaimable_after = self.cap_stall(cgroup, UNRECLAIMABLE_AFTER);
        let memory = self.autoscaler.memory_mut(cgroup)?;
        // A proof stands once the brake has been lifted for want of room, or that would come back.
        let is_proved = memory.short.is_some() && memory.above_brake_since.is_some();
        let lifted = memory
            .mode
            .below(memory.limit)
            .high
            .filter(|_| is_proved)
            .map(|it| memory.own_part(it));
        let high = self.brakes.in_force(cgroup).or(lifted);
        let is_held = high.is_some_and(|it| Brake::is_holding(it, state.usage));
        if let Some(count) = state.refaulted {
            memory.hot.observe(now, count, state.cache);
        }
        memory.above_brake_since = is_held.then(|| memory.above_brake_since.unwrap_or(now));
        let unreclaimable = match memory.above_brake_since {
            Some(since) if since + unreclaimable_after <= now => {
                memory.hot.prove(now, state.cache);
                state.cache
            }
            Some(_) => {
                self.timers.set(Timer::Memory(cgroup.clone()), now + POLL_INTERVAL);
                Bytes(0)
            }
            None => Bytes(0),
        };
        Some(Footprint::from(state).need(unreclaimable) + memory.outside)
    }

    /// Grows a container that is in no danger, if the cache that it keeps reading does not fit.
    fn check_cache(&mut self, reading: &MemoryReading) -> Option<()> {
        let (key, footprint, now) = (&reading.cgroup, Footprint::from(reading.memory), self.now);
        let own = self.state_of(&key.path)?.own.get(&Resource::Memory).map(Bytes);
        let (cgroup, memory) = (&key.path, self.autoscaler.memory_mut(&key.path)?);
        let is_cached = footprint.cache.0 > footprint.usage.0 / 16;
        if memory.short.take().is_some() {
            self.touched.insert(cgroup.clone());
        } else if let Some(watched) =
            memory.watched.filter(|_| is_cached && memory.mode != RescueMode::HeadStart)
        {
            let threshold = Threshold { quiet_until: now + CACHE_QUIET, ..watched };
            self.effects.push(Effect::Watch(key.clone(), Some(threshold)));
        }
        // Where refaults are not counted no cache shows as hot, so all of it may win slack back.
        let regainable = own.filter(|it| reading.memory.refaulted.is_none() && memory.limit < *it);
        let (cache, reads) = match regainable {
            Some(_) => (footprint.cache, "may be reading"),
            None => (memory.hot.amount(now), "keeps reading"),
        };
        let need = footprint.need(cache) + memory.outside;
        memory.cache_lacks = Bytes(0);
        if need < memory.threshold()
            || !self.containers.get(cgroup)?.is_idle()
            || memory.returning.is_some()
            || memory.is_slow && !self.pods.are_known()
        {
            return None;
        }
        memory.slack.wanted_more(now);
        memory.last_want = Some((now, footprint.need(Bytes(0))));
        let wanted = memory.mode.limit_for(need + Bytes(need.0 / 8));
        let wanted = regainable.map_or(wanted, |it| it.min(wanted));
        let (wanted, room) = self.find_room(reading, wanted, wanted)?;
        let cause = format!("autoscaling, as it needs {need} with the cache that it {reads}");
        let request = self.grow(cgroup, &Resource::Memory, wanted.0, Some(room), cause)?;
        self.rescue(cgroup, request, Rescue { footprint, alarm_at: None });
        Some(())
    }

    /// With swap, a container that cannot grow is not killed. It only gets slow.
    fn report_swapping(&mut self, cgroup: &CgroupPath, footprint: Footprint) -> Option<()> {
        let scaled = self.autoscaler.scaled.get_mut(cgroup)?;
        let ((denial, _), memory) =
            (scaled.denials.get(&Resource::Memory)?, scaled.memory.as_mut()?);
        let (limit, swapped, why) = (memory.limit, footprint.swapped, denial.reason());
        let swaps = swapped.0 > limit.0 / 16 && footprint.need(Bytes(0)) > limit;
        if swaps && !std::mem::replace(&mut memory.swaps, true) {
            let reason = format!(
                "{cgroup} is swapping at a limit of {limit}, with {swapped} swapped out: {why}. Limit \
                 its `swap` to have it killed instead"
            );
            self.report(EventKind::Swapping, cgroup, reason, json!(footprint));
        }
        Some(())
    }
}
