//! Raising the quota of a container that is throttled.

use cgwarden_common::model::{CgroupPath, Millicores, Nanos, Resource, Sample};

use crate::control::Controller;
use crate::policy::autoscale::{CpuSample, Slack};

/// Throttling is judged over at least this long, which is several periods.
const MIN_INTERVAL: Nanos = Nanos(400_000_000);

pub struct ScaledCpu {
    limit: Millicores,
    /// The counters as of the last judgement, under this same limit.
    last: Option<CpuSample>,
    slack: Slack,
}

impl Controller {
    pub(super) fn sync_cpu(&mut self, cgroup: &CgroupPath) {
        let Some(scaled) = self.autoscaler.scaled.get_mut(cgroup) else { return };
        let limit = self.containers.get(cgroup).and_then(|it| scaled.limit(it, &Resource::Cpu));
        match (limit.map(Millicores), &mut scaled.cpu) {
            (None, cpu) => *cpu = None,
            (Some(limit), Some(cpu)) if cpu.limit != limit => (cpu.limit, cpu.last) = (limit, None),
            (Some(_), Some(_)) => {}
            (Some(limit), cpu) => {
                let slack = Slack::new(self.now, scaled.scaling.window);
                *cpu = Some(ScaledCpu { limit, last: None, slack });
            }
        }
    }

    pub(super) fn review_cpu(&mut self, sample: &Sample, at: Nanos) -> Option<()> {
        let (cgroup, bandwidth) = (&sample.cgroup, sample.readings.bandwidth?);
        let cpu = self.autoscaler.scaled.get_mut(cgroup)?.cpu.as_mut()?;
        let counters = CpuSample {
            at,
            usage: sample.readings.cpu?.usage,
            periods: bandwidth.periods,
            throttled_periods: bandwidth.throttled_periods,
        };
        let earlier = *cpu.last.get_or_insert(counters);
        if at < earlier.at + MIN_INTERVAL {
            return None;
        }
        cpu.last = Some(counters);

        let interval = counters.since(earlier);
        cpu.slack.observe(self.now, interval.needed(cpu.limit).0);
        let Some(wanted) = interval.grown(cpu.limit) else {
            return self.give_back(cgroup, &Resource::Cpu, |it| Some(&mut it.cpu.as_mut()?.slack));
        };
        cpu.slack.wanted_more(self.now);
        if !self.containers.get(cgroup)?.is_idle() {
            return None;
        }
        let cause = format!("autoscaling, as it was {interval}");
        let request = self.grow(cgroup, &Resource::Cpu, wanted.0, None, cause)?;
        self.touch(cgroup)?.push_request(request);
        Some(())
    }
}
