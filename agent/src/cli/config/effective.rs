//! A configuration as it takes effect, with its defaults filled in and its sizes normalised.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU64;

use cgwarden_common::model::{Printable, Resource, Resources, Size};
use serde::Serialize;

use crate::cli::output::Column::{self, Number, Text};
use crate::cli::output::{self, cell, word};
use crate::config::{Config, weight_as_number};
use crate::policy::Bounds;
use crate::policy::queue::{Class, Policy, QueueName};

#[derive(Serialize)]
pub struct Effective<'a> {
    capacity: &'a Resources,
    resources: BTreeMap<&'a Resource, &'a Bounds>,
    profiles: BTreeMap<&'a str, Size>,
    queues: BTreeMap<&'a QueueName, Queue<'a>>,
    rules: Vec<Rule<'a>>,
}

#[derive(Serialize)]
struct Queue<'a> {
    weight: f64,
    min: &'a Resources,
    max: &'a Resources,
    policy: Policy,
}

#[derive(Serialize)]
struct Rule<'a> {
    r#match: String,
    queue: &'a QueueName,
    class: Class,
    size: Size,
}

impl<'a> Effective<'a> {
    /// The file may be meant for another node, so what would be measured is left out.
    pub fn of(Config { node, catalog, queues, rules, .. }: &'a Config) -> Self {
        let profiles = catalog.profile_names().filter_map(|name| {
            let size = catalog.profile(name, &node.capacity).ok()?;
            Some((name, catalog.normalise(&size).ok()?.resolved()))
        });
        let queues = queues.iter().map(|(name, queue)| {
            let weight = weight_as_number(queue.weight);
            (name, Queue { weight, min: &queue.min, max: &queue.max, policy: queue.policy })
        });
        let rules = rules.iter().map(|rule| Rule {
            r#match: rule.selector.to_string(),
            queue: &rule.queue,
            class: rule.class,
            size: rule.size.resolved(),
        });
        Self {
            capacity: &node.capacity,
            resources: catalog.types().collect(),
            profiles: profiles.collect(),
            queues: queues.collect(),
            rules: rules.collect(),
        }
    }

    pub fn summary(&self) -> String {
        let counts = [
            (self.resources.len(), "resource type"),
            (self.profiles.len(), "profile"),
            (self.queues.keys().filter(|name| !name.is_root()).count(), "queue"),
            (self.rules.len(), "rule"),
        ];
        counts.map(|(n, noun)| crate::words::plural(n as u64, noun)).join(", ")
    }

    pub fn print(&self) -> io::Result<()> {
        section(
            [
                Text("RESOURCE"),
                Number("CAPACITY"),
                Number("MINIMUM"),
                Number("STEP"),
                Number("MAXIMUM"),
            ],
            self.resources.iter().map(|(resource, bounds)| {
                let [minimum, step] = [bounds.minimum, bounds.step].map(|n| n.map(NonZeroU64::get));
                let [capacity, minimum, step, maximum] =
                    [self.capacity.get(resource), minimum, step, bounds.maximum]
                        .map(|amount| cell(amount.map(|amount| resource.spell(amount))));
                [resource.to_string(), capacity, minimum, step, maximum]
            }),
        )?;
        section(
            ["PROFILE", "SIZE"].map(Text),
            (self.profiles.iter())
                .map(|(name, size)| [Printable::from(*name).to_string(), size.to_string()]),
        )?;
        section(
            [Text("QUEUE"), Number("WEIGHT"), Text("POLICY"), Text("MIN"), Text("MAX")],
            self.queues.iter().map(|(name, queue)| {
                let [min, max] =
                    [queue.min, queue.max].map(|bound| cell((!bound.is_empty()).then_some(bound)));
                [name.to_string(), queue.weight.to_string(), word(&queue.policy), min, max]
            }),
        )?;
        section(
            ["RULE", "QUEUE", "CLASS", "SIZE"].map(Text),
            self.rules.iter().map(|Rule { r#match, queue, class, size }| {
                [r#match.clone(), queue.to_string(), word(class), size.to_string()]
            }),
        )
    }
}

fn section<const N: usize>(
    columns: [Column; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    output::line("")?;
    output::table(columns, rows)
}
