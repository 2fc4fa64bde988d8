//! The end of every step: the one place that brings the ledger, the store, the brakes and the timers
//! in line with the containers that the step has touched.

use std::ops::Bound;

use cgwarden_common::model::{CgroupPath, Resource, Resources};

use super::container::{Container, Place};
use super::{Controller, Effect, Origin, Row, Target, Timer};
use crate::policy::ledger::{Ask, Infeasible};
use crate::policy::vector::Vector;
use crate::policy::{Refusal, Spec};

impl Controller {
    pub(super) fn sync(&mut self) {
        self.start_rule_requests();
        while std::mem::take(&mut self.is_schedule_due) || !self.touched.is_empty() {
            while let Some(cgroup) = self.touched.pop_first() {
                self.sync_container(&cgroup);
            }
            self.schedule();
            self.start_rule_requests();
        }
        let terms = |it: &CgroupPath| {
            let own = self.containers.get(it).and_then(|it| it.state().terms);
            own.or_else(|| self.pods.starts.terms(it))
        };
        self.brakes.flush(&mut self.effects, |it| terms(it).unwrap_or_default());
        self.release_replies();
        self.release_pause_replies();

        if let Some(loss) = self.outbox.take_loss() {
            self.record(loss);
        }
        self.effects.extend(self.outbox.next_batch(self.now).map(Effect::Store));
        if let Some(at) = self.outbox.retry_at() {
            self.timers.set(Timer::Sync, at);
        }
        self.effects.extend(self.timers.next_wake().map(Effect::WakeAt));
    }

    fn sync_container(&mut self, cgroup: &CgroupPath) {
        self.mirror_pod(cgroup);
        self.sync_autoscaler(cgroup);
        self.sync_start(cgroup);
        if let Some(why) = self.why_unwanted(cgroup) {
            self.withdraw(cgroup, why);
            // A brake may have been held for it.
            self.sync_autoscaler(cgroup);
        }
        self.advance(cgroup);
        if self.containers.get(cgroup).is_some_and(Container::is_unused) {
            self.containers.remove(cgroup);
        }
        // What is left can only follow from this container, and touches it again if it changes it.
        self.touched.remove(cgroup);
        self.sync_ledger(cgroup);
        for inner in Vec::from_iter(self.below(cgroup).map(|(inner, _)| inner.clone())) {
            self.sync_ledger(&inner);
        }
        self.sync_claim(cgroup);
        self.sync_enforcer(cgroup);
        self.sync_workload(cgroup);
        self.rules.note_change(cgroup);

        let container = self.containers.get(cgroup);
        if container.is_none_or(|it| it.operation().is_none()) {
            self.brakes.resize_has_ended(cgroup);
        }
        self.outbox.put(cgroup, container.map_or_else(Row::default, Container::row));
        let timer = Timer::Container(cgroup.clone());
        self.timers.cancel(&timer);
        let deadlines = container.into_iter().flat_map(Container::deadlines);
        let deadlines = deadlines
            .chain(self.autoscaler.deadlines(cgroup))
            .chain(self.pods.starts.deadline(cgroup));
        if let Some(at) = deadlines.filter(|at| *at > self.now).min() {
            self.timers.set(timer, at);
        }
    }

    pub(super) fn check_deadlines(&mut self, cgroup: &CgroupPath) {
        self.check_operation_deadline(cgroup);
        self.check_queue_deadlines(cgroup);
    }

    /// Rules and the autoscaler state what they want now, and their requests wait no longer than that.
    fn why_unwanted(&self, cgroup: &CgroupPath) -> Option<Refusal> {
        let container = self.containers.get(cgroup)?;
        let waiting = container.waiting()?;
        if container.is_gone() {
            return Some(Refusal::Gone);
        }
        let is_wanted = match waiting.origin() {
            Origin::Rule => self.rules.awaits(cgroup),
            Origin::Autoscale => {
                let step = &waiting.pending.target;
                let is_foreign = step.types.iter().any(|of| container.drift().get(of).is_some());
                !is_foreign && self.autoscaler.awaits(cgroup, step)
            }
            Origin::Annotation | Origin::Run | Origin::Resize => true,
        };
        (!is_wanted).then_some(Refusal::Cancelled)
    }

