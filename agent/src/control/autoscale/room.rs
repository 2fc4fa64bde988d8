//! How far a container can grow into memory that is really free.
//!
//! Room is what the node and each capped cgroup above have available, less a reserve, and less what
//! the others have been promised or lent and do not use yet. As long as everyone stays within their
//! claims, growth then cannot make the node run out.
//!
//! Most rescues find enough even if no other container were using any of its claim. Only the others
//! wait for a measurement.

use std::collections::BTreeMap;

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Nanos, Readings, Resource, Snapshot};

use super::growth::Denial;
use crate::control::container::Container;
use crate::control::{Controller, Effect, MemoryReading, Origin, RoomReading, Timer};
use crate::policy::MIB;
use crate::policy::autoscale::{RescueMode, rescaled};
use crate::policy::need::cache_in_doubt;
use crate::policy::shrink::Footprint;
use crate::policy::vector::Vector;

/// How often the room is measured while a container is held back for it, and otherwise at most.
const URGENT_INTERVAL: Nanos = Nanos(100_000_000);
const INTERVAL: Nanos = Nanos(900_000_000);

/// For how long a measurement serves a container that can wait for another, and one that cannot.
const LASTS_WITH_BRAKE: Nanos = Nanos(500_000_000);
const LASTS: Nanos = Nanos(3_000_000_000);

/// How often the limits above a container are looked at, even while it needs no room.
const CAPS_LAST: Nanos = Nanos(60_000_000_000);

/// What is being measured. The node's own figure is cheap, and often settles the question.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Node,
    Containers,
}

#[derive(Default)]
pub struct Room {
    /// The memory that each container may take without asking, by promise or by loan.
    claims: BTreeMap<CgroupPath, Bytes>,
    /// The cache that is in use outside those containers, which the kernel counts as available.
    others_cache: Bytes,
    pub measured: Option<(Nanos, RoomReading)>,
    pub measuring: Option<Scope>,
    /// When containers were last stopped, so that others could have their memory.
    pub stopped_at: Nanos,
}

impl Controller {
    /// Keeps a container's claim in line with it.
    pub(in crate::control) fn sync_claim(&mut self, cgroup: &CgroupPath) {
        let claim = self.containers.get(cgroup).map_or(Bytes(0), |it| self.claim(cgroup, it));
        let claims = &mut self.autoscaler.room.claims;
        let old = match claim {
            Bytes(0) => claims.remove(cgroup),
            _ => claims.insert(cgroup.clone(), claim),
        };
        if old.is_some_and(|old| claim < old) {
            self.serve_short();
        }
    }

    fn claim(&self, cgroup: &CgroupPath, container: &Container) -> Bytes {
        let of = Resource::Memory;
        // A capacity above the machine's makes promises that nothing could keep.
        let is_honest = self.ledger.capacity().amount(&of) <= self.machine.amount(&of);
        let promised = if is_honest { self.ledger.held(cgroup).amount(&of) } else { 0 };
        // What it has given back as slack is not for lending, as it could not be got back from a user.
        let (own, limit) = (container.state().own_limit(&of), container.limit(&of));
        let own_request = self.own_request(cgroup, container).filter(|_| promised > 0);
        let promised = promised.max(own_request.unwrap_or(0));
        let steps = container.operation().map(|it| &it.target).into_iter();
        let steps = steps.chain(container.waiting().map(|it| &it.pending.target));
        let steps = steps.filter(|it| it.origin == Origin::Autoscale);
        let limits = steps.filter_map(|it| it.spec.size.limits.get(&of).and_then(Limit::amount));
        let lent = limits.chain(limit).max().filter(|it| Some(*it) > own);
        Bytes(promised.max(lent.unwrap_or(0)))
    }

    /// The memory request that a container would have if it had given no slack back.
    fn own_request(&self, cgroup: &CgroupPath, container: &Container) -> Option<u64> {
        let (of, state) = (Resource::Memory, container.state());
        let recorded = state.own_requests.get(&of);
        // Others resize a pod's container too, so there the record is only a last resort.
        if self.moves_limit_alone(cgroup, &of) {
            let floor = state.spec.policy.autoscale.as_ref()?.min.amount(&of);
            return recorded.filter(|request| floor < *request);
        }
        recorded.filter(|_| !self.capabilities(cgroup).keeps_size).or_else(|| {
            rescaled(&state.spec.size.resolved(), &of, state.own.get(&of)?).requests.get(&of)
        })
    }

    /// The limits of the scaled containers that have no claim, as opportunistic ones, and have not run
    /// into them yet. They may add up to more than the node, so only so much is left for them.
    fn expected_to_fill(&self) -> impl Iterator<Item = (&CgroupPath, Bytes)> {
        let limits = self.autoscaler.memories().map(|(cgroup, it)| (cgroup, it.limit));
        limits.filter(|(it, _)| {
            !self.autoscaler.room.claims.contains_key(*it) && self.denial(it).is_none()
        })
    }

