//! Following what happens to a container behind the agent's back: its limits change, or it goes.

use cgwarden_common::model::{Amount, CgroupPath, Limit, Limits, Readings, Resource, Snapshot};
use serde_json::json;

use super::container::{Container, Phase};
use super::{CgroupKey, Controller, Effect};
use crate::event::EventKind;
use crate::policy::Refusal;

impl Controller {
    /// A snapshot may be old, or may not list a cgroup, so the files have the last word.
    pub(super) fn look_for_drift(&mut self, snapshot: &Snapshot) {
        let began = snapshot.monotonic.saturating_sub(snapshot.health.drain_time);
        for (cgroup, container) in &self.containers {
            let Some(key) = container.key(cgroup).filter(|_| container.written_at() < began) else {
                continue;
            };
            let is_suspect = match snapshot.get(cgroup).filter(|it| it.cgroup_id == key.id) {
                Some(sample) => {
                    self.new_drift(cgroup, container, limits_in(&sample.readings)).is_some()
                }
                None => true,
            };
            if is_suspect {
                self.effects.push(Effect::Inspect(key));
            }
        }
    }

    pub(super) fn inspected(&mut self, key: &CgroupKey, limits: &Limits) {
        if self.is_managed(key) {
            self.note_limits(&key.path, limits);
        }
    }

    pub(super) fn is_managed(&self, key: &CgroupKey) -> bool {
        self.containers.get(&key.path).is_some_and(|it| it.state().cgroup_id == Some(key.id))
    }

    /// Takes note of limits that are fresh from a container's files. Says whether they were news.
    pub(super) fn note_limits(&mut self, cgroup: &CgroupPath, found: &Limits) -> bool {
        let Some(container) = self.containers.get(cgroup) else { return false };
        let Some(drift) = self.new_drift(cgroup, container, found.iter()) else { return false };
        let given = &container.spec().size.limits;
        let is_new =
            |(of, limit): &(Resource, Limit<u64>)| container.drift().get(of) != Some(*limit);
        let changes = Vec::from_iter(drift.iter().filter(is_new).filter_map(|(of, limit)| {
            Some(format!(
                "{of} from {} to {}",
                container.spec().kernel_limit(&of)?.spell(&of),
                limit.spell(&of)
            ))
        }));
        if !changes.is_empty() && self.is_daemon() {
            let changes = changes.join(" and ");
            let reason = format!(
                "something else changed its limit of {changes}. cgwarden keeps the new limit"
            );
            self.report(
                EventKind::Drift,
                cgroup,
                reason,
                json!({ "given": given, "found": drift }),
            );
        }
        if let Some(container) = self.touch(cgroup) {
            container.set_drift(drift);
        }
        // A request that is under way was drafted from a limit that is no longer there.
        self.put_off(cgroup);
        true
    }

    /// All its foreign limits, if `found` changes what is known of them.
    fn new_drift(
        &self,
        cgroup: &CgroupPath,
        container: &Container,
        found: impl Iterator<Item = (Resource, Limit<u64>)>,
    ) -> Option<Limits> {
        // What a change has left half applied is the agent's own.
        if container.is_writing() || container.is_unsettled() {
            return None;
        }
        let mut drift = None;
        for (of, limit) in found {
            let Some(given) = container.spec().kernel_limit(&of) else { continue };
            let foreign =
                Some(limit).filter(|it| *it != given && *it != self.rounded(cgroup, &of, given));
            if foreign != container.drift().get(&of) {
                let known: &Limits = drift.as_ref().unwrap_or(container.drift());
                let others = known.iter().filter(|(other, _)| *other != of);
                drift = Some(others.chain(foreign.map(|limit| (of.clone(), limit))).collect());
            }
        }
        drift.filter(|_| !self.capabilities(cgroup).keeps_size)
    }

    /// The limit that the files show once a cgroup has been given `limit`.
    pub(super) fn rounded(
        &self,
        cgroup: &CgroupPath,
        resource: &Resource,
        limit: Limit<u64>,
    ) -> Limit<u64> {
        match (resource, limit) {
            (Resource::Memory | Resource::Swap, Limit::At(bytes)) => {
                Limit::At(bytes - bytes % self.host.page_size)
            }
            (Resource::Cpu, Limit::At(millicores)) => {
                Limit::At(self.capabilities(cgroup).rounded_cpu(millicores))
            }
            _ => limit,
        }
    }

    /// Its room is free as soon as no write to it is under way.
    pub(super) fn gone(&mut self, key: &CgroupKey) {
        if !self.is_managed(key) {
            return;
        }
        self.put_off(&key.path);
        if let Some(container) = self.touch(&key.path) {
            container.mark_gone();
        }
    }

    /// Ends the management of an idle container that lives on.
    pub(super) fn release(&mut self, cgroup: &CgroupPath, cause: &str) {
        self.withdraw(cgroup, Refusal::Cancelled);
        if self.containers.get(cgroup).is_some_and(|it| matches!(it.phase(), Phase::Idle)) {
            self.containers.remove(cgroup);
            let reason = format!("{cause}, so it keeps its limits and is no longer managed");
            self.report(EventKind::Released, cgroup, reason, json!({}));
        }
    }
}

pub(super) fn limits_in(
    readings: &Readings,
) -> impl Iterator<Item = (Resource, Limit<u64>)> + use<> {
    let cpu = readings.bandwidth.map(|it| (Resource::Cpu, it.limit.amount().map(|it| it.0)));
    let memory = readings.memory.and_then(|it| it.limit);
    let memory = memory.map(|limit| (Resource::Memory, limit.amount().map(|it| it.0)));
    cpu.into_iter()
        .chain(memory)
        .map(|(of, amount)| (of, amount.map_or(Limit::Unlimited, Limit::At)))
}
