//! Raising the quota of a container that is throttled.

use cgwarden_common::model::{CgroupPath, Millicores, Nanos, Resource, Sample, Snapshot};

use crate::control::Controller;
use crate::control::request::Request;
use crate::policy::autoscale::{CPU_MARGIN, CpuSample, Slack};
use crate::policy::vector::Vector;

/// Throttling is judged over at least this long, which is several periods.
const MIN_INTERVAL: Nanos = Nanos(400_000_000);

pub struct ScaledCpu {
    limit: Millicores,
    /// The counters as of the last judgement, under this same limit.
    last: Option<CpuSample>,
    pub slack: Slack,
    boost: Boost,
}

/// A pod's container that is throttled as it starts gets its ceiling at once, until it is ready.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Boost {
    Unused,
    Asked,
    Over,
}

impl Controller {
    pub(super) fn sync_cpu(&mut self, cgroup: &CgroupPath) {
        let Some(scaled) = self.autoscaler.scaled.get_mut(cgroup) else { return };
        let limit = self.containers.get(cgroup).and_then(|it| scaled.limit(it, &Resource::Cpu));
        match (limit.map(Millicores), &mut scaled.cpu) {
            (None, cpu) => *cpu = None,
            (Some(limit), Some(cpu)) if cpu.limit != limit => {
                cpu.boost = if limit < cpu.limit { Boost::Over } else { cpu.boost };
                (cpu.limit, cpu.last) = (limit, None);
            }
            (Some(_), Some(_)) => {}
            (Some(limit), cpu) => {
                let slack = Slack::new(self.now, scaled.scaling.window);
                *cpu = Some(ScaledCpu { limit, last: None, slack, boost: Boost::Unused });
            }
        }
    }

    pub(super) fn review_cpu(&mut self, sample: &Sample, snapshot: &Snapshot) -> Option<()> {
        let cgroup = &sample.cgroup;
        let bandwidth = sample.readings.bandwidth?;
        let at = snapshot.monotonic;
        let is_starting = self.pods.is_starting(cgroup, self.now);
        let is_slow = self.capabilities(cgroup).is_slow;
        let cpu = self.autoscaler.scaled.get_mut(cgroup)?.cpu.as_mut()?;
        // crun repeats the quota in this child, where it runs out first.
        let inner = snapshot.get(&cgroup.child("container")).and_then(|it| it.readings.bandwidth);
        let inner = inner.filter(|it| it.limit == bandwidth.limit);
        let counters = CpuSample {
            at,
            usage: sample.readings.cpu?.usage,
            periods: bandwidth.periods,
            throttled_periods: bandwidth.throttled_periods
                + inner.map_or(0, |it| it.throttled_periods),
        };
        if is_starting && cpu.boost == Boost::Unused && counters.throttled_periods > 0 {
            cpu.last = Some(counters);
            return self.boost(cgroup);
        }
        let earlier = *cpu.last.get_or_insert(counters);
        if at < earlier.at + MIN_INTERVAL {
            return None;
        }
        cpu.last = Some(counters);

        let interval = counters.since(earlier);
        let (needed, is_boosted) = (interval.needed(cpu.limit), cpu.boost == Boost::Asked);
        cpu.slack.grows_instantly = !is_slow;
        cpu.slack.observe(self.now, interval.peak(cpu.limit).0);
        let Some(wanted) = interval.grown(cpu.limit) else {
            if is_boosted && self.pods.pod_of(cgroup).is_some_and(|it| it.is_ready) {
                return self.end_boost(cgroup, needed);
            }
            let needed = cpu.slack.cover(CPU_MARGIN)?.next_multiple_of(10);
            return self.give_back(cgroup, &Resource::Cpu, (needed, needed));
        };
        cpu.slack.wanted_more(self.now);
        if is_starting && is_boosted {
            return self.boost(cgroup);
        } else if !self.containers.get(cgroup)?.is_idle() {
            return None;
        }
        // From a deep cut, doubling would take many seconds.
        let is_far_short = wanted.0 >= cpu.limit.0.saturating_mul(2);
        let wanted =
            if is_far_short { wanted.max(Millicores(cpu.slack.undo_cuts())) } else { wanted };
        let cause = format!("autoscaling, as it was {interval}");
        let request = self.grow(cgroup, &Resource::Cpu, wanted.0, None, cause)?;
        self.touch(cgroup)?.push_request(request);
        Some(())
    }

    fn boost(&mut self, cgroup: &CgroupPath) -> Option<()> {
        self.containers.get(cgroup).filter(|it| it.is_idle())?;
        let of = Resource::Cpu;
        let is_jump = self.may_jump(cgroup, &of);
        let scaled = self.autoscaler.scaled.get_mut(cgroup)?;
        let cpu = scaled.cpu.as_mut()?;
        cpu.boost = Boost::Asked;
        let wanted = if is_jump { scaled.scaling.max.get(&of)? } else { 2 * cpu.limit.0 };
        let cause = "autoscaling, as it is throttled while it starts";
        let mut request = self.grow(cgroup, &of, wanted, None, cause.to_owned())?;
        request.manner.is_jump = is_jump;
        self.touch(cgroup)?.push_request(request);
        Some(())
    }

    /// One that is ready and still uses most of its boost keeps that for as long.
    fn end_boost(&mut self, cgroup: &CgroupPath, Millicores(needed): Millicores) -> Option<()> {
        let of = Resource::Cpu;
        let container = self.containers.get(cgroup).filter(|it| it.is_idle())?;
        let (limit, own) = (container.limit(&of)?, container.state().own_limit(&of)?);
        let lower = needed.max(own);
        if limit <= own {
            self.autoscaler.scaled.get_mut(cgroup)?.cpu.as_mut()?.boost = Boost::Over;
        } else if lower == own || lower <= limit / 2 {
            let request = self.limit_request(
                cgroup,
                &of,
                lower,
                "ending its boost, as it has started".to_owned(),
            )?;
            self.touch(cgroup)?.push_request(request);
        }
        Some(())
    }

    /// The request for a higher quota alone, out of the CPU that others have been promised and leave
    /// idle. Their weights get it back for them the moment that they want it.
    pub(super) fn borrow_idle_cpu(
        &self,
        cgroup: &CgroupPath,
        wanted: u64,
        cause: &str,
    ) -> Option<Request> {
        let (of, snapshot) = (Resource::Cpu, self.snapshot.as_ref()?);
        let idle = self.containers.keys().filter(|it| *it != cgroup).filter_map(|other| {
            let used = snapshot.get(other)?.readings.cpu?.rate?;
            Some(self.ledger.held(other).amount(&of).saturating_sub(used.0))
        });
        let container = self.containers.get(cgroup)?;
        let (size, limit) = (container.spec().size.resolved(), container.limit(&of)?);
        let requested = size.requests.get(&of)?;
        let queue_max = self.ledger.most_for(cgroup, &of);
        let granted = wanted.min(requested + idle.sum::<u64>()).min(queue_max);
        // Each step is an event, so a tiny one is not worth making.
        if granted < wanted.min(limit + limit / 8) || granted <= limit {
            return None;
        }
        let cause = format!("{cause}, into what others leave idle");
        let mut request = self.limit_request(cgroup, &of, granted, cause)?;
        request.change.overrides.requests = [(of, requested)].into_iter().collect();
        Some(request)
    }
}