    pub(super) fn reserve(&self) -> Bytes {
        let usual = (self.machine.amount(&Resource::Memory) / 20).clamp(64 * MIB, 2048 * MIB);
        self.config.node.reserve.unwrap_or(Bytes(usual))
    }

    /// The limit to ask for, of at `least` this and at `most` that, and the highest for which there is
    /// room, with why not more. Absent while there is none, and some may be about to be found.
    pub(super) fn find_room(
        &mut self,
        reading: &MemoryReading,
        least: Bytes,
        most: Bytes,
    ) -> Option<(Bytes, (u64, Denial))> {
        let (cgroup, now, of) = (&reading.cgroup.path, self.now, Resource::Memory);
        let scaled = self.autoscaler.scaled.get(cgroup)?;
        let ceiling = scaled.ceiling(&of)?;
        let ([least, most], limit) =
            ([least, most].map(|it| it.min(Bytes(ceiling))), scaled.memory.as_ref()?.limit);
        let usable = reading.available + Footprint::from(reading.memory).unreclaimable();
        let (room, denial, within) = self.highest_limit(cgroup, usable);
        let room = match room {
            _ if room >= most => room,
            _ if room >= limit + self.least_step(cgroup, limit) => Bytes(room.0 - room.0 % MIB),
            _ => limit,
        };
        // It would have its own limit without the agent, whatever is free.
        let room = room.max(Bytes(self.state_of(cgroup)?.own_limit(&of)?));
        let grantable = self.grantable_limit(cgroup, &of, &[]).max(self.assured_limit(cgroup, &of));
        let granted = room.min(Bytes(grantable));

        let top = if room <= limit { within.clone() } else { CgroupPath::root() };
        let memory = self.autoscaler.memory_mut(cgroup)?;
        let lacks = if granted > limit { Bytes(0) } else { least.saturating_sub(limit) };
        match &mut memory.short {
            Some(short) => (short.lacks, short.within) = (lacks, (room <= limit).then_some(within)),
            None => memory.cache_lacks = lacks,
        }
        let interval = if memory.stall(now).is_some() { URGENT_INTERVAL } else { INTERVAL };
        if granted < most && limit < most {
            let is_known = self.measurement(cgroup).is_some();
            self.seek_room(if is_known { interval } else { Nanos(0) });
            // What the others have taken since the measurement counts twice, until the next one.
            let is_sure = is_known && (room > limit || self.measured_denial(cgroup).is_some());
            if granted <= limit && (!is_sure || self.take_back(&top, self.lacking(), true)) {
                return None;
            }
        }
        // Small steps keep all alive that can be, and leave the least unused in the wrong place.
        Some((if self.is_contended(cgroup) { least } else { most }, (room.0, denial)))
    }

    fn is_contended(&self, cgroup: &CgroupPath) -> bool {
        self.stalled().any(|(other, _)| other != cgroup)
    }

    /// The smallest growth worth granting. Tiny steps would each be an event and prolong a stall in vain.
    /// Under contention they are granted anyway, so that nobody is stopped while some memory is free.
    fn least_step(&self, cgroup: &CgroupPath, limit: Bytes) -> Bytes {
        // Each step starts a stall's time anew, so under a watchdog or a probe it has to end the stall.
        if self.state_of(cgroup).and_then(|it| it.terms?.tolerance).is_some() {
            return Bytes(limit.0 / 8);
        }
        Bytes(if self.is_contended(cgroup) { MIB } else { (limit.0 / 32).max(MIB) })
    }

    /// The last measurement, if it is fresh enough for this container and has it.
    fn measurement(&self, cgroup: &CgroupPath) -> Option<&RoomReading> {
        let can_wait = self.autoscaler.memory(cgroup)?.mode != RescueMode::HeadStart;
        let lasts = if can_wait { LASTS_WITH_BRAKE } else { LASTS };
        let (at, reading) = self.autoscaler.room.measured.as_ref()?;
        (self.now < *at + lasts && reading.containers.contains_key(cgroup)).then_some(reading)
    }

    /// Why the last measurement has no room for a container's next step, if it has none.
    pub(super) fn measured_denial(&self, cgroup: &CgroupPath) -> Option<Denial> {
        let memory =
            self.autoscaler.memory(cgroup).filter(|_| self.measurement(cgroup).is_some())?;
        let (room, denial, _) = self.highest_limit(cgroup, Bytes(u64::MAX));
        (room < memory.limit + self.least_step(cgroup, memory.limit).min(memory.lacks()))
            .then_some(denial)
    }

