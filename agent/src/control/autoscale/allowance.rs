//! What the refusals of the API server and the kubelet have taught about one container of a pod, so
//! that it asks for what it can have, and not for the same again.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Limit, Nanos, Resource, Resources};

use crate::control::{Controller, Target};
use crate::policy::Spec;
use crate::policy::pod::PodRefusal;

/// How long a refusal by admission is believed. What is left of a quota changes as pods come and go.
const DENIAL_LASTS: Nanos = Nanos(30_000_000_000);
/// Another pod's opening may have taken the rest for a moment, so the first is soon tried again.
const FIRST_DENIAL_LASTS: Nanos = Nanos(3_000_000_000);
/// The same for a resize that the node cannot fit or an HPA or VPA rules out, which hardly changes.
const VERDICT_LASTS: Nanos = Nanos(3_600_000_000_000);

#[derive(Default)]
pub struct Allowance {
    /// The highest limits, each until when.
    most: BTreeMap<Resource, (u64, Nanos)>,
    /// The limits beyond which one may grow only along with its request.
    tied_from: BTreeMap<Resource, u64>,
    /// Until when each request is not the agent's to move.
    fixed_requests: BTreeMap<Resource, Nanos>,
    /// Until when each limit is to grow in steps, as a quota cannot spare its ceiling.
    in_steps: BTreeMap<Resource, Nanos>,
    /// The last size that was asked for and not confirmed. It may yet land.
    pub unconfirmed: Option<Spec>,
}

impl Allowance {
    /// For a container that has `spec`.
    pub fn caps(&self, spec: &Spec, now: Nanos) -> Resources {
        let lasting = self
            .most
            .iter()
            .filter(|(_, (_, until))| now < *until)
            .map(|(of, (most, _))| (of, most));
        let untied = self.tied_from.iter().filter(|(of, _)| !self.is_tied(spec, of));
        untied.chain(lasting).map(|(of, most)| (of.clone(), *most)).collect()
    }

    fn is_tied(&self, spec: &Spec, of: &Resource) -> bool {
        self.tied_from
            .get(of)
            .is_some_and(|from| spec.size.limits.get(of) >= Some(Limit::At(*from)))
    }

    pub fn fixes_request(&self, of: &Resource, now: Nanos) -> bool {
        self.fixed_requests.get(of).is_some_and(|until| now < *until)
    }
}

impl Controller {
    /// Whether a limit may go to its ceiling at once. That must leave a quota for other pods.
    pub(super) fn may_jump(&self, cgroup: &CgroupPath, of: &Resource) -> bool {
        self.autoscaler.scaled.get(cgroup).is_some_and(|it| {
            it.caps.get(of).is_none()
                && it.allowance.in_steps.get(of).is_none_or(|until| *until <= self.now)
        })
    }

    /// Whether a limit moves and leaves its request as it is. No scheduler has a say in that.
    pub(super) fn moves_limit_alone(&self, cgroup: &CgroupPath, of: &Resource) -> bool {
        let capabilities = self.capabilities(cgroup);
        let known = self.autoscaler.scaled.get(cgroup).zip(self.containers.get(cgroup));
        let is_tied =
            known.is_some_and(|(it, container)| it.allowance.is_tied(container.spec(), of));
        capabilities.keeps_size && !capabilities.ties_request && !is_tied
    }

    pub(super) fn follow_allowance(&mut self, cgroup: &CgroupPath) -> Option<()> {
        let container =
            self.containers.get(cgroup).filter(|_| self.capabilities(cgroup).keeps_size)?;
        let scaled = self.autoscaler.scaled.get_mut(cgroup)?;
        scaled.caps = scaled.allowance.caps(container.spec(), self.now);
        Some(())
    }

    pub(in crate::control) fn unconfirmed(&self, cgroup: &CgroupPath) -> Option<&Spec> {
        self.autoscaler.scaled.get(cgroup)?.allowance.unconfirmed.as_ref()
    }

    /// Says whether there is something else to ask for at once.
    pub(super) fn learn_allowance(
        &mut self,
        cgroup: &CgroupPath,
        target: &Target,
        refusal: &PodRefusal,
    ) -> Option<bool> {
        let scaled = self.autoscaler.scaled.get_mut(cgroup)?;
        let spec = self.containers.get(cgroup)?.spec();
        let (allowance, now) = (&mut scaled.allowance, self.now);
        let (mut has_more, moves_requests) = (false, self.pods.first_requests(cgroup).is_some());
        match refusal {
            PodRefusal::Disallowed { resource, most, needs_request: true, .. }
                if moves_requests && !scaled.scaling.open && spec.opening.is_none() =>
            {
                has_more = allowance.tied_from.insert(resource.clone(), *most) != Some(*most);
            }
            PodRefusal::Disallowed { resource, most, .. } => {
                let last = allowance.caps(spec, now).get(resource);
                has_more = last.is_none_or(|it| *most < it)
                    && spec.size.limits.get(resource) < Some(Limit::At(*most));
                let is_first = !has_more && !allowance.most.contains_key(resource);
                let lasts = if is_first { FIRST_DENIAL_LASTS } else { DENIAL_LASTS };
                allowance.most.insert(resource.clone(), (*most, now + lasts));
            }
            PodRefusal::Quota(of) => {
                allowance.in_steps.insert(of.clone(), now + DENIAL_LASTS);
                has_more = true;
            }
            PodRefusal::Infeasible(_) | PodRefusal::Hpa(_) | PodRefusal::Vpa => {
                for of in &target.types {
                    let (limit, until) = (spec.size.limits.get(of), now + VERDICT_LASTS);
                    allowance.fixed_requests.insert(of.clone(), until);
                    if let Some(Limit::At(most)) = limit
                        && target.spec.size.limits.get(of) > limit
                    {
                        allowance.most.insert(of.clone(), (most, until));
                    }
                }
            }
            PodRefusal::StillAsked(_) | PodRefusal::Unanswered(_) => {
                allowance.unconfirmed = Some(target.spec.clone());
            }
            _ => {}
        }
        scaled.caps = allowance.caps(spec, now);
        if has_more {
            self.read_memory(cgroup);
        }
        Some(has_more)
    }
}
