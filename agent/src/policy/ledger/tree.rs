//! The queues' totals, and their waiting members in order. A change costs a few logarithms for each
//! level of the tree, and finding the first in line needs no search.

use std::collections::{BTreeMap, BTreeSet};

use cgwarden_common::model::{CgroupPath, Resource, Resources};
use rustc_hash::FxHashMap;

use super::entry::{Entry, Request};
use crate::policy::fairness::{Contender, Standing};
use crate::policy::queue::{Queue, QueueName, Queues, Weight};
use crate::policy::vector::Vector;

/// A launch holds nothing, so it stands before every increase. This many may pass a request before
/// it is served first.
const MAX_OVERTAKEN: u32 = 8;

const ROOT: usize = 0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    priority: i32,
    may_be_overtaken: bool,
    standing: Standing,
    arrival: u64,
    member: Member,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Member {
    Queue(usize),
    /// With what it wants.
    Container(CgroupPath, Vec<(Resource, u64)>),
}

#[derive(Clone, Debug)]
pub struct QueueState {
    pub name: QueueName,
    pub queue: Queue,
    pub parent: Option<usize>,
    pub held: Resources,
    /// The containers in it and below it that have a request pending, by arrival.
    pub waiting: BTreeMap<u64, CgroupPath>,
    /// What they want of each type, as amount and arrival, the least first.
    pub demand: BTreeMap<Resource, BTreeSet<(u64, u64)>>,
    /// Whether a queue below it has a minimum.
    pub has_minimum_below: bool,
    /// Its own containers that wait, or its child queues in which something could be granted.
    line: BTreeSet<Place>,
}

impl QueueState {
    /// What every one of its waiting containers wants at least.
    pub fn least_wanted(&self) -> impl Iterator<Item = (&Resource, u64)> {
        let of_all = self.demand.iter().filter(|(_, wants)| wants.len() == self.waiting.len());
        of_all.filter_map(|(of, wants)| Some((of, wants.first()?.0)))
    }

    /// How far it is below its maximum, if it has one.
    pub fn room(&self, resource: &Resource) -> Option<u64> {
        Some(self.queue.max.get(resource)?.saturating_sub(self.held.amount(resource)))
    }

    /// Whether none of its requests could be granted, however much the node had free.
    fn is_held_by_its_maximum(&self) -> bool {
        let is_over = |of: &Resource, amount: u64| self.room(of).is_some_and(|room| amount > room);
        let is_held = |place: &Place| match &place.member {
            Member::Queue(_) => false,
            Member::Container(_, wanted) => wanted.iter().any(|(of, amount)| is_over(of, *amount)),
        };
        self.least_wanted().any(|(of, least)| is_over(of, least)) || self.line.iter().all(is_held)
    }

