//! What a container is after an operation, and what the store is to say of it before and meanwhile.

use cgwarden_common::model::{Resource, Resources, Size};

use super::{Container, Operation, Phase};
use crate::control::{ContainerState, JournalEntry, Origin, Pending, Plan, Row, Target};
use crate::policy::autoscale::rescaled;

impl Container {
    /// What it would be after `operation`.
    pub fn after(&self, operation: &Operation) -> ContainerState {
        let Target { origin, types, named, spec, version, .. } = &operation.target;
        if operation.target.releases {
            let ContainerState { cgroup_id, launcher, .. } = self.state;
            let (version, is_released) = (*version, true);
            return ContainerState { cgroup_id, launcher, version, is_released, ..<_>::default() };
        }
        // An undo goes back to what the kernel had, whoever had put that there.
        let mut previous = self.state.spec.clone();
        let found = operation.plan.iter().flat_map(|plan| plan.before.iter());
        let foreign = found.filter(|(of, limit)| {
            self.drift.get(of).is_some()
                || previous.size.limits.get(of).is_none() && limit.amount().is_some()
        });
        let limits = previous.size.limits.iter().chain(foreign).collect();
        previous.size = Size { limits, ..previous.size };
        let is_left_alone = |(of, _): &(Resource, u64)| {
            named.limits.get(of).is_none()
                && spec.size.limits.get(of) == self.spec().size.limits.get(of)
        };
        let own: Resources = match origin {
            Origin::Autoscale => self.state.own_with(types.iter().cloned()),
            _ => {
                let kept = self.state.own.iter().filter(is_left_alone);
                kept.chain(operation.target.own.iter()).collect()
            }
        };
        let own_request = |(of, limit): (Resource, u64)| {
            let is_scaled = *origin == Origin::Autoscale;
            let size = if is_scaled { &self.spec().size } else { &spec.size };
            let known = self.state.own_requests.get(&of);
            let request = known
                .filter(|_| is_scaled || !named.types().contains(&of))
                .or_else(|| rescaled(&size.resolved(), &of, limit).requests.get(&of))?;
            Some((of, request))
        };
        let own_requests = own.iter().filter_map(own_request).collect();
        let plan = operation.plan.as_ref().filter(|it| it.is_journalled());
        let found = match plan {
            _ if self.state.cgroup_id.is_none() => spec.size.resolved(),
            Some(it) => Size { requests: it.requests_before.clone(), limits: it.before.clone() },
            None => Size::default(),
        };
        ContainerState {
            own,
            own_requests,
            first: found
                .only(&(&found.types() - &self.state.first.types()))
                .with(&self.state.first),
            terms: plan.map(|it| it.terms).or(self.state.terms),
            is_released: false,
            origin: self.state.origin.max(operation.target.origin),
            spec: operation.target.spec.clone(),
            version: operation.target.version,
            previous: self.state.cgroup_id.map(|_| previous),
            ..self.state
        }
    }

    /// What a crash during `operation` must find.
    pub fn journal_entry(&self, operation: &Operation) -> Option<JournalEntry> {
        let (after, plan) = (self.after(operation), operation.plan.as_ref()?);
        let stays = operation.request.is_some() && !operation.target.origin.is_manual();
        let mut pending = self.stored_pending().filter(|_| stays).cloned();
        if let Some(Pending { target, .. }) = &mut pending {
            target.rebase(&self.state.spec, &after.spec);
            target.version = target.version.max(after.version + 1);
        }
        Some(JournalEntry { after, pending, writes: plan.writes.clone() })
    }

    fn stored_pending(&self) -> Option<&Pending> {
        let pending = match &self.proposal {
            Some(proposal) => proposal.next.as_ref().map(|(pending, _)| pending),
            None => self.waiting.as_ref().map(|waiting| &waiting.pending),
        };
        pending.filter(|pending| pending.target.origin.is_manual())
    }

    /// What the store is to say of it now.
    pub fn row(&self) -> Row {
        let writing = self.operation().filter(|_| !matches!(self.phase, Phase::Planning(_)));
        if let Some(making) = writing.filter(|_| self.state.cgroup_id.is_none()) {
            // So that a cgroup which a crash leaves behind is known to be ours.
            return Row { container: Some((self.after(making), None)), journal: None };
        }
        let journalled = writing.filter(|it| it.plan.as_ref().is_some_and(|it| it.is_journalled()));
        let journal = self.unsettled().cloned().or_else(|| self.journal_entry(journalled?));
        let pending = self.stored_pending().cloned();
        let is_kept = self.state.version > 0 || pending.is_some();
        Row { container: is_kept.then(|| (self.state.clone(), pending)), journal }
    }
}

impl Plan {
    /// An instant raise has no writes to undo.
    pub(in crate::control) fn is_journalled(&self) -> bool {
        !self.writes.0.is_null()
    }
}
