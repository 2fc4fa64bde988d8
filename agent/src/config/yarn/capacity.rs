//! The capacity scheduler's queues. Each has a part of its parent, which becomes its weight and its min.

use std::collections::BTreeMap;

use cgwarden_common::model::{Resource, Resources};
use indexmap::IndexSet;

use super::properties::{Properties, Property};
use super::queues::{self, Queues};
use super::report::Place;
use super::shares::{most_of, part_of};
use super::types::{MEMORY, Types};
use crate::config::queues::MAX_WEIGHT;
use crate::policy::queue::{Policy, Queue, QueueName};

const PREFIX: &str = "yarn.scheduler.capacity.";
const ROOT_QUEUES: &str = "yarn.scheduler.capacity.root.queues";
const GIB: f64 = (1 << 30) as f64;

/// How far the percentages of siblings may be from 100 in all.
const PRECISION: f64 = 0.05;

pub fn has_queues(properties: &Properties) -> bool {
    properties.get(ROOT_QUEUES).is_some()
}

/// Drops its settings, where another scheduler is selected.
pub fn leave_out(properties: &mut Properties) {
    if let Some(queues) = properties.take(ROOT_QUEUES) {
        queues.place.leave_out("the capacity scheduler's queues, as YARN uses another scheduler");
    }
    for (name, _) in properties.names_after(PREFIX) {
        properties.take(&format!("{PREFIX}{name}"));
    }
}

pub fn read(properties: &mut Properties, types: &Types) -> Queues {
    let Some(place) = properties.get(ROOT_QUEUES).map(|it| it.place) else {
        return Queues::new();
    };
    let mut take = |name| properties.take(&format!("{PREFIX}{name}")).map(|it| it.value);
    // The root is the whole node.
    _ = (take("root.capacity"), take("root.maximum-capacity"));
    let is_dominant = take("resource-calculator").is_some_and(|it| it.contains("Dominant"));
    let is_legacy =
        take("legacy-queue-mode.enabled").is_none_or(|it| !it.eq_ignore_ascii_case("false"));

    let mut node = Vec::new();
    for kind in types.0.values() {
        match kind.capacity {
            Some(amount) => node.push((kind.resource.clone(), amount)),
            None => place.leave_out(format_args!(
                "any percentages and weights of {}: no file gives the node's",
                kind.resource
            )),
        }
    }
    let (policy, node) =
        (if is_dominant { Policy::Drf } else { Policy::Fair }, node.into_iter().collect());
    let root = Queue { policy, ..Queue::default() };
    let mut tree =
        Tree { properties, types, policy, is_legacy, queues: [(QueueName::root(), root)].into() };
    tree.add_children(&QueueName::root(), [&node, &node]);
    tree.queues
}

/// What a queue is given of one type.
#[derive(Clone, Copy)]
enum Share {
    Amount(u64),
    Percent(f64),
    Weight(f64),
}

/// A `capacity` or a `maximum-capacity`.
type Shares = BTreeMap<Resource, Share>;

struct Tree<'t, 'a> {
    properties: &'t mut Properties<'a>,
    types: &'t Types,
    /// What the resource calculator goes by.
    policy: Policy,
    /// Whether the percentages of siblings must add up.
    is_legacy: bool,
    queues: Queues,
}

