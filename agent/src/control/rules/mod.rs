//! Giving cgroups their rules' sizes, as they appear.
//!
//! A rule's whole size is tried first. If that is refused, each type is tried by itself, so that one
//! does not hold back the rest, and what is then left waits for room. A running cgroup cannot wait
//! for its limits, so it gets them as an opportunistic container, and only its promotion waits.

mod ruled;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Resource, Resources, Sample, Snapshot};
use serde_json::json;

use self::ruled::{Ruled, Stage};
use super::container::Container;
use super::drift::limits_in;
use super::replies::Answer;
use super::{CgroupKey, ContainerState, Controller, Origin};
use crate::event::EventKind;
use crate::policy::{AutoPolicy, Backoff, Refusal, Rule, select};

const AFTER_REFUSAL: Backoff = Backoff::seconds(10, 640);

/// A controller often comes a moment after its cgroup.
const WITHOUT_CONTROLLER: Backoff = Backoff::millis(10, 900);

/// Each may occupy a thread while the kernel reclaims.
const MAX_IN_FLIGHT: usize = 16;

/// How long a cgroup may be absent or unselected, and still count as the same workload.
const BASIS_LASTS: Nanos = Nanos(3_600_000_000_000);

/// How long a container waits for its engine to name it.
const NAME_TIMEOUT: Nanos = Nanos(3_000_000_000);

const UNSELECTED: &str = "no rule selects it any more";

#[derive(Default)]
pub struct Rules {
    cgroups: BTreeMap<CgroupPath, Ruled>,
    /// Those that may differ from their rules.
    due: BTreeSet<CgroupPath>,
    in_flight: BTreeSet<CgroupPath>,
    /// The limits that a rule's multiples are of, and when that last mattered. They outlast a cgroup.
    bases: BTreeMap<CgroupPath, (Nanos, Resources)>,
}

impl Rules {
    pub fn note_change(&mut self, cgroup: &CgroupPath) {
        if self.cgroups.contains_key(cgroup) {
            self.due.insert(cgroup.clone());
        }
    }

    /// Whether the rule's request that waits is still the one that it would make.
    pub fn awaits(&self, cgroup: &CgroupPath) -> bool {
        self.cgroups.get(cgroup).is_some_and(|ruled| ruled.stage == Stage::Remainder)
    }

    pub fn selects(&self, cgroup: &CgroupPath) -> bool {
        self.cgroups.get(cgroup).is_some_and(|ruled| ruled.rule.is_some())
    }

    pub fn start_over(&mut self) {
        for (cgroup, ruled) in &mut self.cgroups {
            let (found, head_start) = (ruled.found.clone(), ruled.head_start.clone());
            *ruled = Ruled { found, head_start, ..Ruled::new(ruled.id, ruled.rule.take()) };
            self.due.insert(cgroup.clone());
        }
        self.in_flight.clear();
    }

    /// Takes the answer to a rule's request. Says whether it is worth an event.
    fn answered(&mut self, cgroup: &CgroupPath, answer: &Answer, now: Nanos) -> bool {
        let is_current = self.in_flight.remove(cgroup);
        let is_accepted = matches!(answer, Answer::Applied | Answer::Pending(_));
        let Some(ruled) = self.cgroups.get_mut(cgroup) else { return is_accepted };
        self.due.insert(cgroup.clone());
        match answer {
            Answer::Pending(_) => {
                if ruled.has_left_out() {
                    ruled.retry.fail(now, AFTER_REFUSAL);
                }
                true
            }
            // It no longer waits, or never got its turn.
            Answer::Refused(
                Refusal::Replaced | Refusal::Cancelled | Refusal::Paused | Refusal::Gone,
            ) => {
                if matches!(answer, Answer::Refused(Refusal::Gone)) {
                    // The snapshot has yet to show that.
                    ruled.retry.fail(now, AFTER_REFUSAL);
                }
                ruled.end_attempt(now);
                false
            }
            _ if !is_current && ruled.stage != Stage::Remainder => is_accepted,
            Answer::Applied => {
                if !matches!(ruled.stage, Stage::ByType(_)) {
                    ruled.end_attempt(now);
                }
                true
            }
            Answer::Refused(Refusal::NoController(resource)) => {
                ruled.missing.insert(resource.clone());
                ruled.missing_retry.fail(now, WITHOUT_CONTROLLER);
                ruled.end_attempt(now);
                ruled.reported_missing.insert(resource.clone())
            }
            Answer::Refused(_) | Answer::Failed(_) => ruled.note_refusal(answer, now),
        }
    }
}

