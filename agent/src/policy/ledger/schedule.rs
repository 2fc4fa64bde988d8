//! Grants what fits, in the order of fairness.
//!
//! The first request that does not fit is reserved: those behind it get only what it does not need.
//! An increase keeps its reservation until it is granted. A launch keeps it only while it is first in
//! line, or a queue with a backlog would take what another's tasks give back.

use cgwarden_common::model::{CgroupPath, Resource, Resources};

use super::entry::Entry;
use super::tree::QueueState;
use super::{Ledger, Wait};
use crate::policy::queue::QueueName;
use crate::policy::vector::Vector;

impl Ledger {
    /// Returns each container that has been granted its request, with the request's version.
    pub fn schedule(&mut self) -> Vec<(CgroupPath, u64)> {
        std::iter::from_fn(|| self.grant_next()).collect()
    }

    fn grant_next(&mut self) -> Option<(CgroupPath, u64)> {
        let free = self.free();
        let keeps =
            |entry: &Entry| !entry.held().is_empty() && self.over_max(entry, false).is_none();
        self.reserved = self.reserved.clone().filter(|holder| keeps(&self.entries[holder]));
        if let Some(holder) =
            self.reserved.clone().filter(|holder| self.entries[holder].wanted().fits_in(&free))
        {
            return self.grant(holder);
        }
        loop {
            // With nothing free that it wants, there is nothing to set aside yet.
            let may_reserve = |entry: &Entry| {
                self.reserved.is_none() && entry.wanted().iter().any(|(of, _)| free.amount(&of) > 0)
            };
            let is_next = |container: &_| match self.obstacle(container, &free) {
                None => true,
                Some(Wait::Room { .. }) => may_reserve(&self.entries[container]),
                Some(_) => false,
            };
            let next = self.tree.find(|node| self.is_promising(node, &free), is_next)?.clone();
            if self.obstacle(&next, &free).is_none() {
                return self.grant(next);
            }
            self.reserved = Some(next);
        }
    }

    /// Whether a request in `node` might be granted or reserved, going by the least that they want.
    /// On a full node this spares a look at each of them.
    fn is_promising(&self, node: &QueueState, free: &Resources) -> bool {
        let fits = |room: &Resources| node.least_wanted().all(|(of, it)| it <= room.amount(of));
        let Some(holder) = &self.reserved else {
            return fits(free) || node.demand.keys().any(|of| free.amount(of) > 0);
        };
        let is_below_minimum = |it: &QueueState| !it.queue.min.fits_in(&it.held);
        fits(&free.excess_over(&self.entries[holder].wanted()))
            || fits(free)
                && (node.has_minimum_below || self.tree.path_from(node).any(is_below_minimum))
    }

    fn grant(&mut self, container: CgroupPath) -> Option<(CgroupPath, u64)> {
        let entry = &self.entries[&container];
        let (ask, takes_room) = (entry.request.as_ref()?.ask.clone(), !entry.wanted().is_empty());
        if takes_room {
            self.note_overtaking(&container, &entry.queue.clone());
        }
        self.cancel(&container);
        self.amend(&container, |entry| drop(entry.grants.insert(ask.version, ask.target)));
        Some((container, ask.version))
    }

    /// Notes that `container` gets room before the request that has waited longest in `queue`.
    pub fn note_overtaking(&mut self, container: &CgroupPath, queue: &QueueName) {
        let oldest = self.tree.nodes[self.tree.index(queue)].waiting.values().next();
        if let Some(oldest) = oldest.filter(|oldest| *oldest != container).cloned() {
            self.amend(&oldest, |entry| {
                if let Some(request) = &mut entry.request {
                    request.overtaken += 1;
                }
            });
        }
    }

    /// The most that a container could hold under its queues' maximums, whatever the node has.
    pub fn most_for(&self, container: &CgroupPath, resource: &Resource) -> u64 {
        let queues =
            self.entries.get(container).into_iter().flat_map(|it| self.tree.path(&it.queue));
        let room = queues.filter_map(|it| it.room(resource)).min();
        room.map_or(u64::MAX, |room| room + self.held(container).amount(resource))
    }

