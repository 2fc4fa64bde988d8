//! The capacity scheduler's queues. Each has a part of its parent, which becomes its weight and its min.

use cgwarden_common::model::{Resource, Resources};

use super::properties::{Properties, Property};
use super::queues::{self, Queues};
use super::report::Place;
use super::shares::part_of;
use super::types::{MEMORY, Types};
use crate::policy::queue::{Policy, Queue, QueueName};

const PREFIX: &str = "yarn.scheduler.capacity.";
const GIB: f64 = (1 << 30) as f64;

/// How far the percentages of siblings may be from 100 in all.
const PRECISION: f64 = 0.05;

pub fn has_queues(properties: &Properties) -> bool {
    properties.get(&format!("{PREFIX}root.queues")).is_some()
}

/// Drops its settings, where another scheduler is selected.
pub fn leave_out(properties: &mut Properties) {
    if let Some(queues) = properties.take(&format!("{PREFIX}root.queues")) {
        queues.place.leave_out("the capacity scheduler's queues, as YARN uses another scheduler");
    }
    for (name, _) in properties.names_after(PREFIX) {
        properties.take(&format!("{PREFIX}{name}"));
    }
}

pub fn read(properties: &mut Properties, types: &Types) -> Queues {
    let Some(place) = properties.get(&format!("{PREFIX}root.queues")).map(|it| it.place) else {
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
                "the queues' parts of {}: no file gives the node's",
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

/// The forms of `capacity` and `maximum-capacity`.
enum Share {
    Percent(f64),
    Weight(f64),
    Amounts(Resources),
}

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
        let owns = Vec::from_iter(list.split(',').map(str::trim).filter(|it| !it.is_empty()));
        let mut children = Vec::new();
        for name in owns.iter().filter_map(|own| queues::name(Some(parent), own, place)) {
            let stated = self.take(&name, "capacity");
            let share = stated.as_ref().and_then(|it| self.share(it, min));
            children.push((
                name,
                share.unwrap_or(Share::Percent(0.0)),
                stated.map_or(place, |it| it.place),
            ));
        }
        let (mut percents, mut weights) = (0.0, 0.0);
        for (_, share, _) in &children {
            match share {
                Share::Percent(percent) => percents += percent,
                Share::Weight(weight) => weights += weight,
                Share::Amounts(_) => {}
            }
        }
        let are_all_known = children.len() == owns.len();
        if self.is_legacy && are_all_known && percents > 0.0 && (percents - 100.0).abs() > PRECISION
        {
            place
                .refuse(format_args!("the capacities in `{parent}` add up to {percents}, not 100"));
        }

        // Weights divide what the percentages leave.
        let for_each_weight = (100.0 - percents).max(0.0) / f64::max(weights, f64::MIN_POSITIVE);
        for (name, share, place) in children {
            let (weight, min) = match share {
                Share::Percent(percent) => (percent, parts_of(min, percent)),
                Share::Weight(weight) => (weight, parts_of(min, weight * for_each_weight)),
                Share::Amounts(amounts) => {
                    (amounts.get(&Resource::Memory).unwrap_or(0) as f64 / GIB, amounts)
                }
            };
            self.add(
                name,
                Queue { weight: queues::weight(weight, place), min, ..Queue::default() },
                max,
                place,
            );
        }
        true
    }

    fn add(&mut self, name: QueueName, mut queue: Queue, parent_max: &Resources, place: Place) {
        let stated = self.take(&name, "maximum-capacity").filter(|it| it.value.parse() != Ok(-1.0));
        queue.max = match stated.as_ref().and_then(|it| self.share(it, parent_max)) {
            Some(Share::Percent(percent)) if percent < 100.0 => parts_of(parent_max, percent),
            Some(Share::Amounts(amounts)) => amounts,
            Some(Share::Weight(_)) => {
                place.refuse(format_args!("the maximum-capacity of `{name}` cannot be a weight"));
                Resources::default()
            }
            _ => Resources::default(),
        };
        // By default the scheduler counts memory alone, so a bound on another type would hold back what ran.
        if self.policy != Policy::Drf {
            queue.max = queue.max.iter().filter(|(of, _)| *of == Resource::Memory).collect();
        }
        queues::raise_max_to_min(&mut queue, &name, place);

        let max = parent_max.iter().chain(queue.max.iter()).collect();
        let is_parent = self.add_children(&name, [&queue.min, &max]);
        let is_fair = self
            .take(&name, "ordering-policy")
            .is_some_and(|it| it.value.eq_ignore_ascii_case("fair"));
        queue.policy = if is_parent || is_fair { self.policy } else { Policy::Fifo };
        queue.min = queue.min.iter().filter(|(_, amount)| *amount > 0).collect();
        self.queues.insert(name, queue);
    }

    /// Reads `12.5`, `2w` or `[memory=10240,vcores=50%]`, where a percentage is of `whole`.
    fn share(&self, Property { value, place, .. }: &Property, whole: &Resources) -> Option<Share> {
        if let Some(list) = value.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            let entries = list.split(',').filter_map(|entry| self.entry(entry, whole, *place));
            return Some(Share::Amounts(entries.collect()));
        }
        let weight = value.strip_suffix(['w', 'W']).and_then(|it| it.trim().parse().ok());
        let weight = weight.filter(|it: &f64| it.is_finite() && *it >= 0.0).map(Share::Weight);
        place.accept(weight.or(percent(value).map(Share::Percent)).ok_or_else(|| {
            format!(
                "`{value}` is not a capacity. Write it like 12.5, 2w or [memory=10240,vcores=8]"
            )
        }))
    }

    fn entry(&self, entry: &str, whole: &Resources, place: Place) -> Option<(Resource, u64)> {
        let (name, amount) = place.accept(entry.split_once('=').ok_or("an amount needs NAME="))?;
        let (name, amount) = (name.trim(), amount.trim());
        let kind = place.accept(self.types.get(if name == "memory" { MEMORY } else { name }))?;
        let amount = match percent(amount).filter(|_| amount.ends_with('%')) {
            Some(percent) => part_of(&kind.resource, whole.get(&kind.resource)?, percent),
            None if amount.ends_with('w') => {
                place.leave_out(format_args!("the weight of {name} alone"));
                return None;
            }
            None => kind.amount(amount, place)?,
        };
        Some((kind.resource.clone(), amount))
    }
}

fn percent(text: &str) -> Option<f64> {
    text.trim_end_matches('%').trim().parse().ok().filter(|it| (0.0..=100.0).contains(it))
}

fn parts_of(whole: &Resources, percent: f64) -> Resources {
    whole.iter().map(|(of, amount)| (of.clone(), part_of(&of, amount, percent))).collect()
}
