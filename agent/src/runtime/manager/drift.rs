//! Notices the limits that someone else has changed.

use cgwarden_common::model::{Amount, Limit, Limits, Resource, Sample};
use serde_json::json;

use super::Node;
use super::state::Managed;
use crate::kernel::cgroupfs::Control;
use crate::store::{Event, EventKind};

impl Node {
    /// The news that a container's limits are not those that it was given. They are left so.
    pub(super) fn drift(&self, sample: &Sample, managed: &mut Managed) -> Option<Event> {
        let cpu = sample
            .readings
            .bandwidth
            .map(|it| (Resource::Cpu, it.limit.amount().map(|amount| amount.0)));
        let memory = sample
            .readings
            .memory
            .and_then(|it| Some((Resource::Memory, it.limit?.amount().map(|amount| amount.0))));
        let foreign = |(resource, seen): (Resource, Option<u64>)| {
            let (given, seen) = (
                managed.stored.spec.kernel_limit(&resource)?,
                seen.map_or(Limit::Unlimited, Limit::At),
            );
            if seen == given || managed.drift.get(&resource) == Some(seen) {
                return (seen != given).then_some((resource, seen));
            }
            let control = Control::prospective(self.hierarchies(), &sample.cgroup, &resource)?;
            let is_foreign = |&found: &_| found != control.rounded(given);
            // A reading may be old, so the file has the last word.
            Some(seen).filter(is_foreign)?;
            control.limit().ok().filter(is_foreign).map(|found| (resource, found))
        };
        let found: Limits = cpu.into_iter().chain(memory).filter_map(foreign).collect();
        let is_news =
            std::mem::replace(&mut managed.drift, found.clone()) != found && !found.is_empty();
        let given = &managed.stored.spec.size.limits;
        let describe = |(of, limit): (Resource, Limit<u64>)| {
            Some(format!("{of} from {} to {}", given.get(&of)?.spell(&of), limit.spell(&of)))
        };
        is_news.then(|| Event {
            kind: EventKind::Drift,
            cgroup: Some(sample.cgroup.clone()),
            reason: format!(
                "something else changed its limit of {}. That is left as it is, and its charge too",
                found.iter().filter_map(describe).collect::<Vec<_>>().join(" and ")
            ),
            readings: json!({ "given": given, "found": found }),
        })
    }
}
