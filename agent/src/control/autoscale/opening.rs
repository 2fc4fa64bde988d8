//! Rescuing through an owner, whose resizes are slow and wipe the brake.
//!
//! At the first alarm the container is *opened*: the owner's limit goes to the ceiling in one round
//! trip. Its size then grows as any other's does, but only the brake has to follow. It is *closed*,
//! with the owner's limit at its size again, once it has settled or when there is no room for more.

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Nanos, Resource, Size};

use crate::control::container::Container;
use crate::control::request::Request;
use crate::control::{Controller, Manner, Origin};
use crate::policy::autoscale::{RescueMode, grain, rescaled};
use crate::policy::vector::Vector;
use crate::policy::{Change, Opening, Spec};

/// For how long an open container must have wanted no more, before it is closed.
const SETTLED_AFTER: Nanos = Nanos(5_000_000_000);

/// With a slow owner, opening again is dear.
const SETTLED_SLOWLY_AFTER: Nanos = Nanos(30_000_000_000);

/// The shortest stall within which a pod can be closed, once there is no room for it.
const TIME_TO_CLOSE: Nanos = Nanos(4_000_000_000);

impl Controller {
    /// Whether a container grows by being opened. Without a brake nothing would meter its growth, so
    /// that has to be asked for.
    pub(super) fn opens_to_grow(&self, cgroup: &CgroupPath) -> bool {
        self.autoscaler.scaled.get(cgroup).is_some_and(|it| it.scaling.open)
            || self.brakes_for_owner(cgroup)
                && (!self.capabilities(cgroup).keeps_size || self.may_open_in_pod(cgroup))
    }

    fn may_open_in_pod(&self, cgroup: &CgroupPath) -> bool {
        self.moves_limit_alone(cgroup, &Resource::Memory)
            && self.may_jump(cgroup, &Resource::Memory)
            && self.cap_stall(cgroup, TIME_TO_CLOSE) == TIME_TO_CLOSE
    }

    fn brakes_for_owner(&self, cgroup: &CgroupPath) -> bool {
        !self.capabilities(cgroup).instant_raise
            && self.rescue_mode(cgroup) != RescueMode::HeadStart
    }

    /// The opening that goes with what a request makes of a container.
    pub(in crate::control) fn opening_after(
        &self,
        (cgroup, container): (&CgroupPath, &Container),
        request: &Request,
        (wanted, named): (&Spec, &Size),
    ) -> Option<Opening> {
        let (of, old) = (Resource::Memory, container.spec());
        let is_named = named.limits.get(&of).is_some();
        let is_foreign = container.drift().get(&of).is_some();
        if !is_named && (is_foreign || wanted.policy == old.policy) {
            let kept = |it: Opening| named.requests.get(&of).map_or(it.request, |_| u64::MAX);
            let request = |it: Opening| kept(it).min(wanted.promised().amount(&of));
            return old.opening.map(|it| Opening { request: request(it), ..it });
        }
        let scaling = wanted.policy.autoscale.as_ref()?;
        let (ceiling, size) = (scaling.max.get(&of)?, wanted.size.limits.get(&of)?.amount()?);
        let promised = wanted.promised().amount(&of);
        let (is_open, request) = match request.origin {
            Origin::Autoscale => (
                request.opens.unwrap_or(old.opening.is_some()),
                old.opening.map_or(old.promised().amount(&of), |it| it.request).min(promised),
            ),
            Origin::Rule if is_named => {
                (scaling.open || self.is_adopted_open(cgroup, size), promised)
            }
            _ => (scaling.open || !is_named && old.opening.is_some(), promised),
        };
        let limit = ceiling.min(self.memory_cap(cgroup)).max(size);
        is_open.then_some(Opening { limit, request })
    }

    /// Whether a rule is to lower a limit only once the brake is set. A workload that has just started
    /// could pass `size` while its owner is being asked.
    fn is_adopted_open(&self, cgroup: &CgroupPath, size: u64) -> bool {
        let capabilities = self.capabilities(cgroup);
        let Some(sample) = self.snapshot.as_ref().and_then(|it| it.get(cgroup)) else {
            return false;
        };
        let limit = sample.readings.memory.and_then(|it| it.limit);
        let is_lowered = limit.is_none_or(|it| it > Limit::At(Bytes(size)));
        capabilities.brake && !capabilities.instant_raise && is_lowered
    }

