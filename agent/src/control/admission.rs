//! The way in: what a request would make of its container, and whether it may.

use std::collections::BTreeSet;

use cgwarden_common::model::{CgroupPath, Limit, Limits, Resource, Resources, Size};

use super::container::Container;
use super::request::{Request, WhenFull};
use super::{
    Action, Autoscale, CallerId, CgroupKey, ContainerState, ControlError, Controller, Decision,
    Launch, Manner, Origin, Resize, Role, SizeRequest, Target,
};
use crate::policy::autoscale::{Scaling, rescaled};
use crate::policy::pod::PodRefusal;
use crate::policy::workload::Workload;
use crate::policy::{AutoPolicy, Change, Refusal, Spec, relative};

impl Controller {
    pub(super) fn launch(&mut self, caller: CallerId, launch: Launch) {
        let cgroup = launch.name.cgroup(&self.host.top);
        if launch.resume && self.resume_launch(caller, &cgroup, launch.launcher) {
            return;
        }
        let change = match self.launch_change(&launch.size, launch.autoscale) {
            Ok(change) => change,
            Err(mistake) => return self.reply_now(caller, Err(mistake)),
        };
        let mut request = Request {
            caller: Some(caller),
            priority: launch.size.priority,
            when_full: if launch.wait {
                WhenFull::Enqueue { wait: true }
            } else {
                WhenFull::Reject
            },
            dry_run: launch.dry_run || self.host.role == Role::DryRunDaemon,
            ..Request::new(Origin::Run, "asked by `run`", change)
        };
        let state = ContainerState { launcher: Some(launch.launcher), ..ContainerState::default() };
        if self.containers.contains_key(&cgroup) {
            return self.turn_away(&cgroup, &Container::new(state), &request, Refusal::NameTaken);
        }
        let workload = Workload::of_run(&launch.name.to_string(), launch.launcher);
        self.give_head_start(&cgroup, workload, &mut request);
        self.submit(&cgroup, state, request);
    }

    /// Has a launch begin with what its workload has needed, unless it would have to wait for that.
    fn give_head_start(
        &self,
        cgroup: &CgroupPath,
        workload: Option<Workload>,
        request: &mut Request,
    ) {
        let (size, policy) = (request.change.named(), request.change.policy.as_ref());
        let scaling = policy.and_then(|it| it.autoscale.as_ref());
        let mut ahead = request.clone();
        for (of, limit) in self.head_start((cgroup, workload), &size, scaling).iter() {
            ahead.change.overrides = ahead.change.overrides.with(&rescaled(&size, &of, limit));
            let own = size.limits.get(&of).and_then(Limit::amount).map(|it| (of, it));
            ahead.own = ahead.own.iter().chain(own).collect();
        }
        let (target, verdict) = self.draft(cgroup, &Container::default(), &ahead);
        let fits = || self.ledger.preview(cgroup, &target.spec.queue, self.ask(cgroup, &target));
        if verdict.is_ok() && matches!(fits(), Ok(None)) {
            *request = ahead;
        }
    }

    fn launch_change(
        &self,
        size: &SizeRequest,
        autoscale: Option<Autoscale>,
    ) -> Result<Change, ControlError> {
        let mut change = self.change_of(size)?;
        change.base.get_or_insert_with(|| self.config.catalog.default_profile());
        let relative = size.relative.of(&change.named()).map_err(ControlError::Mistake)?;
        change.overrides = change.overrides.with(&relative);
        if let Some(Autoscale { min, max, relative_min, relative_max, window_ns, open }) = autoscale
        {
            let window = window_ns.map_or(Scaling::USUAL_WINDOW, Into::into);
            let first = change.named().limits;
            let with = |bounds: Resources, more| {
                let more = relative::resolve(more, |of| first.get(of)?.amount());
                more.map(|more| bounds.iter().chain(more.iter()).collect::<Resources>())
            };
            let min = with(min, &relative_min).map_err(ControlError::Mistake)?;
            let max = with(max, &relative_max).map_err(ControlError::Mistake)?;
            let autoscale =
                Some(Scaling { open, ..Scaling::new(&change.named(), &min, max, window)? });
            change.policy = Some(AutoPolicy { autoscale, ..AutoPolicy::default() });
        }
        Ok(change)
    }