impl<'a> Tree<'_, 'a> {
    fn take(&mut self, queue: &QueueName, key: &str) -> Option<Property<'a>> {
        let path = if queue.is_root() { "root".to_owned() } else { format!("root.{queue}") };
        self.properties.take(&format!("{PREFIX}{path}.{key}"))
    }

    /// Says whether it has any. `min` and `max` are what they divide.
    fn add_children(&mut self, parent: &QueueName, [min, max]: [&Resources; 2]) -> bool {
        let Some(Property { value: list, place, .. }) = self.take(parent, "queues") else {
            return false;
        };
        let owns =
            IndexSet::<_>::from_iter(list.split(',').map(str::trim).filter(|it| !it.is_empty()));
        let (mut children, mut all) = (Vec::new(), Vec::new());
        for name in owns.iter().filter_map(|own| queues::name(Some(parent), own, place)) {
            let stated = self.take(&name, "capacity");
            all.push(stated.as_ref().and_then(|it| self.shares(it)).unwrap_or_default());
            children.push((name, stated.map_or(place, |it| it.place)));
        }
        let of_memory = Sums::of(&all, &Resource::Memory);
        let percents = of_memory.percents;
        if self.is_legacy
            && children.len() == owns.len()
            && percents > 0.0
            && (percents - 100.0).abs() > PRECISION
        {
            place.refuse(format_args!(
                "the capacities in `{parent}` add up to {percents:.1}, not 100"
            ));
        }

        for ((name, place), shares) in children.into_iter().zip(&all) {
            let amount = |(of, &share): (&Resource, _)| {
                Some((of.clone(), Sums::of(&all, of).amount(share, of, min.get(of))?))
            };
            let min: Resources = shares.iter().filter_map(amount).collect();
            let weight = match shares.get(&Resource::Memory) {
                Some(&Share::Percent(number) | &Share::Weight(number))
                    if of_memory.is_of_one_form() =>
                {
                    number
                }
                Some(&share) if of_memory.amounts == 0 => of_memory.percent(share),
                _ => min.get(&Resource::Memory).unwrap_or(0) as f64 / GIB,
            };
            let queue = Queue { weight: queues::weight(weight, place), min, ..Queue::default() };
            self.add(name, queue, max, place);
        }
        true
    }

    fn add(&mut self, name: QueueName, mut queue: Queue, parent_max: &Resources, place: Place) {
        let stated = self.take(&name, "maximum-capacity").filter(|it| it.value.parse() != Ok(-1.0));
        let mut shares = stated.as_ref().and_then(|it| self.shares(it)).unwrap_or_default();
        if shares.values().any(|it| matches!(it, Share::Weight(_))) {
            place.refuse(format_args!("the maximum-capacity of `{name}` cannot be a weight"));
        }
        // To the scheduler, amounts without memory are none. By default it counts memory alone, so a bound on
        // another type would hold back what ran.
        let is_unset = matches!(shares.get(&Resource::Memory), Some(Share::Amount(0)));
        let is_counted = |of: &Resource| self.policy == Policy::Drf || *of == Resource::Memory;
        if let Some(list) = stated.filter(|it| !is_unset && it.value.starts_with('[')) {
            for of in shares.keys().filter(|it| !is_counted(it)) {
                list.place.leave_out(format_args!(
                    "the maximum of {of} for `{name}`, as the default calculator counts only memory"
                ));
            }
        }
        shares.retain(|of, _| !is_unset && is_counted(of));
        let most = |(of, share): (Resource, Share)| match share {
            Share::Amount(amount) => Some((of, amount)),
            Share::Percent(percent) if percent < 100.0 => {
                Some((of.clone(), most_of(&of, parent_max.get(&of)?, percent)?))
            }
            _ => None,
        };
        queue.max = shares.into_iter().filter_map(most).collect();
        let within_max = |(of, least): (Resource, u64)| {
            let most = queue.max.get(&of).unwrap_or(least);
            (of, least.min(most))
        };
        queue.min = queue.min.iter().map(within_max).collect();

        let max = parent_max.iter().chain(queue.max.iter()).collect();
        let is_parent = self.add_children(&name, [&queue.min, &max]);
        let is_fair = self
            .take(&name, "ordering-policy")
            .is_some_and(|it| it.value.eq_ignore_ascii_case("fair"));
        queue.policy = if is_parent || is_fair { self.policy } else { Policy::Fifo };
        queue.min = queue.min.iter().filter(|(_, amount)| *amount > 0).collect();
        self.queues.insert(name, queue);
    }

    /// Reads `12.5` or `2w`, which are of every type, or a list such as `[memory=10240,vcores=50%]`.
    fn shares(&self, Property { value, place, .. }: &Property) -> Option<Shares> {
        if let Some(list) = value.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
            return Some(entries.filter_map(|entry| self.entry(entry, *place)).collect());
        }
        let share = place.accept(weight(value).or(percent(value)).ok_or_else(|| {
            format!(
                "`{value}` is not a capacity. Write it like 12.5, 2w or [memory=10240,vcores=8]"
            )
        }))?;
        Some(self.types.0.values().map(|kind| (kind.resource.clone(), share)).collect())
    }

    fn entry(&self, entry: &str, place: Place) -> Option<(Resource, Share)> {
        let (name, amount) = place.accept(entry.split_once('=').ok_or("an amount needs NAME="))?;
        let (name, amount) = (name.trim(), amount.trim());
        let Ok(kind) = self.types.get(if name == "memory" { MEMORY } else { name }) else {
            place.leave_out(format_args!("an amount of `{name}`, which is no resource type"));
            return None;
        };
        let relative = weight(amount).or(percent(amount).filter(|_| amount.ends_with('%')));
        Some((
            kind.resource.clone(),
            relative.or_else(|| kind.amount(amount, place).map(Share::Amount))?,
        ))
    }
}

/// What some siblings are given of one type. Amounts are served first, percentages are of what is then
/// left, and weights divide the rest.
#[derive(Default)]
struct Sums {
    amounts: u64,
    percents: f64,
    weights: f64,
}

impl Sums {
    fn of(siblings: &[Shares], resource: &Resource) -> Self {
        let mut sums = Self::default();
        for share in siblings.iter().filter_map(|it| it.get(resource)) {
            match *share {
                Share::Amount(amount) => sums.amounts = sums.amounts.saturating_add(amount),
                Share::Percent(percent) => sums.percents += percent,
                Share::Weight(weight) => sums.weights += weight,
            }
        }
        sums
    }

    fn is_of_one_form(&self) -> bool {
        self.amounts == 0 && (self.percents == 0.0 || self.weights == 0.0)
    }

    /// Its part of what the amounts leave.
    fn percent(&self, share: Share) -> f64 {
        match share {
            Share::Percent(percent) => percent,
            Share::Weight(weight) if weight > 0.0 => {
                (100.0 - self.percents).max(0.0) * weight / self.weights
            }
            _ => 0.0,
        }
    }

    fn amount(&self, share: Share, of: &Resource, whole: Option<u64>) -> Option<u64> {
        match share {
            Share::Amount(amount) => Some(amount),
            _ => Some(part_of(of, whole?.saturating_sub(self.amounts), self.percent(share))),
        }
    }
}

fn weight(text: &str) -> Option<Share> {
    let number = text.strip_suffix(['w', 'W'])?.trim().parse().ok();
    number.filter(|it| (0.0..=MAX_WEIGHT).contains(it)).map(Share::Weight)
}

fn percent(text: &str) -> Option<Share> {
    let number = text.trim_end_matches('%').trim().parse().ok();
    number.filter(|it| (0.0..=100.0).contains(it)).map(Share::Percent)
}