    /// The tightest memory limit above a cgroup, as of the last snapshot. A pod's own moves along with
    /// its containers', as far as their owner admits.
    pub(in crate::control) fn memory_cap(&self, cgroup: &CgroupPath) -> u64 {
        let (of, is_in_pod) = (Resource::Memory, self.capabilities(cgroup).keeps_size);
        let limit = |above| self.snapshot.as_ref()?.get(&above)?.readings.memory?.limit;
        let limits = cgroup.ancestors().skip(if is_in_pod { 2 } else { 1 }).filter_map(limit);
        let cap = limits.filter_map(Limit::amount).min().map_or(u64::MAX, |it| it.0);
        let admitted = self.autoscaler.scaled.get(cgroup).and_then(|it| it.caps.get(&of));
        if is_in_pod { (cap - cap % grain(&of)).min(admitted.unwrap_or(u64::MAX)) } else { cap }
    }

    /// Whether a container is open only until it has settled.
    pub(in crate::control) fn is_open_for_now(&self, cgroup: &CgroupPath) -> bool {
        self.autoscaler.memory(cgroup).is_some()
            && self.containers.get(cgroup).map(Container::spec).is_some_and(|spec| {
                spec.opening.is_some() && spec.policy.autoscale.as_ref().is_some_and(|it| !it.open)
            })
    }

    /// Whether only the brake keeps a container from its limit, so that a call to its owner could kill.
    pub(in crate::control) fn holds_burst(&self, cgroup: &CgroupPath) -> bool {
        let short = self.autoscaler.memory(cgroup).and_then(|it| it.short.as_ref());
        short.is_some_and(|it| self.now < it.until)
            && (self.opens_to_grow(cgroup) || self.brakes_for_owner(cgroup))
            && self.containers.get(cgroup).is_some_and(|it| it.spec().opening.is_none())
    }

    /// Closes a container that has settled, or opens one that is to stay open.
    pub(super) fn sync_opening(&mut self, cgroup: &CgroupPath) -> Option<()> {
        let scaled = self.autoscaler.scaled.get(cgroup)?;
        let container = self.containers.get(cgroup)?;
        let (memory, opens) = (scaled.memory.as_ref()?, scaled.scaling.open);
        let awaits_brake = memory.mode != RescueMode::HeadStart
            && !scaled.scaling.is_ceiling(memory.limit)
            && self.brakes.in_force(cgroup).is_none();
        let is_slow = memory.is_slow && !opens;
        let rest = if is_slow { SETTLED_SLOWLY_AFTER } else { SETTLED_AFTER };
        let has_settled = memory.short.is_none()
            && (!is_slow || memory.limit_since + rest <= self.now)
            && (opens || !awaits_brake)
            && memory.last_want.is_none_or(|(at, _)| at + rest <= self.now);
        if !has_settled || !container.is_idle() || container.spec().opening.is_some() == opens {
            return None;
        }
        let cause = match opens {
            true => "opening, as its rule, its `run` or its pod asks for that",
            false => "closing, as it has settled",
        };
        let request =
            self.limit_request(cgroup, &Resource::Memory, memory.limit.0, cause.into())?;
        self.containers.get_mut(cgroup)?.push_request(Request { opens: Some(opens), ..request });
        Some(())
    }

    /// Closes a container that has been held back in vain, so that its brake can be lifted. The kernel
    /// then holds it to a limit that is at least its own.
    pub(super) fn sync_stop(&mut self, cgroup: &CgroupPath) -> Option<()> {
        let (memory, container) = (self.autoscaler.memory(cgroup)?, self.containers.get(cgroup)?);
        let is_due = memory.short.as_ref()?.until <= self.now
            && memory.mode != RescueMode::HeadStart
            && self.denial(cgroup).is_some();
        if !is_due || !container.is_idle() || container.spec().opening.is_none() {
            return None;
        }
        let cause = "closing, as it can have no more".to_owned();
        // What one has taken while nothing held it back is not for the agent to cut off.
        let is_stop = !memory.may_be_ahead;
        let request = match is_stop {
            true if self.autoscaler.scaled.get(cgroup)?.stop_retry.is_due(self.now) => {
                let overrides = rescaled(&container.spec().size, &Resource::Memory, memory.limit.0);
                Request::new(Origin::Autoscale, cause, Change { overrides, ..Change::default() })
            }
            true => return None,
            false => self.limit_request(cgroup, &Resource::Memory, memory.limit.0, cause)?,
        };
        let manner = Manner { is_stop, ..Manner::default() };
        let request = Request { opens: Some(false), is_take_back: true, manner, ..request };
        self.containers.get_mut(cgroup)?.push_request(request);
        Some(())
    }
}
