//! When there is not room for all: who goes first, whose loan is taken back, and who stops.
//!
//! What a container has beyond its own limit is lent. Stopping one only lifts its brake, so that the
//! kernel holds it to a limit that is at least its own: it fares no worse than without the agent.

use std::cmp::Reverse;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Resource};

use super::growth::Denial;
use super::memory::Short;
use crate::control::container::Container;
use crate::control::request::Request;
use crate::control::{Controller, Effect, Origin};
use crate::policy::Refusal;
use crate::policy::autoscale::RescueMode;
use crate::policy::need::cache_in_doubt;
use crate::policy::queue::Class;
use crate::policy::shrink::Footprint;
use crate::policy::vector::Vector;

/// For this long after it has wanted more, a container is taken to be still growing. With a slow
/// owner, growing again is dear.
const GROWING: Nanos = Nanos(1_000_000_000);
const GROWING_SLOWLY: Nanos = Nanos(60_000_000_000);

/// How long a container waits beside memory that another may come to use. Its brake buys little more.
const YIELD_TIMEOUT: Nanos = Nanos(1_500_000_000);

/// How long those that are stopped get to free their memory, before others are.
const STOP_INTERVAL: Nanos = Nanos(400_000_000);

/// How soon a process that has joined the first victim's cgroup gets its score too.
const VICTIM_INTERVAL: Nanos = Nanos(5_000_000_000);

/// A take-back that is stuck must not keep its brake low for good.
const TAKE_BACK_TIMEOUT: Nanos = Nanos(2_000_000_000);

/// A loan that is being taken back. The brake goes down first, in case a burst comes just then.
#[derive(Clone, Copy)]
pub struct Returning {
    pub limit: Bytes,
    pub until: Nanos,
    is_asked: bool,
}

impl Controller {
    pub(super) fn lent(&self, cgroup: &CgroupPath) -> Bytes {
        let of = Resource::Memory;
        let limits = self.state_of(cgroup).and_then(|it| it.limit(&of).zip(it.own.get(&of)));
        Bytes(limits.map_or(0, |(limit, own)| limit.saturating_sub(own)))
    }

    /// Whatever is not managed may grow after a loan was made. If the node then runs out, the OOM killer
    /// must take a container that depends on its loan, and not the largest.
    pub(super) fn choose_victim(&mut self, cgroup: &CgroupPath, held: Footprint) -> Option<()> {
        let (lent, keeps_size) = (self.lent(cgroup), self.capabilities(cgroup).keeps_size);
        let scaled = self.autoscaler.scaled.get_mut(cgroup).filter(|_| !keeps_size)?;
        let memory = scaled.memory.as_mut()?;
        let has_loan = lent > Bytes(0);
        let is_first = has_loan && held.unreclaimable() > memory.limit.saturating_sub(lent);
        let has_changed =
            memory.is_first_victim.replace(is_first).map_or(has_loan, |was| was != is_first);
        if has_changed || is_first && self.now >= memory.victim_set_at + VICTIM_INTERVAL {
            memory.victim_set_at = self.now;
            self.effects.push(Effect::SetFirstVictim(scaled.key.clone(), is_first));
        }
        if has_changed && is_first {
            self.watch_node(Nanos(0));
        }
        Some(())
    }

    fn class_of(&self, cgroup: &CgroupPath) -> Class {
        self.state_of(cgroup).map(|it| it.spec.class).unwrap_or_default()
    }

    /// The lowest goes first. Those that are held back do, and among them it goes by class, by how much
    /// of its fair share the queue has, by what the container has borrowed, and by age.
    fn rank(&self, cgroup: &CgroupPath) -> impl Ord + use<> {
        let short = self.autoscaler.memory(cgroup).and_then(|it| it.short.as_ref());
        let is_held = short.is_some_and(|it| self.now < it.until);
        (
            !is_held,
            self.class_of(cgroup) == Class::Opportunistic,
            self.ledger.share_used(cgroup, &Resource::Memory),
            self.lent(cgroup),
            self.state_of(cgroup).and_then(|it| it.cgroup_id),
        )
    }

