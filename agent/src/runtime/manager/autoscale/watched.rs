//! One autoscaled container, from snapshot to snapshot.

use std::sync::Arc;

use cgwarden_common::maps::{Alarm, Key};
use cgwarden_common::model::{
    Bytes, CgroupPath, Limit, Millicores, Nanos, Resource, Sample, Snapshot,
};

use super::Tools;
use super::growth::Subject;
use super::memory::MemoryWatch;
use crate::kernel::host;
use crate::policy::autoscale::{CpuSample, Scaling, Slack};
use crate::runtime::manager::Node;
use crate::store::Container;

/// Throttling is judged over at least this long, which is several periods.
const MIN_CPU_INTERVAL: Nanos = Nanos(400_000_000);

pub struct Watched {
    subject: Subject,
    memory: Option<MemoryWatch>,
    cpu: Option<CpuWatch>,
}

struct CpuWatch {
    limit: Millicores,
    /// The counters as of the last judgement, under this same limit.
    last: Option<CpuSample>,
    slack: Slack,
}

impl Watched {
    pub fn new(cgroup: CgroupPath, container: &Container) -> Self {
        let scaling = container.spec.conduct.autoscale.clone().unwrap_or_default();
        Self {
            subject: Subject::new(cgroup, container.cgroup_id, scaling),
            memory: None,
            cpu: None,
        }
    }

    pub fn is_of(&self, container: &Container) -> bool {
        let is_bounded = |of: &Resource, is_watched: bool| {
            !is_watched || container.spec.size.limits.get(of).and_then(Limit::amount).is_some()
        };
        container.cgroup_id == self.subject.cgroup_id
            && container.spec.conduct.autoscale.as_ref() == Some(&self.subject.scaling)
            && is_bounded(&Resource::Memory, self.memory.is_some())
            && is_bounded(&Resource::Cpu, self.cpu.is_some())
    }

    pub fn key(&self) -> Option<Key> {
        self.memory.as_ref().map(|memory| memory.key)
    }

    /// Takes note of the container's limits, whoever has changed them.
    pub fn follow(&mut self, node: &Node, tools: &mut Tools, container: &Container) {
        let Scaling { max, window, .. } = &self.subject.scaling;
        let limit = |of: Resource| max.get(&of).and(container.spec.size.limits.get(&of)?.amount());
        let slack = || Slack::new(host::monotonic(), *window);
        if let Some(limit) = limit(Resource::Cpu).map(Millicores) {
            let cpu =
                self.cpu.get_or_insert_with(|| CpuWatch { limit, last: None, slack: slack() });
            if std::mem::replace(&mut cpu.limit, limit) != limit {
                cpu.last = None;
            }
        }
        if let Some(limit) = limit(Resource::Memory).map(Bytes) {
            self.memory = self
                .memory
                .take()
                .or_else(|| MemoryWatch::new(node, &self.subject.cgroup, slack()));
            self.memory.iter_mut().for_each(|memory| memory.follow(&self.subject, tools, limit));
        }
    }

    pub fn disarm(self, tools: &mut Tools) {
        self.memory.iter().for_each(|memory| memory.disarm(&self.subject, tools));
    }

    pub fn check_memory(&mut self, node: &Arc<Node>, tools: &mut Tools, alarm: Option<Alarm>) {
        if let Some(memory) = &mut self.memory {
            memory.check(node, &mut self.subject, tools, alarm);
        }
    }

    pub fn review(
        &mut self,
        node: &Arc<Node>,
        tools: &mut Tools,
        sample: &Sample,
        snapshot: &Snapshot,
    ) {
        let now = snapshot.monotonic;
        self.subject.look_up(snapshot);
        if let Some(memory) = &mut self.memory {
            memory.review(node, &mut self.subject, tools, sample, now);
        }
        self.review_cpu(node, tools, sample, now);
        self.subject.withdraw_if_sated(node, now);
    }

    fn review_cpu(
        &mut self,
        node: &Arc<Node>,
        tools: &mut Tools,
        sample: &Sample,
        now: Nanos,
    ) -> Option<()> {
        let (watch, usage, bandwidth) =
            (self.cpu.as_mut()?, sample.readings.cpu?.usage, sample.readings.bandwidth?);
        let counters = CpuSample {
            at: now,
            usage,
            periods: bandwidth.periods,
            throttled_periods: bandwidth.throttled_periods,
        };
        let earlier = *watch.last.get_or_insert(counters);
        (earlier.at + MIN_CPU_INTERVAL <= now).then_some(())?;
        watch.last = Some(counters);

        let (interval, limit) = (counters.since(earlier), watch.limit);
        watch.slack.observe(now, interval.needed(limit).0);
        if let Some(wanted) = interval.grown(limit) {
            watch.slack.wanted_more(now);
            let cause = || format!("autoscaling, as it was {interval}");
            let granted =
                self.subject.seek(node, &mut tools.hunger, &Resource::Cpu, wanted.0, &cause)?;
            self.subject.request(node, &Resource::Cpu, granted, cause());
        } else {
            self.subject.give_back(node, &Resource::Cpu, &mut watch.slack, limit.0, now);
        }
        Some(())
    }

    pub fn why_killed(&self, limit: Bytes) -> Option<String> {
        let why = self.subject.scaling.why_killed(limit)?;
        Some(
            self.subject
                .denial()
                .filter(|_| !self.subject.scaling.is_ceiling(limit))
                .unwrap_or(why)
                .to_owned(),
        )
    }
}