    /// The containers that wait in the queue itself, the next to be served first.
    pub fn own_line(&self) -> impl Iterator<Item = &CgroupPath> {
        self.line.iter().filter_map(|place| match &place.member {
            Member::Queue(_) => None,
            Member::Container(container, _) => Some(container),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Tree {
    pub capacity: Resources,
    /// Each comes after its parent.
    pub nodes: Vec<QueueState>,
    by_name: FxHashMap<QueueName, usize>,
}

impl Tree {
    pub fn new(capacity: Resources, queues: &Queues) -> Self {
        let by_name: FxHashMap<_, _> =
            queues.iter().map(|(name, _)| name.clone()).zip(0..).collect();
        let node = |(name, queue): (&QueueName, &Queue)| QueueState {
            name: name.clone(),
            queue: queue.clone(),
            parent: name.parent().map(|parent| by_name[&parent]),
            held: Resources::default(),
            waiting: BTreeMap::new(),
            demand: BTreeMap::new(),
            has_minimum_below: false,
            line: BTreeSet::new(),
        };
        let mut nodes = Vec::from_iter(queues.iter().map(node));
        for index in (0..nodes.len()).rev() {
            let QueueState { parent, queue, has_minimum_below, .. } = &nodes[index];
            if let Some(parent) = parent.filter(|_| *has_minimum_below || !queue.min.is_empty()) {
                nodes[parent].has_minimum_below = true;
            }
        }
        Self { capacity, nodes, by_name }
    }

    pub fn root(&self) -> &QueueState {
        &self.nodes[ROOT]
    }

    pub fn total(&self) -> &Resources {
        &self.root().held
    }

    pub fn index(&self, queue: &QueueName) -> usize {
        self.by_name.get(queue).copied().unwrap_or_else(|| self.by_name[&QueueName::default()])
    }

    /// A queue, then its parent, and so on up to the root.
    pub fn path(&self, queue: &QueueName) -> impl Iterator<Item = &QueueState> {
        self.path_from(&self.nodes[self.index(queue)])
    }

    /// Whether `queue` is `node`, or is below it.
    pub fn is_within(&self, queue: &QueueName, node: &QueueState) -> bool {
        self.path(queue).any(|own| own.name == node.name)
    }

    pub fn path_from<'a>(&'a self, node: &'a QueueState) -> impl Iterator<Item = &'a QueueState> {
        std::iter::successors(Some(node), |node| Some(&self.nodes[node.parent?]))
    }

    /// The first waiting container, in the order of fairness, that `accept` takes. Only queues that
    /// are `promising` are searched.
    pub fn find(
        &self,
        promising: impl Fn(&QueueState) -> bool,
        accept: impl Fn(&CgroupPath) -> bool,
    ) -> Option<&CgroupPath> {
        self.find_under(ROOT, &promising, &accept)
    }

    fn find_under(
        &self,
        index: usize,
        promising: &impl Fn(&QueueState) -> bool,
        accept: &impl Fn(&CgroupPath) -> bool,
    ) -> Option<&CgroupPath> {
        let node = Some(&self.nodes[index]).filter(|node| promising(node))?;
        node.line.iter().find_map(|place| match &place.member {
            Member::Queue(child) => self.find_under(*child, promising, accept),
            Member::Container(container, _) => accept(container).then_some(container),
        })
    }

    pub fn add(&mut self, container: &CgroupPath, entry: &Entry) {
        let (held, wanted) = (entry.held(), entry.wanted());
        let (index, place) = self.place_of_container(container, entry);
        self.update_path(index, None, place, |node| {
            // Grants fit the capacity and adoptions are checked, so this cannot overflow.
            node.held = node.held.checked_add(&held).unwrap_or_else(|| node.held.join(&held));
            let Some(Request { arrival, .. }) = entry.request else { return };
            node.waiting.insert(arrival, container.clone());
            for (of, amount) in wanted.iter() {
                node.demand.entry(of).or_default().insert((amount, arrival));
            }
        });
    }

    pub fn subtract(&mut self, container: &CgroupPath, entry: &Entry) {
        let (held, wanted) = (entry.held(), entry.wanted());
        let (index, place) = self.place_of_container(container, entry);
        self.update_path(index, place, None, |node| {
            node.held = node.held.excess_over(&held);
            let Some(Request { arrival, .. }) = entry.request else { return };
            node.waiting.remove(&arrival);
            node.demand.retain(|of, wants| {
                wants.remove(&(wanted.amount(of), arrival));
                !wants.is_empty()
            });
        });
    }

    /// Applies `change` from a queue up to the root, moving each member within its parent's line.
    fn update_path(
        &mut self,
        first: usize,
        mut old: Option<Place>,
        mut new: Option<Place>,
        change: impl Fn(&mut QueueState),
    ) {
        let mut next = Some(first);
        while let Some(index) = next {
            let own_old_place = self.place_of_queue(index);
            let node = &mut self.nodes[index];
            if let Some(old) = &old {
                node.line.remove(old);
            }
            node.line.extend(new);
            change(node);
            next = node.parent;
            (old, new) = (own_old_place, self.place_of_queue(index));
        }
    }

    /// Its queue, and its place in that queue's line if it is waiting.
    fn place_of_container(&self, container: &CgroupPath, entry: &Entry) -> (usize, Option<Place>) {
        let index = self.index(&entry.queue);
        let place = entry.request.as_ref().map(|request| {
            let contender = Contender {
                usage: &entry.held(),
                min: &Resources::default(),
                weight: Weight::default(),
                asks: &[],
            };
            Place {
                priority: request.ask.priority,
                may_be_overtaken: request.overtaken < MAX_OVERTAKEN,
                standing: contender.standing(self.nodes[index].queue.policy, &self.capacity),
                arrival: request.arrival,
                member: Member::Container(container.clone(), entry.wanted().iter().collect()),
            }
        });
        (index, place)
    }

    fn place_of_queue(&self, index: usize) -> Option<Place> {
        let node @ QueueState { queue, parent, held, waiting, demand, .. } = &self.nodes[index];
        if node.is_held_by_its_maximum() {
            return None;
        }
        let (policy, (&arrival, _)) =
            (self.nodes[(*parent)?].queue.policy, waiting.first_key_value()?);
        let asks = &Vec::from_iter(demand.keys().cloned());
        let standing = Contender { usage: held, min: &queue.min, weight: queue.weight, asks }
            .standing(policy, &self.capacity);
        Some(Place {
            priority: 0,
            may_be_overtaken: true,
            standing,
            arrival,
            member: Member::Queue(index),
        })
    }
}