impl Controller {
    /// Takes the answer to a rule's request. Says whether it is worth an event.
    pub(super) fn rule_answered(&mut self, cgroup: &CgroupPath, answer: &Answer) -> bool {
        let (refused, need) = match *answer {
            Answer::Refused(Refusal::InUse { limit, footprint }) => {
                (limit, footprint.need(Bytes(0)))
            }
            Answer::Refused(Refusal::NotReclaimed { limit, footprint }) => (limit, footprint.usage),
            Answer::Refused(Refusal::Needed { limit, need }) => (limit, need),
            _ => return self.rules.answered(cgroup, answer, self.now),
        };
        // One that is autoscaled would have grown to what it needs, so it starts from there.
        let wanted = self.rescue_mode(cgroup).limit_for(need).0;
        if let Some(ruled) = self.rules.cgroups.get_mut(cgroup) {
            let scaling = ruled.rule.as_ref().and_then(|it| it.policy.autoscale.as_ref());
            let ceiling = scaling.and_then(|it| it.max.get(&Resource::Memory));
            let is_higher = |it: &u64| *it > refused.0 && Some(*it) > ruled.adopt_at;
            if let Some(limit) = ceiling.map(|it| it.min(wanted)).filter(is_higher) {
                ruled.end_attempt(self.now);
                ruled.adopt_at = Some(limit);
                self.rules.in_flight.remove(cgroup);
                self.rules.due.insert(cgroup.clone());
                return false;
            }
        }
        self.rules.answered(cgroup, answer, self.now)
    }

    /// The limit from which a rule that states none scales a cgroup.
    fn starting_limit(&self, sample: &Sample, resource: &Resource) -> Option<u64> {
        let state =
            self.state_of(&sample.cgroup).filter(|it| it.cgroup_id == Some(sample.cgroup_id));
        let found = || {
            let (_, found) = limits_in(&sample.readings).find(|(of, _)| of == resource)?;
            let own = self.learnt(&sample.cgroup).and_then(|it| it.own.get(resource));
            own.filter(|_| self.is_left(&sample.cgroup, resource, found)).or(found.amount())
        };
        state.and_then(|it| it.own_limit(resource)).or_else(found)
    }

    /// Begins to give a cgroup a rule, of which `types` start from the limits that are there.
    fn start_rule(&mut self, sample: &Sample, rule: Rule, types: Vec<Resource>) -> Ruled {
        let cgroup = &sample.cgroup;
        self.restart_rule(cgroup);
        for of in types.iter().filter(|of| rule.size.limits.get(of).is_none()) {
            let reason = format!(
                "rule {}: {cgroup} has no {of} limit to start from, so that is not autoscaled. Give \
                 it one, or give the rule `limits`",
                rule.selector
            );
            self.report(EventKind::Refused, cgroup, reason, json!({ "resource": of }));
        }
        let found = limits_in(&sample.readings).filter(|(of, _)| types.contains(of)).collect();
        let awaits_name_until = Some(self.now + NAME_TIMEOUT);
        Ruled { found, awaits_name_until, ..Ruled::new(sample.cgroup_id, Some(rule)) }
    }

    /// Looks up what a cgroup's workload has needed, as soon as that can be known.
    fn recall(&mut self, sample: &Sample, ruled: &mut Ruled) -> Option<()> {
        let cgroup = &sample.cgroup;
        let until = ruled.awaits_name_until?;
        let rule = ruled.rule.as_ref()?;
        let scaling = rule.policy.autoscale.as_ref();
        if !sample.awaits_name() || scaling.is_none() || until <= self.now {
            ruled.head_start =
                self.head_start((cgroup, self.workload_of(cgroup)), &rule.size, scaling);
            ruled.awaits_name_until = None;
            self.rules.due.insert(cgroup.clone());
        }
        Some(())
    }