    /// The containers that are held back for want of room.
    pub(super) fn stalled(&self) -> impl Iterator<Item = (&CgroupPath, &Short)> {
        self.autoscaler.memories().filter_map(|(cgroup, it)| Some((cgroup, it.stall(self.now)?)))
    }

    /// What must be left within `top` for those that go before a container.
    pub(super) fn wanted_ahead_of(&self, cgroup: &CgroupPath, top: &CgroupPath) -> Bytes {
        let mut rivals = self
            .stalled()
            .filter(|(it, short)| *it != cgroup && short.within.as_ref() == Some(top))
            .peekable();
        let rank = rivals.peek().map(|_| self.rank(cgroup));
        let waiting: Bytes =
            rivals.filter(|(it, _)| Some(self.rank(it)) < rank).map(|(_, it)| it.lacks).sum();

        // While a guaranteed container is growing, one that is not and can wait leaves it all that it
        // may come to ask for.
        let can_wait = self.autoscaler.memory(cgroup).is_some_and(|it| {
            let has_waited =
                it.short.as_ref().is_some_and(|it| it.since + YIELD_TIMEOUT <= self.now);
            it.mode != RescueMode::HeadStart && !has_waited
        });
        if self.class_of(cgroup) == Class::Guaranteed || !can_wait {
            return waiting;
        }
        let growing = self.autoscaler.scaled.iter().filter_map(|(other, scaled)| {
            let memory = scaled.memory.as_ref()?;
            let ceiling = scaled.scaling.max.get(&Resource::Memory)?;
            let is_growing = memory.grew_at.is_some_and(|at| self.now < at + GROWING);
            (is_growing && other.is_within(top) && self.class_of(other) == Class::Guaranteed)
                .then(|| Bytes(ceiling).saturating_sub(memory.limit))
        });
        waiting + growing.sum()
    }

    /// Looks again at those that lack memory, in their order.
    pub(super) fn serve_short(&mut self) {
        let lacking = self.autoscaler.memories().filter(|(_, it)| it.lacks() > Bytes(0));
        let mut lacking = Vec::from_iter(lacking.map(|(cgroup, _)| cgroup.clone()));
        lacking.sort_by_cached_key(|cgroup| self.rank(cgroup));
        lacking.iter().for_each(|cgroup| self.read_memory(cgroup));
    }

    /// All that the containers have asked for in vain.
    pub(super) fn lacking(&self) -> Bytes {
        self.autoscaler.memories().map(|(_, it)| it.lacks()).sum()
    }

    /// The memory that the ledger lacks for the requests in its queues.
    pub(super) fn queued_shortfall(&self) -> Bytes {
        Bytes(self.ledger.backlog().1.excess_over(&self.ledger.free()).amount(&Resource::Memory))
    }

    /// Then what it has asked for is out of date, as after a kill, and no reason to take a loan back.
    fn has_loan_to_spare(&self, cgroup: &CgroupPath) -> bool {
        self.limit_without_loan(cgroup, true).is_some()
    }

    /// The denial stays, since it explains a kill that may be reported later.
    fn withdraw_stale_steps(&mut self) {
        let awaits_memory = |cgroup: &CgroupPath| {
            self.containers.get(cgroup).and_then(Container::waiting).is_some_and(|it| {
                it.origin() == Origin::Autoscale
                    && it.pending.target.types.contains(&Resource::Memory)
            })
        };
        let stale = self.autoscaler.memories().map(|(cgroup, _)| cgroup);
        let stale = stale.filter(|it| awaits_memory(it) && self.has_loan_to_spare(it));
        for cgroup in Vec::from_iter(stale.cloned()) {
            self.withdraw(&cgroup, Refusal::Cancelled);
            self.sync_ledger(&cgroup);
        }
    }

