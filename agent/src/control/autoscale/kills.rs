//! Saying why a container that was to be rescued has been killed, and learning from that.

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, OomKill, Resource};
use serde_json::json;

use crate::control::Controller;
use crate::event::EventKind;

/// The kernel may kill all of a container's processes at once, which is one failure.
const SAME_KILL: Nanos = Nanos(500_000_000);

impl Controller {
    pub(in crate::control) fn explain_kill(&mut self, kill: &OomKill) -> Option<()> {
        let (cgroup, limit) = kill
            .cgroup
            .ancestors()
            .find_map(|it| Some((it.clone(), self.limit_hit(&it, kill)?)))?;
        let (scaling, workload, cause) = match self.autoscaler.scaled.get(&cgroup) {
            Some(it) => {
                (&it.scaling, self.workload_of(&cgroup), self.denial(&cgroup).map(|it| it.reason()))
            }
            None => {
                let (guess, _) = self.pods.starts.guess(&cgroup)?;
                let cause = "the kubelet had not yet reported its start";
                (&guess.scaling, Some(guess.workload.clone()?), Some(cause))
            }
        };
        let is_below_ceiling = !scaling.is_ceiling(limit);
        let why = cause.filter(|_| is_below_ceiling).unwrap_or(scaling.why_killed(limit)?);
        let last = self.autoscaler.last_kill.replace((cgroup.clone(), self.now));
        if last.is_some_and(|(last, at)| last == cgroup && self.now < at + SAME_KILL) {
            return None;
        }
        let reason = format!("pid {} was not rescued at a limit of {limit}: {why}", kill.pid);
        self.report(EventKind::Unrescued, &cgroup, reason, json!(kill));
        self.note_kill(&cgroup, workload.filter(|_| is_below_ceiling)?, limit);
        Some(())
    }

    /// The limit of `cgroup`, if it is to be rescued and that is what the kill was for. A runtime may
    /// repeat a container's limit in a child, and a pod's own cgroup holds the sum of its containers'.
    fn limit_hit(&self, cgroup: &CgroupPath, kill: &OomKill) -> Option<Bytes> {
        let (limiting, limit) = kill.limiting_cgroup.as_ref().zip(kill.limit)?;
        let own = match self.autoscaler.scaled.contains_key(cgroup) {
            true => Bytes(self.state_of(cgroup)?.spec.kernel_limit(&Resource::Memory)?.amount()?),
            false => self.pods.starts.guess(cgroup)?.1,
        };
        let is_pod =
            self.capabilities(cgroup).keeps_size && cgroup.parent().as_ref() == Some(limiting);
        let is_repeated =
            limiting.is_within(cgroup) && own.0.abs_diff(limit.0) < self.host.page_size;
        (limiting == cgroup || is_repeated || is_pod).then_some(if is_pod {
            own.min(limit)
        } else {
            limit
        })
    }
}