    pub(super) fn resize(
        &mut self,
        caller: CallerId,
        cgroup: CgroupKey,
        found: Limits,
        resize: Resize,
    ) {
        let change = match resize.action {
            Action::Change => self.change_of(&resize.size),
            _ => Ok(Change::default()),
        };
        let cause =
            if resize.action.releases() { "asked by `release`" } else { "asked by `resize`" };
        let change = match change {
            Ok(change) => change,
            Err(mistake) => return self.reply_now(caller, Err(mistake)),
        };
        let request = Request {
            action: resize.action,
            relative: resize.size.relative,
            found,
            caller: Some(caller),
            priority: resize.size.priority,
            if_version: resize.if_version,
            when_full: WhenFull::Enqueue { wait: resize.wait },
            dry_run: resize.dry_run || self.host.role == Role::DryRunDaemon,
            manner: Manner {
                is_by_hand: true,
                persists: resize.persist,
                restores: resize.action == Action::Restore,
                ..Manner::default()
            },
            ..Request::new(Origin::Resize, cause, change)
        };
        self.submit_to(&cgroup, request);
    }

    fn change_of(&self, request: &SizeRequest) -> Result<Change, ControlError> {
        let profile = |name| self.config.catalog.profile(name, self.ledger.capacity());
        let base = request.profile.as_deref().map(profile).transpose();
        Ok(Change {
            base: base.map_err(|error| ControlError::Mistake(error.into()))?,
            overrides: request.size.clone(),
            class: request.class,
            queue: request.queue.clone(),
            policy: None,
        })
    }

    /// Hands a request to the container of a cgroup that exists.
    pub(super) fn submit_to(&mut self, cgroup: &CgroupKey, request: Request) {
        let spec = self.pods.spec_of(&cgroup.path).cloned().unwrap_or_default();
        let state =
            ContainerState { cgroup_id: Some(cgroup.id), spec, ..ContainerState::default() };
        let is_open = |it: &Container| {
            it.has_room_in_inbox() && !it.is_gone() && it.state().cgroup_id.is_some()
        };
        if self.containers.get(&cgroup.path).is_none_or(is_open) {
            self.submit(&cgroup.path, state, request);
        } else {
            self.turn_away(&cgroup.path, &Container::new(state), &request, Refusal::Busy);
        }
    }

    /// `if_new` is its state unless it is managed already.
    fn submit(&mut self, cgroup: &CgroupPath, if_new: ContainerState, request: Request) {
        self.touched.insert(cgroup.clone());
        let container = self.containers.entry(cgroup.clone());
        container.or_insert_with(|| Container::new(if_new)).push_request(request);
    }

    /// Refuses a request that has not reached its container.
    fn turn_away(&mut self, cgroup: &CgroupPath, it: &Container, request: &Request, why: Refusal) {
        let (target, _) = self.draft(cgroup, it, request);
        let decision = Decision::new(cgroup, it.state(), &target);
        self.refuse(request, &target, decision, why);
    }