    pub(super) fn denial(&self, cgroup: &CgroupPath) -> Option<Denial> {
        Some(self.autoscaler.scaled.get(cgroup)?.denials.get(&Resource::Memory)?.0)
    }

    /// Acts on a fresh measurement. Only those who have been denied on an earlier one count, since
    /// the others may find room in this.
    pub(super) fn share_room(&mut self) {
        self.withdraw_stale_steps();
        let denied = self.autoscaler.memories().filter(|(it, _)| self.denial(it).is_some());
        let lacking =
            denied.filter(|(it, _)| !self.has_loan_to_spare(it)).map(|(_, it)| it.lacks());
        let lacking = lacking.sum::<Bytes>().max(self.queued_shortfall()).max(self.overdraft());
        let stalled = self.stalled().filter(|(it, _)| !self.has_loan_to_spare(it));
        let mut stalled = Vec::from_iter(stalled.filter_map(|(cgroup, short)| {
            Some((
                short.within.clone(),
                self.rank(cgroup),
                cgroup.clone(),
                short.lacks,
                self.denial(cgroup)?,
            ))
        }));
        self.take_back(&CgroupPath::root(), lacking, true);

        stalled.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
        for group in stalled.chunk_by(|a, b| a.0 == b.0) {
            let [(within, _, first, _, denial), ..] = group else { continue };
            let denial = if within.is_some() { self.measured_denial(first) } else { Some(*denial) };
            // If the first fits now, or only has to let others pass, there may yet be enough for all.
            if denial.is_some_and(|it| it != Denial::Outranked) {
                let group = Vec::from_iter(group.iter().map(|it| (it.2.clone(), it.3)));
                self.make_room(within.as_ref().unwrap_or(&CgroupPath::root()), &group);
            }
        }
    }

    /// For containers that are held back, in their order, each with what it lacks.
    fn make_room(&mut self, within: &CgroupPath, stalled: &[(CgroupPath, Bytes)]) {
        let [(first, _), rest @ ..] = stalled else { return };
        let mut lacking: Bytes = stalled.iter().map(|(_, lacks)| *lacks).sum();
        // Preventing a kill matters more than another's borrowed cache.
        let is_coming =
            self.take_back(within, lacking, true) || self.take_back(within, lacking, false);
        if is_coming
            || self.awaits_a_loan(first, within)
            || self.now < self.autoscaler.room.stopped_at + STOP_INTERVAL
        {
            return;
        }
        let mut freed = Bytes(0);
        for (cgroup, lacks) in rest.iter().rev() {
            // One that is promised nothing makes way for one that is, even if it has no loan.
            let is_outclassed = self.class_of(cgroup) != self.class_of(first);
            let lent = self.lent(cgroup);
            let Some(memory) = self.autoscaler.memory_mut(cgroup) else { continue };
            let frees = if is_outclassed { memory.limit } else { lent };
            if let Some(short) =
                memory.short.as_mut().filter(|_| frees > Bytes(0) && freed < lacking)
            {
                (short.until, self.autoscaler.room.stopped_at) = (self.now, self.now);
                freed += frees;
                self.touch(cgroup);
            }
            // Nobody is stopped for the sake of one that comes after it.
            lacking = lacking.saturating_sub(*lacks);
        }
    }

    /// Whether a container has only just been held back, beside a borrower that may have stopped
    /// growing. What that leaves unused can be had in a moment.
    fn awaits_a_loan(&self, cgroup: &CgroupPath, within: &CgroupPath) -> bool {
        let is_recent = |at: Nanos| self.now < at + GROWING;
        let short = self.autoscaler.memory(cgroup).and_then(|it| it.short.as_ref());
        short.is_some_and(|it| is_recent(it.since))
            && self.autoscaler.memories().any(|(other, it)| {
                let is_settling =
                    it.short.is_none() && it.last_want.is_some_and(|(at, _)| is_recent(at));
                is_settling && other.is_within(within) && self.lent(other) > Bytes(0)
            })
    }

