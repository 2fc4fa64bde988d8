//! One cgroup's way to its rule's size: what to ask for next, after each answer.

use std::collections::BTreeSet;

use cgwarden_common::model::{Limits, Nanos, Resource, Resources};

use super::{AFTER_REFUSAL, UNSELECTED};
use crate::control::replies::Answer;
use crate::control::request::{Request, WhenFull};
use crate::control::{ContainerState, Origin};
use crate::policy::autoscale::rescaled;
use crate::policy::queue::Class;
use crate::policy::{AutoPolicy, Change, Refusal, Retry, Rule};

/// How far a cgroup has got with its rule.
#[derive(Default)]
pub struct Ruled {
    pub id: u64,
    /// Absent for one that was sized by hand, and still has the policy of a rule that has gone.
    pub rule: Option<Rule>,
    pub stage: Stage,
    /// The types that this attempt has tried by themselves, and those that were refused for good.
    pub tried: BTreeSet<Resource>,
    pub refused: BTreeSet<Resource>,
    /// Whether this attempt has asked for the policy by itself, and not got it.
    pub lacks_policy: bool,
    pub retry: Retry,
    /// The memory limit to start from, once the rule's own has proved too low for what is running.
    pub adopt_at: Option<u64>,
    /// The limits to start from, as its workload has needed them.
    pub head_start: Resources,
    /// What its workload has needed cannot be known before its engine has named it.
    pub awaits_name_until: Option<Nanos>,
    /// The limits that its rule has taken from the cgroup.
    pub found: Limits,
    /// The types whose controller it lacked at the last look, and all that have been reported so.
    pub missing: BTreeSet<Resource>,
    pub reported_missing: BTreeSet<Resource>,
    pub missing_retry: Retry,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stage {
    /// The next request is for the whole size.
    #[default]
    Whole,
    /// The last request was for this type, or else for the policy or the whole size.
    ByType(Option<Resource>),
    /// The last request was for all that is left, and may be waiting.
    Remainder,
}

impl Ruled {
    pub fn new(id: u64, rule: Option<Rule>) -> Self {
        Self { id, rule, ..Self::default() }
    }

    /// Says whether it is worth an event: the first refusal that no other request gets round.
    pub fn note_refusal(&mut self, answer: &Answer, now: Nanos) -> bool {
        let is_first = !self.retry.has_failed();
        match &self.stage {
            Stage::Whole => {
                // A head start is only lent, so it is the first thing to do without.
                if std::mem::take(&mut self.head_start).is_empty() {
                    self.stage = Stage::ByType(None);
                }
                false
            }
            Stage::ByType(_) if matches!(answer, Answer::Refused(Refusal::NoRoom { .. })) => false,
            Stage::ByType(resource) => {
                self.refused.extend(resource.clone());
                is_first
            }
            Stage::Remainder => {
                self.refused.clear();
                self.retry.fail(now, AFTER_REFUSAL);
                self.end_attempt(now);
                is_first
            }
        }
    }

    pub fn has_left_out(&self) -> bool {
        !self.refused.is_empty() || !self.missing.is_empty() || self.lacks_policy
    }

    pub fn end_attempt(&mut self, now: Nanos) {
        if !std::mem::take(&mut self.refused).is_empty() {
            // By the next attempt it may need less.
            (self.adopt_at, self.head_start) = Default::default();
            self.retry.fail(now, AFTER_REFUSAL);
        }
        self.tried.clear();
        (self.stage, self.lacks_policy) = (Stage::Whole, false);
    }