    /// What `request` would make of a container as it is now, and whether that may be asked for.
    pub(super) fn draft(
        &self,
        cgroup: &CgroupPath,
        container: &Container,
        request: &Request,
    ) -> (Target, Result<(), Refusal>) {
        let ContainerState { spec, version, previous, .. } = container.state();
        let (wanted, mut named) = if request.action.releases() {
            self.released(cgroup, container, request.action)
        } else if request.action == Action::Undo {
            // What something else has written since is taken back too.
            let limits = previous.as_ref().map(|it| it.size.limits.clone()).unwrap_or_default();
            let named = Size { limits, ..Size::default() };
            (previous.clone().ok_or(Refusal::NothingToUndo), named)
        } else {
            let (change, config) = (absolute(container, request), &self.config);
            let named = change.as_ref().map(Change::named).unwrap_or_default();
            let start = with_drift(container, &named.types());
            (change.and_then(|it| it.applied_to(&start, &config.catalog, &config.queues)), named)
        };
        let is_moved = |to: &Spec| to.class != spec.class || to.queue != spec.queue;
        let verdict = match request.if_version {
            _ if container.is_gone() => Err(Refusal::Gone),
            _ if self.pause.is_on() => Err(Refusal::Paused),
            _ if cgroup.is_root() => Err(Refusal::Root),
            _ if cgroup.is_too_deep() => Err(Refusal::TooDeep),
            _ if !cgroup.is_within(&self.host.top) => {
                Err(Refusal::OutOfScope(self.host.top.clone()))
            }
            _ if request.origin == Origin::Rule && self.capabilities(cgroup).keeps_size => {
                Err(Refusal::Kubernetes)
            }
            _ if request.action.releases() && self.capabilities(cgroup).keeps_size => {
                Err(Refusal::Annotated)
            }
            _ if self.pods.spec_of(cgroup).is_some() && wanted.as_ref().is_ok_and(is_moved) => {
                Err(PodRefusal::ClassOrQueue.into())
            }
            Some(stated) if stated != *version => {
                Err(Refusal::StaleVersion { stated, version: *version })
            }
            _ => wanted.as_ref().map(drop).map_err(Refusal::clone),
        };
        let mut wanted =
            wanted.unwrap_or_else(|_| Spec { size: spec.size.with(&named), ..spec.clone() });
        if request.origin == Origin::Autoscale {
            // Rounding a request that stays would have a limit that rises alone need room.
            let held = spec.size.resolved().requests;
            let staying = named.requests.iter().filter(|(of, it)| held.get(of) == Some(*it));
            wanted.size.requests = wanted.size.requests.iter().chain(staying).collect();
        }
        let types = &changed_types(&spec.size, &wanted.size) | &named.types();
        if !request.action.releases() {
            wanted.opening = self.opening_after((cgroup, container), request, (&wanted, &named));
        }
        if request.origin == Origin::Autoscale {
            let is_written = |of: &Resource| match of {
                Resource::Memory => wanted.opening.is_none(),
                _ => !wanted.keeps_weight(),
            };
            named = named.only(&named.types().into_iter().filter(is_written).collect());
        }
        let target = Target {
            version: container.next_version(),
            types,
            manner: Manner {
                opens: wanted.opening.is_some(),
                is_autoscaled: request.origin == Origin::Autoscale,
                ..request.manner
            },
            own: request.own.clone(),
            releases: request.action.releases(),
            spec: wanted,
            named,
            priority: request.priority,
            origin: request.origin,
            cause: request.cause.clone(),
        };
        (target, verdict)
    }

    /// What a release leaves of a container, and what it writes. A unit that has restarted is no longer
    /// managed, but may still have the size that its predecessor was left with.
    fn released(
        &self,
        cgroup: &CgroupPath,
        container: &Container,
        action: Action,
    ) -> (Result<Spec, Refusal>, Size) {
        let learnt = self.learnt(cgroup).map(|it| &it.first);
        let first = Some(&container.state().first).filter(|_| container.is_sized()).or(learnt);
        let is_managed =
            first.is_some() || container.waiting().is_some() || self.rules.selects(cgroup);
        // Whoever has set another limit since has had the last word.
        let foreign = container.drift().iter().map(|(of, _)| of).collect();
        let first = first.filter(|_| action == Action::Restore);
        let named = first.map(|it| it.only(&(&it.types() - &foreign))).unwrap_or_default();
        (is_managed.then(Spec::default).ok_or(Refusal::NotManaged), named)
    }
}

/// The change that a request comes to, for a container as it is now.
fn absolute(container: &Container, request: &Request) -> Result<Change, Refusal> {
    let mut change = request.change.clone();
    if !request.relative.is_empty() {
        let Size { requests, limits } = container.spec().size.clone();
        let limits = request.found.iter().chain(limits.iter()).chain(container.drift().iter());
        let has = Size { requests, limits: limits.collect() };
        change.overrides = change.overrides.with(&request.relative.of(&has.with(&change.named()))?);
    }
    Ok(change)
}

/// A container's spec with the kernel's own limits of `types`. The requests stay as they are charged.
fn with_drift(container: &Container, types: &BTreeSet<Resource>) -> Spec {
    let limits = container.drift().iter().filter(|(of, _)| types.contains(of)).collect();
    let found = Size { limits, ..Size::default() };
    Spec { size: container.spec().size.with(&found), ..container.spec().clone() }
}

fn changed_types(old: &Size, new: &Size) -> BTreeSet<Resource> {
    let differs = |of: &Resource| {
        old.requests.get(of) != new.requests.get(of) || old.limits.get(of) != new.limits.get(of)
    };
    (&old.types() | &new.types()).into_iter().filter(differs).collect()
}