    /// Takes back this much of what lies unused within `top`, the largest loans first. Says whether
    /// any is on its way.
    pub(super) fn take_back(
        &mut self,
        top: &CgroupPath,
        amount: Bytes,
        spares_cache: bool,
    ) -> bool {
        let within = || self.autoscaler.memories().filter(|(cgroup, _)| cgroup.is_within(top));
        let returning =
            within().filter_map(|(_, it)| Some(it.limit.saturating_sub(it.returning?.limit)));
        let mut coming: Bytes = returning.sum();
        let mut loans =
            Vec::from_iter(within().filter(|_| coming < amount).filter_map(|(cgroup, it)| {
                let limit = self.limit_without_loan(cgroup, spares_cache)?;
                Some((Reverse(it.limit.saturating_sub(limit)), cgroup.clone(), limit))
            }));
        loans.sort();
        for (Reverse(unused), cgroup, limit) in loans {
            let until = self.now + TAKE_BACK_TIMEOUT;
            if let Some(memory) = self.autoscaler.memory_mut(&cgroup).filter(|_| coming < amount) {
                memory.returning = Some(Returning { limit, until, is_asked: false });
                coming += unused;
                self.touch(&cgroup);
            }
        }
        coming > Bytes(0)
    }

    /// The lower limit that would serve a borrower, if it can be given that now.
    fn limit_without_loan(&self, cgroup: &CgroupPath, spares_cache: bool) -> Option<Bytes> {
        let (memory, container) = (self.autoscaler.memory(cgroup)?, self.containers.get(cgroup)?);
        let (measured_at, measured) = self.autoscaler.room.measured.as_ref()?;
        let state = *measured.containers.get(cgroup)?;
        let own = container.state().own.get(&Resource::Memory)?;
        let in_doubt = cache_in_doubt(state.refaulted, state.mapped, state.cache);
        let spared = if spares_cache { self.hot_cache(cgroup).max(in_doubt) } else { Bytes(0) };
        let (footprint, limit) = (Footprint::from(state), memory.limit);
        let lower = memory.mode.limit_for(footprint.need(spared) + memory.outside).max(Bytes(own));

        let growing = if memory.is_slow { GROWING_SLOWLY } else { GROWING };
        let has_settled = memory.last_want.is_none_or(|(at, needed)| {
            at + growing <= *measured_at
                || at < *measured_at && footprint.need(Bytes(0)).0 < needed.0 / 2
        });
        let is_free = container.is_idle() && memory.returning.is_none();
        let is_worth_it = lower < limit && (lower.0 == own || lower.0 <= limit.0 - limit.0 / 16);
        if !(has_settled && is_free && is_worth_it) {
            return None;
        }
        self.limit_request(cgroup, &Resource::Memory, lower.0, String::new()).and(Some(lower))
    }

    /// Takes a take-back a step further.
    pub(super) fn sync_take_back(&mut self, cgroup: &CgroupPath) -> Option<()> {
        let memory = self.autoscaler.memory(cgroup)?;
        let (returning, is_idle) = (memory.returning?, self.containers.get(cgroup)?.is_idle());
        let high = memory.mode.below(returning.limit).high;
        let next = if returning.until <= self.now || returning.is_asked && is_idle {
            None
        } else if !returning.is_asked
            && is_idle
            && (high.is_none() || high == self.brakes.in_force(cgroup))
        {
            let cause =
                "autoscaling, as another needs the memory that it has left unused".to_owned();
            let request = self.limit_request(cgroup, &Resource::Memory, returning.limit.0, cause);
            let container = self.containers.get_mut(cgroup)?;
            request.map(|request| {
                container.push_request(Request { is_take_back: true, ..request });
                Returning { is_asked: true, ..returning }
            })
        } else {
            Some(returning)
        };
        self.autoscaler.memory_mut(cgroup)?.returning = next;
        Some(())
    }
}