    /// How much more of `resource` a container could have now. Where `rivals` or waiting requests
    /// want it too, that is no more than its queue's fair share.
    pub fn room_for(
        &self,
        container: &CgroupPath,
        resource: &Resource,
        rivals: &[QueueName],
    ) -> u64 {
        let Some(entry) = self.entries.get(container) else { return 0 };
        let holder = self.reserved.as_ref().filter(|holder| *holder != container);
        let holder = holder.map(|holder| &self.entries[holder]);
        let reserved = holder.map_or(0, |holder| holder.wanted().amount(resource));
        let unreserved = self.free().amount(resource).saturating_sub(reserved);
        let below_max = |node: &QueueState| {
            let has_holder = holder.is_some_and(|holder| self.tree.is_within(&holder.queue, node));
            Some(node.room(resource)?.saturating_sub(if has_holder { reserved } else { 0 }))
        };
        let room = self.tree.path(&entry.queue).filter_map(below_max).fold(unreserved, u64::min);
        if rivals.is_empty() && self.tree.root().waiting.is_empty() {
            return room;
        }
        let asks = |node: &QueueState| {
            rivals.iter().chain([&entry.queue]).any(|queue| self.tree.is_within(queue, node))
        };
        let shares = self.fair_shares(|node, of| asks(node) || node.demand.contains_key(of));
        let index = self.tree.index(&entry.queue);
        room.min(
            shares[index]
                .amount(resource)
                .saturating_sub(self.tree.nodes[index].held.amount(resource)),
        )
    }

    /// What keeps a container's pending request from being granted now.
    pub(super) fn obstacle(&self, container: &CgroupPath, free: &Resources) -> Option<Wait> {
        self.obstacle_to(container, self.entries.get(container)?, free)
    }

    pub(super) fn obstacle_to(
        &self,
        container: &CgroupPath,
        entry: &Entry,
        free: &Resources,
    ) -> Option<Wait> {
        let holds_reservation = self.reserved.as_ref() == Some(container);
        if let Some(wait) = self.over_max(entry, !holds_reservation) {
            return Some(wait);
        }
        let wanted = entry.wanted();
        let short = wanted.excess_over(free);
        if !short.is_empty() {
            return Some(if holds_reservation {
                Wait::Reserved { short }
            } else {
                Wait::Room { short }
            });
        }
        let holder = self.reserved.as_ref().filter(|_| !holds_reservation)?;
        let unreserved = free.excess_over(&self.entries[holder].wanted());
        let must_yield =
            !wanted.fits_in(&unreserved) && !self.is_within_minimum(entry, &self.entries[holder]);
        must_yield.then(|| Wait::Behind { container: holder.clone() })
    }

    /// A reservation counts against its own queues' maximums.
    fn over_max(&self, entry: &Entry, with_reservation: bool) -> Option<Wait> {
        let holder =
            self.reserved.as_ref().filter(|_| with_reservation).map(|holder| &self.entries[holder]);
        let wanted = entry.wanted();
        self.tree.path(&entry.queue).find_map(|node| {
            let reserved = holder.filter(|holder| self.tree.is_within(&holder.queue, node));
            let room = node
                .queue
                .max
                .excess_over(&node.held)
                .excess_over(&reserved.map(Entry::wanted).unwrap_or_default());
            let is_over =
                |(of, amount): &_| node.queue.max.get(of).is_some() && *amount > room.amount(of);
            wanted
                .iter()
                .find(is_over)
                .map(|(resource, _)| Wait::QueueMax { queue: node.name.clone(), resource })
        })
    }

    /// Whether a queue that `entry` is in and `holder` is not is owed something that `entry` wants.
    /// A minimum is a promise, which another queue's reservation does not override.
    fn is_within_minimum(&self, entry: &Entry, holder: &Entry) -> bool {
        let mut apart =
            self.tree.path(&entry.queue).filter(|node| !self.tree.is_within(&holder.queue, node));
        apart.any(|node| {
            entry.wanted().iter().any(|(of, _)| node.held.amount(&of) < node.queue.min.amount(&of))
        })
    }
}
