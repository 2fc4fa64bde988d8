//! The `[queue.NAME]` tables.

use std::collections::BTreeMap;

use super::amounts;
use super::entry::Entry;
use crate::policy::Catalog;
use crate::policy::queue::{Policy, Queue, QueueName, Queues, Weight};

const KEYS: [&str; 4] = ["weight", "min", "max", "policy"];
pub const MAX_WEIGHT: f64 = 1e6;

pub fn read(tables: Entry, root_policy: Policy, catalog: &Catalog) -> Queues {
    let mut tree = Tree { catalog, named: Vec::new(), described: BTreeMap::new() };
    for table in tables.entries() {
        tree.add(table.key, table);
    }
    let root = (QueueName::root(), Queue { policy: root_policy, ..Queue::default() });
    let named = tree.named.into_iter().map(|name| (name, Queue::default()));
    named.chain(tree.described).chain([root]).collect()
}

struct Tree<'a> {
    catalog: &'a Catalog,
    named: Vec<QueueName>,
    /// The queues that have a setting.
    described: BTreeMap<QueueName, Queue>,
}

impl Tree<'_> {
    fn add(&mut self, path: &str, table: Entry) {
        let Some(name) = table.accept(path.parse::<QueueName>()) else { return };
        let (settings, others) = table.split(KEYS);
        for other in others {
            if self.is_queue(other) {
                self.add(&format!("{path}.{}", other.key), other);
            } else {
                other.report_unknown(&KEYS);
            }
        }
        self.named.push(name.clone());
        let Some(first) = settings.into_iter().find(|entry| entry.is_present()) else { return };
        if name.is_root() {
            first.report("the root queue is the whole node. Set `capacity` and `policy` in [node]");
        } else if self.described.insert(name.clone(), self.queue(settings)).is_some() {
            table.report(format!("the queue `{name}` is described twice. Keep one table"));
        }
    }

    /// Tells a nested queue from a misspelled `min` or `max`, which holds amounts.
    fn is_queue(&self, entry: Entry) -> bool {
        let is_amount = |inner: Entry| {
            !inner.is_table() && inner.key.parse().is_ok_and(|it| self.catalog.bounds(&it).is_ok())
        };
        entry.is_table() && !entry.entries().into_iter().any(is_amount)
    }

    fn queue(&self, [weight, min, max, policy]: [Entry; 4]) -> Queue {
        let queue = Queue {
            weight: weight.read(parse_weight).unwrap_or_default(),
            min: amounts::read(&min.entries(), self.catalog),
            max: amounts::read(&max.entries(), self.catalog),
            policy: policy.choice().unwrap_or_default(),
        };
        for (resource, least) in queue.min.iter() {
            if let Some(most) = queue.max.get(&resource).filter(|most| least > *most) {
                let [least, most] = [least, most].map(|amount| resource.spell(amount));
                min.report(format!(
                    "min has {resource}={least}, above the {most} of max. Lower it"
                ));
            }
        }
        queue
    }
}

/// Every number of thousandths in range has a float of its own, so the comparison is exact.
pub fn parse_weight(text: &str) -> Result<Weight, String> {
    let number = text.parse().ok().filter(|number| (0.0..=MAX_WEIGHT).contains(number));
    let weight = number.map(nearest_weight);
    weight.filter(|weight| Some(weight_as_number(*weight)) == number).ok_or_else(|| {
        format!("`{text}` is not a weight. Write 0 to {MAX_WEIGHT}, with at most three decimals")
    })
}

pub fn nearest_weight(number: f64) -> Weight {
    Weight((number * 1e3).round() as u32)
}

/// A weight as the file has it.
pub fn weight_as_number(weight: Weight) -> f64 {
    f64::from(weight.0) / 1e3
}
