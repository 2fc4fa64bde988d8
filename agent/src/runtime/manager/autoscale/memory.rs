//! Rescuing a container that nears its memory limit.
//!
//! A rescue waits for no disk. The container's ceiling was stored when it was first sized, and after
//! a crash any limit up to that is known to be a rescue's.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use cgwarden_common::maps::{Alarm, Key};
use cgwarden_common::model::{Bytes, CgroupPath, Limit, Nanos, Resource, Sample, Size};
use serde_json::json;

use super::Tools;
use super::growth::Subject;
use crate::kernel::cgroupfs::{Control, Controller, Meter, Version};
use crate::kernel::host;
use crate::owner::{Owner, Plan};
use crate::policy::autoscale::{Cushioning, Slack, Trend, rescaled};
use crate::policy::shrink::Footprint;
use crate::runtime::manager::{Decision, Node, Role};
use crate::store::{Origin, Request};

/// How long a container is held back for room that does not come. Then the kernel has its way.
const MAX_STALL: Nanos = Nanos(4_000_000_000);

/// Cache keeps a container at its threshold for good. Where a throttle buys seconds, it is enough to
/// look this often.
const CACHE_QUIET: Nanos = Nanos(200_000_000);

pub struct MemoryWatch {
    pub key: Key,
    meter: Meter,
    control: Control,
    cushioning: Cushioning,
    /// Whether the agent writes the limit itself, and in one write.
    is_direct: bool,
    /// Opened ahead of the next rescue.
    limit_file: Option<File>,
    limit: Bytes,
    limit_since: Nanos,
    /// Since when it has needed more and not got it.
    short_since: Option<Nanos>,
    slack: Slack,
    /// For a container of a pod, which has to grow well ahead of need.
    trend: Option<Trend>,
}

impl MemoryWatch {
    pub fn new(node: &Node, cgroup: &CgroupPath, slack: Slack) -> Option<Self> {
        let all = node.hierarchies();
        let (slot, hierarchy) =
            (0..).zip(all.accounted()).find(|(_, it)| it.has(Controller::Memory))?;
        let is_ours = hierarchy.version == Version::V2 && Owner::of(cgroup) == Owner::Direct;
        let cpus = host::cpus();
        Some(Self {
            key: Key::new(slot, hierarchy.dir(cgroup).id()?),
            meter: Meter::new(hierarchy, cgroup),
            control: Control::find(all, cgroup, &Resource::Memory)?,
            cushioning: if is_ours { Cushioning::Throttle { cpus } } else { Cushioning::HeadStart },
            is_direct: is_ours && node.setup.role != Role::DryRunDaemon,
            limit_file: None,
            limit: Bytes(0),
            limit_since: Nanos(0),
            short_since: None,
            slack,
            trend: (Owner::of(cgroup) == Owner::Kubernetes).then(Trend::default),
        })
    }

    pub fn follow(&mut self, subject: &Subject, tools: &mut Tools, limit: Bytes) {
        if std::mem::replace(&mut self.limit, limit) != limit {
            (self.limit_since, self.short_since) = (host::monotonic(), None);
            self.arm(subject, tools);
        }
    }

    /// At its ceiling there is nothing to buy time for, and a throttle would only delay the kill.
    fn arm(&mut self, subject: &Subject, tools: &mut Tools) {
        if subject.scaling.is_ceiling(self.limit) || self.is_overruled() {
            return self.disarm(subject, tools);
        }
        // A cgroup that has just gone has no usage, and needs no warning.
        if let Some(high) = self.cushioning.below(self.limit).high.filter(|_| self.is_direct)
            && let Err(error) = tools.guardian.throttle(&subject.cgroup, high)
            && self.meter.memory_usage().is_some()
        {
            tracing::warn!(cgroup = %subject.cgroup, "only slow growth can be rescued: {error}");
            self.cushioning = Cushioning::HeadStart;
        }
        self.limit_file = self.is_direct.then(|| self.control.open_memory_limit().ok()).flatten();
        self.watch(tools, Nanos(0));
    }

    /// Whether someone else has set the limit. A rescue from the agent's own figure could lower it.
    fn is_overruled(&mut self) -> bool {
        let given = self.control.rounded(Limit::At(self.limit.0)).amount().map(Bytes);
        self.is_direct && self.meter.memory_limit().is_some_and(|found| found.amount() != given)
    }

    /// Without room in the map, or without eBPF, each snapshot still brings a look.
    fn watch(&self, tools: &mut Tools, quiet_until: Nanos) {
        tools.alarms.as_mut().map(|alarms| {
            alarms.watch(self.key, self.cushioning.below(self.limit).threshold, quiet_until)
        });
    }

    pub fn disarm(&self, subject: &Subject, tools: &mut Tools) {
        tools.alarms.iter_mut().for_each(|alarms| alarms.forget(self.key));
        tools.guardian.lift(&subject.cgroup);
    }

    pub fn review(
        &mut self,
        node: &Arc<Node>,
        subject: &mut Subject,
        tools: &mut Tools,
        sample: &Sample,
        now: Nanos,
    ) {
        let Some(memory) = sample.readings.memory else { return };
        // A `run` that hands its container over to a new daemon lifts the throttle as it lets go.
        if self.is_direct && self.short_since.is_none() && !self.control.is_throttled() {
            self.arm(subject, tools);
        }
        if memory.usage >= self.cushioning.below(self.limit).threshold
            || self.short_since.is_some()
            || self.trend.is_some()
        {
            self.check(node, subject, tools, None);
        }
        let cache = match sample.readings.memory_split {
            Some(split) => split.file.saturating_sub(split.shmem),
            None => memory.usage.saturating_sub(memory.working_set.unwrap_or(memory.usage)),
        };
        let peak = memory.window_peak.unwrap_or(memory.usage).saturating_sub(cache);
        self.slack.observe(now, self.cushioning.limit_for(peak).0);
        subject.give_back(node, &Resource::Memory, &mut self.slack, self.limit.0, now);
    }