    /// Finds each cgroup's rule, and lets go of the containers that no longer have one.
    pub(super) fn select_rules(&mut self, snapshot: &Snapshot) {
        let config = Arc::clone(&self.config);
        let mut known = std::mem::take(&mut self.rules.cgroups);
        for (sample, rule) in select(&config.rules, snapshot) {
            let (cgroup, id) = (&sample.cgroup, sample.cgroup_id);
            let learnt = self.learnt(cgroup).map(|it| it.own.clone());
            let mut bases =
                self.rules.bases.remove(cgroup).map(|it| it.1).or(learnt).unwrap_or_default();
            if rule.bounds.is_none() {
                bases = Resources::default();
            }
            let own = rule.for_limits(|of| self.starting_limit(sample, of), &mut bases);
            if !bases.is_empty() {
                self.rules.bases.insert(cgroup.clone(), (self.now, bases));
            }
            let same =
                known.remove(cgroup).filter(|it| it.id == id && it.rule.as_ref() == Some(&own));
            let mut ruled = same
                .unwrap_or_else(|| self.start_rule(sample, own.into_owned(), rule.found_types()));
            self.recall(sample, &mut ruled);
            self.keep_ruled(cgroup, ruled);
        }
        for key in self.unselected(snapshot) {
            if self.containers[&key.path].is_manual() {
                let same =
                    known.remove(&key.path).filter(|it| it.id == key.id && it.rule.is_none());
                let ruled = same.unwrap_or_else(|| {
                    self.restart_rule(&key.path);
                    Ruled::new(key.id, None)
                });
                self.keep_ruled(&key.path, ruled);
            } else if self.containers[&key.path].is_idle() && !self.is_open_for_now(&key.path) {
                self.release(&key.path, UNSELECTED);
            }
        }
        // A release holds off only the rule that there was.
        self.containers.retain(|cgroup, it| {
            let is_over = it.is_released()
                && it.is_idle()
                && it.waiting().is_none()
                && it.state().launcher.is_none()
                && !snapshot.get(cgroup).is_some_and(Sample::awaits_name)
                && !self.rules.selects(cgroup);
            self.touched.extend(is_over.then(|| cgroup.clone()));
            !is_over
        });
        for cgroup in known.keys() {
            self.restart_rule(cgroup);
        }
        self.rules.bases.retain(|_, (at, _)| self.now < *at + BASIS_LASTS);
    }

    fn restart_rule(&mut self, cgroup: &CgroupPath) {
        self.rules.in_flight.remove(cgroup);
        self.touched.insert(cgroup.clone());
    }

    fn keep_ruled(&mut self, cgroup: &CgroupPath, mut ruled: Ruled) {
        let is_answered = !self.rules.in_flight.contains(cgroup);
        // The wait for room may be endless, so what was left out of it is tried again meanwhile.
        let is_waiting = is_answered && ruled.stage == Stage::Remainder;
        if is_waiting && ruled.has_left_out() && ruled.retry.is_due(self.now) {
            ruled.refused.clear();
            ruled.end_attempt(self.now);
            self.touched.insert(cgroup.clone());
        }
        let is_idle = is_answered && ruled.stage == Stage::Whole;
        let may_have_controller = !ruled.missing.is_empty() && ruled.missing_retry.is_due(self.now);
        if is_idle && may_have_controller {
            ruled.missing.clear();
        }
        if may_have_controller || ruled.retry.has_failed() && ruled.retry.is_due(self.now) {
            self.rules.due.insert(cgroup.clone());
        }
        self.rules.cgroups.insert(cgroup.clone(), ruled);
    }

    /// The containers that still have something of a rule which no longer selects them.
    fn unselected(&self, snapshot: &Snapshot) -> Vec<CgroupKey> {
        let unselected = self.containers.iter().filter(|(cgroup, container)| {
            let ContainerState { launcher, spec, .. } = container.state();
            container.is_sized()
                && launcher.is_none()
                && (!container.is_manual() || spec.policy != AutoPolicy::default())
                && !self.rules.cgroups.contains_key(cgroup)
                && snapshot.get(cgroup).is_some_and(|it| !it.awaits_name())
                && !self.capabilities(cgroup).keeps_size
        });
        unselected.filter_map(|(cgroup, it)| it.key(cgroup)).collect()
    }

    pub(super) fn start_rule_requests(&mut self) {
        while !self.pause.is_on()
            && self.rules.in_flight.len() < MAX_IN_FLIGHT
            && let Some(cgroup) = self.rules.due.pop_first()
        {
            let container = self.containers.get(&cgroup);
            let Some(ruled) = self.rules.cgroups.get_mut(&cgroup) else { continue };
            // A person's request is left to wait, and so is the rule's own.
            let may_ask = |it: &Container| {
                let is_in_the_way = |origin| origin != Origin::Autoscale && ruled.rule.is_some();
                it.is_idle()
                    && !it.is_released()
                    && !it.waiting().is_some_and(|it| is_in_the_way(it.origin()))
            };
            if !ruled.retry.is_due(self.now)
                || ruled.awaits_name_until.is_some()
                || !container.is_none_or(may_ask)
            {
                continue;
            }
            let state = container.filter(|it| it.is_sized()).map(Container::state);
            if let Some(request) = ruled.next_request(state, self.now) {
                let key = CgroupKey { path: cgroup.clone(), id: ruled.id };
                self.rules.in_flight.insert(cgroup);
                self.submit_to(&key, request);
            }
        }
    }
}