    /// The next request, unless the container has all of its rule that it can get now.
    pub fn next_request(
        &mut self,
        container: Option<&ContainerState>,
        now: Nanos,
    ) -> Option<Request> {
        let (mut change, cause) = match &self.rule {
            Some(rule) => (rule_diff(rule, container), format!("rule {}", rule.selector)),
            None => (policy_reset(container?), UNSELECTED.to_owned()),
        };
        let mut size = change.base.take().unwrap_or_default();
        let is_ahead = |of: &Resource| self.head_start.get(of).is_some();
        let own = size.limits.iter().filter(|(of, _)| is_ahead(of));
        let own = Resources::from_iter(own.filter_map(|(of, limit)| Some((of, limit.amount()?))));
        for (of, limit) in self.head_start.iter().filter(|(of, _)| own.get(of).is_some()) {
            size = size.with(&rescaled(&size, &of, limit));
        }
        if let Some(limit) = self.adopt_at.filter(|_| size.limits.get(&Resource::Memory).is_some())
        {
            size = size.with(&rescaled(&size, &Resource::Memory, limit));
        }
        let mut types = &(&size.types() - &self.missing) - &self.refused;
        let mut when_full = WhenFull::Reject;
        if self.stage == Stage::Remainder {
            self.end_attempt(now);
            return if self.retry.is_due(now) { self.next_request(container, now) } else { None };
        } else if self.stage != Stage::Whole {
            if let Some(next) = types.iter().find(|of| !self.tried.contains(of)).cloned() {
                change.class = container.is_none().then_some(Class::Opportunistic);
                self.tried.insert(next.clone());
                (types, self.stage) = ([next.clone()].into(), Stage::ByType(Some(next)));
            } else if change.policy.is_some() && container.is_some() && !self.lacks_policy {
                // A policy takes no room, so it must not wait for any.
                (change.class, change.queue, self.lacks_policy) = (None, None, true);
                (types, self.stage) = (BTreeSet::new(), Stage::ByType(None));
            } else {
                self.lacks_policy = change.policy.is_some();
                // Only a rule has a place in the queue.
                when_full =
                    self.rule.as_ref().map_or(when_full, |_| WhenFull::Enqueue { wait: false });
                self.stage = Stage::Remainder;
            }
        }
        change.base = Some(size.only(&types));
        if change.is_empty() || container.is_none() && types.is_empty() {
            self.end_attempt(now);
            return None;
        }
        let found = self.found.iter().filter(|(of, _)| types.contains(of)).collect();
        let own: Resources = own.iter().filter(|(of, _)| types.contains(of)).collect();
        let cause =
            if own.is_empty() { cause } else { cause + ", with what its workload has needed" };
        Some(Request { when_full, found, own, ..Request::new(Origin::Rule, cause, change) })
    }
}

/// What `rule` still has to say about a container. A size by hand beats the rule's, and the
/// autoscaler moves on from either.
fn rule_diff(rule: &Rule, container: Option<&ContainerState>) -> Change {
    let Some(ContainerState { spec, origin, launcher, .. }) = container else {
        let Rule { size, class, queue, policy, .. } = rule.clone();
        let (class, queue, policy) = (Some(class), Some(queue), Some(policy));
        return Change { base: Some(size), class, queue, policy, ..Change::default() };
    };
    let is_ruled = !origin.is_manual();
    let differs = |of: &Resource| {
        let only = BTreeSet::from([of.clone()]);
        let has = spec.size.only(&only);
        let is_scaled = rule.policy.autoscale.as_ref().is_some_and(|it| it.max.get(of).is_some());
        has.is_empty() || is_ruled && !is_scaled && has != rule.size.only(&only)
    };
    Change {
        base: Some(rule.size.only(&rule.size.types().into_iter().filter(differs).collect())),
        class: Some(rule.class).filter(|&class| is_ruled && class != spec.class),
        queue: Some(rule.queue.clone()).filter(|queue| is_ruled && *queue != spec.queue),
        policy: Some(rule.policy.clone()).filter(|it| launcher.is_none() && *it != spec.policy),
        ..Change::default()
    }
}

fn policy_reset(container: &ContainerState) -> Change {
    let policy = Some(AutoPolicy::default()).filter(|none| *none != container.spec.policy);
    Change { policy, ..Change::default() }
}