    pub(super) fn sync_ledger(&mut self, cgroup: &CgroupPath) {
        let Some(container) = self.containers.get(cgroup) else {
            self.ledger.remove(cgroup);
            // Every container of a pod is charged, managed or not.
            if let Some(spec) = self.pods.spec_of(cgroup) {
                _ = self.ledger.adopt(cgroup, &spec.queue, &spec.promised());
            }
            return;
        };
        let (queue, charge) = (container.charged_queue(), self.charge(cgroup, container.spec()));
        let grants = container.grants().map(|(version, spec)| (version, self.charge(cgroup, spec)));
        let grants = Vec::from_iter(grants);
        let waiting =
            container.waiting().filter(|it| !it.is_granted() && self.serves_queue_of(cgroup));
        let ask = waiting.map(|waiting| (waiting.place, self.ask(cgroup, &waiting.pending.target)));

        // Only a total beyond what any node has can fail, and that is then not counted.
        _ = self.ledger.adopt(cgroup, queue, &charge);
        self.ledger.set_grants(cgroup, &grants);
        let asked: Result<(), Infeasible> = match ask {
            Some((Place::New, ask)) => self.ledger.ask(cgroup, queue, ask),
            Some((_, ask)) => self.ledger.revise(cgroup, ask),
            None => return self.ledger.cancel(cgroup),
        };
        match (asked, self.containers.get_mut(cgroup).and_then(Container::waiting_mut)) {
            (Ok(()), Some(waiting)) => waiting.place = Place::InLine,
            (Ok(()), None) => {}
            (Err(never), _) => self.withdraw(cgroup, never.into()),
        }
    }

    /// Only a daemon serves the queues, and a pod's request only once the other pods are known.
    fn serves_queue_of(&self, cgroup: &CgroupPath) -> bool {
        self.is_daemon() && (self.pods.are_known() || !self.capabilities(cgroup).keeps_size)
    }

    /// Puts the stored requests back in line, in the order in which they came.
    pub(super) fn restore_queues(&mut self) {
        let waiting = self
            .containers
            .iter()
            .filter_map(|(cgroup, it)| Some((it.waiting()?.pending.since, cgroup.clone())));
        let mut waiting = Vec::from_iter(waiting);
        waiting.sort();
        for (_, cgroup) in waiting {
            self.sync_ledger(&cgroup);
            self.touched.insert(cgroup);
        }
    }

    /// Grants what there is room for.
    fn schedule(&mut self) {
        if self.pause.is_on() {
            return;
        }
        for (cgroup, _) in self.ledger.schedule() {
            let now = self.now;
            if let Some(waiting) = self.touch(&cgroup).and_then(Container::waiting_mut) {
                waiting.place = Place::Granted(now);
            }
        }
    }

    /// Gives the ledger what the configuration states, or else what the kubelet gives to pods, or
    /// else what the machine has.
    pub(super) fn resize_ledger(&mut self) {
        let (pods, stated) = (self.pods.allocatable().iter(), self.config.node.capacity.iter());
        let capacity = self.machine.iter().chain(pods).chain(stated).collect();
        for (cgroup, never) in self.ledger.reconfigure(capacity, &self.config.queues) {
            self.withdraw(&cgroup, never.into());
        }
        // A type that has just been declared is counted from now on.
        self.touch_all();
        self.sync_pod_charges();
    }

    /// What a container with `spec` is charged. One inside another is paid for by the outer one.
    pub(super) fn charge(&self, cgroup: &CgroupPath, spec: &Spec) -> Resources {
        let outer = cgroup.ancestors().skip(1).filter_map(|it| self.containers.get(&it));
        let paid = Vec::from_iter(outer.map(|outer| outer.spec().promised()));
        let is_paid = |resource: &Resource| paid.iter().any(|it| it.amount(resource) > 0);
        spec.promised().iter().filter(|(resource, _)| !is_paid(resource)).collect()
    }

    pub(super) fn ask(&self, cgroup: &CgroupPath, target: &Target) -> Ask {
        let charge = self.charge(cgroup, &target.spec);
        Ask { version: target.version, target: charge, priority: target.priority }
    }

    pub(super) fn takes_room(&self, cgroup: &CgroupPath, ask: &Ask) -> bool {
        let wanted = ask.target.excess_over(&self.ledger.held(cgroup));
        wanted.iter().any(|(of, _)| self.ledger.capacity().get(&of).is_some())
    }

    /// The managed containers inside `top`.
    pub(super) fn below<'a>(
        &'a self,
        top: &'a CgroupPath,
    ) -> impl Iterator<Item = (&'a CgroupPath, &'a Container)> {
        let after = self.containers.range((Bound::Excluded(top), Bound::Unbounded));
        after.take_while(move |(cgroup, _)| cgroup.is_within(top))
    }
}