    /// Grows the limit if memory that cannot be reclaimed has passed the threshold.
    pub fn check(
        &mut self,
        node: &Arc<Node>,
        subject: &mut Subject,
        tools: &mut Tools,
        alarm: Option<Alarm>,
    ) {
        // Cache is read last, so that what is read in meanwhile is not taken for anything else.
        let Some((usage, cache)) = self.meter.memory_usage().zip(self.meter.reclaimable()) else {
            return;
        };
        let (footprint, now) = (Footprint { usage, cache }, host::monotonic());
        let pinned = footprint.unreclaimable();
        let expected = self.trend.as_mut().map_or(pinned, |trend| trend.forecast(now, pinned));
        let lasted = now.saturating_sub(self.limit_since);
        let Some(wanted) = self.cushioning.grown(self.limit, expected, lasted) else {
            if self.short_since.take().is_some() {
                self.arm(subject, tools);
            } else if cache.0 > usage.0 / 16
                && self.cushioning != Cushioning::HeadStart
                && !subject.scaling.is_ceiling(self.limit)
            {
                self.watch(tools, now + CACHE_QUIET);
            }
            return;
        };
        if self.is_overruled() {
            return self.disarm(subject, tools);
        }
        self.slack.wanted_more(now);
        let cause = || match expected > pinned {
            true => {
                format!("autoscaling, as its memory is growing from {pinned} towards {expected}")
            }
            false => format!("autoscaling, as {pinned} of its memory cannot be reclaimed"),
        };
        match subject.seek(node, &mut tools.hunger, &Resource::Memory, wanted.0, &cause) {
            Some(granted) if !self.is_direct => {
                subject.request(node, &Resource::Memory, granted, cause())
            }
            Some(granted) if self.raise(node, subject, granted, footprint, alarm, &cause) => {
                self.follow(subject, tools, Bytes(granted))
            }
            _ if *self.short_since.get_or_insert(now) + MAX_STALL <= now => {
                tools.guardian.lift(&subject.cgroup)
            }
            _ => {}
        }
    }

    fn write_limit(&mut self, limit: u64) -> io::Result<()> {
        let file = self.limit_file.take().map_or_else(|| self.control.open_memory_limit(), Ok)?;
        self.limit_file.insert(file).write_all(limit.to_string().as_bytes())
    }

    /// Writes the limit at once, and leaves the request, the store and the event for afterwards.
    fn raise(
        &mut self,
        node: &Arc<Node>,
        subject: &Subject,
        limit: u64,
        footprint: Footprint,
        alarm: Option<Alarm>,
        cause: &impl Fn() -> String,
    ) -> bool {
        let cgroup = subject.cgroup.clone();
        let mut state = node.state();
        let Some(managed) = state
            .containers
            .get(&cgroup)
            .filter(|it| !state.paused && !it.is_changing_in(&Resource::Memory))
        else {
            return false;
        };
        let (before, version) = (managed.stored.clone(), managed.last_version + 1);
        // The room was found under another turn of the lock.
        if state.most(&cgroup, &Resource::Memory, &[]).is_none_or(|most| limit > most) {
            return false;
        }
        if let Err(error) = self.write_limit(limit) {
            tracing::error!(%cgroup, "it cannot be rescued: {error}");
            return false;
        }
        let delay = alarm.map(|alarm| host::monotonic().saturating_sub(Nanos(alarm.at_ns)));

        let mut target = before.spec.clone();
        target.size = target.size.with(&rescaled(&target.size, &Resource::Memory, limit));
        let withdrawn = state.withdraw_autoscaling(&cgroup, &Resource::Memory);
        state.containers.entry(cgroup.clone()).and_modify(|managed| {
            (managed.stored.spec, managed.written_at) = (target.clone(), host::monotonic());
            managed.stored.origin = before.origin.max(Origin::Autoscale);
            managed.stored.previous = Some(before.spec.clone());
            (managed.stored.version, managed.last_version) = (version, version);
        });
        state.recharge(&cgroup);
        let dropped = state.rebase_waiting(&cgroup);
        drop(state);
        node.commit_soon(withdrawn.map(|it| it.event(&cause())).into_iter().chain(dropped));

        let request = Request { version, target, ..Request::default() };
        let mut event =
            Decision { footprint: Some(footprint), ..Decision::on(&cgroup, &before, &request) }
                .event(&cause());
        event.readings["alarm_to_limit_ns"] = json!(delay);
        let node = Arc::clone(node);
        tokio::task::spawn_blocking(move || {
            let stored = node.with_store(|store| {
                protect(&node, &cgroup);
                node.save(store, &cgroup).and_then(|()| store.record(event))
            });
            stored.unwrap_or_else(
                |error| tracing::error!(%cgroup, "its rescue is not stored: {error}"),
            );
        });
        true
    }
}

/// Brings the memory protection up to the request as it now is. This blocks.
fn protect(node: &Node, cgroup: &CgroupPath) {
    let promised =
        node.state().containers.get(cgroup).map(|managed| managed.stored.spec.promised());
    let requests = promised
        .iter()
        .flat_map(|all| all.iter())
        .filter(|(of, _)| *of == Resource::Memory)
        .collect();
    let size = Size { requests, ..Default::default() };
    // It fails only if the cgroup has gone, or is being resized by a request that sets this too.
    let _ = Plan::new(node.hierarchies(), cgroup, &size)
        .and_then(|plan| plan.apply(std::time::Instant::now()));
}
