//! Writing what was imported as TOML that people will go on to edit.

use std::num::NonZeroU64;

use cgwarden_common::model::{Resource, Resources};
use toml::Value;

use super::profiles::Profiles;
use super::queues::Queues;
use super::report::Remark;
use super::types::{Type, Types};
use crate::config::weight_as_number;
use crate::policy::Bounds;
use crate::policy::queue::{Queue, QueueName};

pub fn header(notes: &[Remark]) -> String {
    let mut text =
        "# Imported from YARN. A queue's min and max now apply to this one node.\n".to_owned();
    if !notes.is_empty() {
        text += "#\n";
    }
    text.extend(notes.iter().map(|note| format!("# {note}\n")));
    text
}

pub fn tables(types: &Types, profiles: &Profiles, queues: &Queues) -> String {
    // Only an amount declares a type.
    let capacity = |Type { resource, capacity, .. }: &Type| {
        let none = matches!(resource, Resource::Declared(_)).then_some(0);
        Some((resource.clone(), capacity.or(none)?))
    };
    let capacity = inline("capacity", &types.0.values().filter_map(capacity).collect());
    let mut text = table("node", [capacity, queues.get(&QueueName::root()).and_then(policy)]);

    for Type { resource, bounds: Bounds { minimum, step, maximum }, .. } in types.0.values() {
        let [minimum, step] = [minimum, step].map(|bound| bound.map(NonZeroU64::get));
        let bounds = [("minimum", minimum), ("step", step), ("maximum", *maximum)];
        let lines = bounds.map(|(name, bound)| Some(amount(name, resource, bound?)));
        text += &table(&format!("resource.{}", key(&resource.to_string())), lines);
    }
    for (name, amounts) in profiles {
        text += &table(&format!("profile.{}", key(name)), entries(amounts).map(Some));
    }
    for (name, queue) in queues.iter().filter(|(name, _)| !name.is_root()) {
        let weight = Some(format!("weight = {}", weight_as_number(queue.weight)));
        let lines = [weight, policy(queue), inline("min", &queue.min), inline("max", &queue.max)];
        text += &table(&format!("queue.{}", key(name.as_str())), lines);
    }
    text
}

/// A table without lines is left out.
fn table(name: &str, lines: impl IntoIterator<Item = Option<String>>) -> String {
    let body: String = lines.into_iter().flatten().map(|line| line + "\n").collect();
    if body.is_empty() { body } else { format!("\n[{name}]\n{body}") }
}

fn policy(queue: &Queue) -> Option<String> {
    Some(format!("policy = {}", Value::try_from(queue.policy).ok()?))
}

fn inline(name: &str, amounts: &Resources) -> Option<String> {
    let entries = entries(amounts).collect::<Vec<_>>().join(", ");
    (!amounts.is_empty()).then(|| format!("{name} = {{ {entries} }}"))
}

fn entries(amounts: &Resources) -> impl Iterator<Item = String> {
    amounts.iter().map(|(resource, count)| amount(&resource.to_string(), &resource, count))
}

fn amount(name: &str, resource: &Resource, count: u64) -> String {
    format!("{} = {}", key(name), Value::from(resource.spell(count)))
}

fn key(name: &str) -> String {
    toml_writer::ToTomlKey::to_toml_key(name)
}