    /// The highest limit for which there is room, why there is no more, and within which cgroup.
    /// `usable` is what the container holds now, and what the node has available.
    fn highest_limit(&self, cgroup: &CgroupPath, usable: Bytes) -> (Bytes, Denial, CgroupPath) {
        let measured = self.measurement(cgroup);
        let used = |it: &CgroupPath| {
            let state = measured.and_then(|measured| measured.containers.get(it));
            state.map_or(Bytes(0), |state| Footprint::from(*state).unreclaimable())
        };
        // Another container that takes or frees memory moves as much out of its claim or into it. So
        // an earlier measurement holds, unless something else has taken memory since.
        let node = measured.map_or(usable, |it| usable.min(it.available + used(cgroup)));
        let node = node.saturating_sub(self.reserve() + self.autoscaler.room.others_cache);
        let mut pools = vec![(CgroupPath::root(), node, Denial::NodeFull)];

        // Only a measurement shows a `memory.high` above.
        let last = self.autoscaler.room.measured.as_ref();
        let was_capped = |it: &CgroupPath| last.is_some_and(|(_, last)| last.caps.contains_key(it));
        let has_caps = self.autoscaler.scaled.get(cgroup).is_some_and(|it| {
            it.caps.get(&Resource::Memory).is_some()
                || cgroup.ancestors().skip(1).any(|above| was_capped(&above))
                || self.snapshot.is_none() && cgroup.depth() > 1
        });
        match measured {
            _ if self.capabilities(cgroup).keeps_size => {
                let pool = self.before_eviction(cgroup).map(|it| it.saturating_sub(self.reserve()));
                pools.extend(pool.map(|it| (CgroupPath::root(), it, Denial::Eviction)));
            }
            None if has_caps => return (Bytes(0), Denial::CappedAbove, CgroupPath::root()),
            None => {}
            Some(measured) => pools.extend(cgroup.ancestors().skip(1).filter_map(|above| {
                let (limit, usage) = *measured.caps.get(&above)?;
                let others = usage.saturating_sub(used(cgroup));
                // Where it is alone, there is nobody to keep a reserve for.
                let reserve = self.reserve().min(Bytes(limit.0 / 16)).min(others);
                Some((above, limit.saturating_sub(others + reserve), Denial::CappedAbove))
            })),
        }

        let limit = self.autoscaler.memory(cgroup).map_or(Bytes(0), |it| it.limit);
        let of = Resource::Memory;
        let most_expected =
            Bytes(self.ledger.capacity().amount(&of).min(self.machine.amount(&of)) / 4);
        let each = pools.into_iter().map(|(top, pool, denial)| {
            let is_rival = |it: &CgroupPath| {
                it.is_within(&top) && !it.is_within(cgroup) && !cgroup.is_within(it)
            };
            let claims = self.autoscaler.room.claims.iter().filter(|(it, _)| is_rival(it));
            let claimed: Bytes = claims.map(|(it, claim)| claim.saturating_sub(used(it))).sum();
            let expected = self.expected_to_fill().filter(|(it, _)| is_rival(it));
            let expected: Bytes = expected.map(|(it, limit)| limit.saturating_sub(used(it))).sum();
            let free = pool.saturating_sub(claimed + expected.min(most_expected));
            let ahead = self.wanted_ahead_of(cgroup, &top);
            let is_outranked = ahead > Bytes(0) && free >= limit + Bytes(limit.0 / 8);
            (free.saturating_sub(ahead), if is_outranked { Denial::Outranked } else { denial }, top)
        });
        each.min_by_key(|(highest, ..)| *highest).unwrap_or((
            limit,
            Denial::NodeFull,
            CgroupPath::root(),
        ))
    }

    /// The highest limit with which a container can begin, by what the last snapshot shows in use.
    pub(in crate::control) fn room_to_start(&self, cgroup: &CgroupPath) -> u64 {
        let used = |it: &CgroupPath| {
            let readings = self.snapshot.as_ref()?.get(it)?.readings;
            readings.need.map(|it| it.now).or(readings.memory?.working_set)
        };
        let tops = self.snapshot.iter().flat_map(|it| &it.cgroups).map(|it| &it.cgroup);
        let taken: Bytes = tops.filter(|it| it.depth() == 1).filter_map(used).sum();
        let claims = self.autoscaler.room.claims.iter().filter(|(it, _)| *it != cgroup);
        let claimed: Bytes =
            claims.map(|(it, claim)| claim.saturating_sub(used(it).unwrap_or_default())).sum();
        let usable =
            Bytes(self.machine.amount(&Resource::Memory)) + used(cgroup).unwrap_or_default();
        let free = usable.saturating_sub(taken).min(self.before_eviction(cgroup).unwrap_or(usable));
        let room = free.saturating_sub(claimed + self.reserve()).0;
        (room - room % MIB).min(self.memory_cap(cgroup))
    }

    /// Has the room measured, unless that was done within `interval`.
    fn seek_room(&mut self, interval: Nanos) {
        let room = &self.autoscaler.room;
        if room.measuring.is_some() {
            return;
        }
        if let Some((at, _)) = room.measured.as_ref().filter(|(at, _)| self.now < *at + interval) {
            return self.timers.set(Timer::Room, *at + interval);
        }
        let is_of_note =
            |cgroup| room.claims.contains_key(cgroup) || self.autoscaler.memory(cgroup).is_some();
        let containers = self.containers.iter().filter(|(cgroup, _)| is_of_note(*cgroup));
        let keys = containers.filter_map(|(cgroup, it)| it.key(cgroup)).collect();
        self.effects.push(Effect::MeasureRoom(keys));
        self.autoscaler.room.measuring = Some(Scope::Containers);
    }

    pub(in crate::control) fn seek_room_for_stalled(&mut self) {
        if self.stalled().next().is_some() {
            self.seek_room(URGENT_INTERVAL);
        }
    }

    fn all_lent(&self) -> Bytes {
        self.autoscaler.memories().map(|(it, _)| self.lent(it)).sum()
    }

    /// By how much the loans that lie unused pass what the node has free, beyond its reserve.
    pub(super) fn overdraft(&self) -> Bytes {
        let Some((_, measured)) = &self.autoscaler.room.measured else { return Bytes(0) };
        let unused = measured.containers.iter().filter_map(|(cgroup, state)| {
            let limit = self.autoscaler.memory(cgroup)?.limit;
            Some(
                limit
                    .saturating_sub(Footprint::from(*state).unreclaimable())
                    .min(self.lent(cgroup)),
            )
        });
        unused.sum::<Bytes>().saturating_sub(measured.available.saturating_sub(self.reserve()))
    }

    /// Cache that is hot, or else in doubt. Whole files are mapped and hardly read, so that guess is bounded.
    fn others_cache(&self, snapshot: &Snapshot) -> Bytes {
        let is_ours = |it: &CgroupPath| {
            self.autoscaler.room.claims.contains_key(it) || self.autoscaler.memory(it).is_some()
        };
        let outside = |amount: fn(&Readings) -> Option<Bytes>| {
            let sum = |counts: &dyn Fn(&CgroupPath) -> bool| -> Bytes {
                let samples = snapshot.cgroups.iter().filter(|it| counts(&it.cgroup));
                samples.filter_map(|it| amount(&it.readings)).sum()
            };
            sum(&|it| it.depth() == 1).saturating_sub(sum(&is_ours))
        };
        let most = Bytes(self.machine.amount(&Resource::Memory) / 4);
        let in_doubt = outside(|it| {
            it.memory_split.and_then(|it| cache_in_doubt(it.refaulted, it.mapped, it.reclaimable))
        });
        outside(|it| Some(it.need?.hot)).max(in_doubt.min(most))
    }

    /// A container without a brake cannot wait for a measurement. Neither a queue raises an alarm, nor
    /// a process that takes the memory which a loan has counted on.
    pub(super) fn review_room(&mut self, snapshot: &Snapshot) {
        if self.autoscaler.memories().next().is_some() {
            self.autoscaler.room.others_cache = self.others_cache(snapshot);
        }
        let last = self.autoscaler.room.measured.as_ref();
        let last = last.filter(|(at, _)| self.now < *at + CAPS_LAST);
        let lacks_caps = self.autoscaler.memories().any(|(it, _)| {
            it.depth() > 1 && last.is_none_or(|(_, last)| !last.containers.contains_key(it))
        });
        let cannot_wait = self
            .autoscaler
            .memories()
            .any(|(_, it)| it.mode == RescueMode::HeadStart && it.trend.is_none());
        let has_lent = self.all_lent() > Bytes(0);
        if cannot_wait || lacks_caps || has_lent && self.queued_shortfall() > Bytes(0) {
            self.seek_room(INTERVAL);
        } else if has_lent && self.autoscaler.room.measuring.is_none() {
            self.autoscaler.room.measuring = Some(Scope::Node);
            self.effects.push(Effect::MeasureRoom(Vec::new()));
        }
    }

    pub(in crate::control) fn room_measured(&mut self, reading: RoomReading) {
        if self.autoscaler.room.measuring.take() == Some(Scope::Containers) {
            self.autoscaler.room.measured = Some((self.now, reading));
            self.share_room();
        } else if reading.available < self.reserve() + self.all_lent() {
            self.seek_room(INTERVAL);
        }
        self.serve_short();
    }
}
