//! The `[[rule]]` tables.

use cgwarden_common::model::{Limit, Resource, Size};

use super::entry::Entry;
use super::{Config, amounts};
use crate::policy::autoscale::{Scaling, ScalingBounds};
use crate::policy::enforcement::{Enforcement, Mode};
use crate::policy::queue::QueueName;
use crate::policy::{AutoPolicy, Catalog, Pattern, Rule, Selector};

/// Reads the rules against the rest of the configuration.
pub fn read(tables: Entry, config: &Config) -> Vec<Rule> {
    tables.items("[[rule]]").into_iter().filter_map(|table| rule(table, config)).collect()
}

fn rule(table: Entry, Config { node, catalog, queues, .. }: &Config) -> Option<Rule> {
    let [
        path,
        unit,
        container,
        label,
        profile,
        requests,
        limits,
        queue,
        class,
        autoscale,
        mode,
        grace,
        ratio,
    ] = table.fields([
        "match",
        "unit",
        "container",
        "label",
        "profile",
        "requests",
        "limits",
        "queue",
        "class",
        "autoscale",
        "enforcement",
        "grace",
        "virtual_ratio",
    ]);
    if table.is_table() && ![path, unit, container, label].into_iter().any(Entry::is_present) {
        table.report(
            "the rule selects nothing. Add a line such as match = '/batch/*', unit = 'nginx.service', \
             container = 'web-*' or label = 'tier=batch'",
        );
    }
    if unit.is_present() && (container.is_present() || label.is_present()) {
        unit.report("a unit has no container name or label. Give each a rule of its own");
    }
    let [unit, container] = [unit, container].map(|it| it.read(Pattern::of_name));
    let selector = Selector { path: path.read(str::parse), unit, container, labels: labels(label) };

    let base = profile.read(|name| catalog.profile(name, &node.capacity)).unwrap_or_default();
    let [requests, limits] = [requests, limits].map(Entry::entries);
    let overrides = Size {
        requests: amounts::read(&requests, catalog),
        limits: amounts::read(&limits, catalog),
    };
    let entries = [requests, limits].concat();
    let size = amounts::sound_part(&base.with(&overrides), &entries, profile, catalog);

    let name = if queue.is_present() { queue.read(str::parse) } else { Some(QueueName::default()) };
    let name = name.filter(|name| queue.accept(queues.require_leaf(name)).is_some());
    let class = class.choice().unwrap_or_default();
    let size = table.accept(catalog.normalise(&size));
    let bounds = autoscale.is_present().then(|| scaling_bounds(autoscale, catalog));
    let scaling = size.as_ref().zip(bounds.as_ref()).map(|(size, bounds)| bounds.check(size));
    let (autoscale, enforcement) =
        (scaling.and_then(|it| autoscale.accept(it)), enforcement(mode, grace, ratio));
    let (mut policy, size) = (AutoPolicy { autoscale, enforcement }, size?);
    mode.accept(check_memory(&policy, &size));
    let bounds = bounds.filter(|it| !it.missing_in(&size).is_empty());
    policy.autoscale.take_if(|_| bounds.is_some());
    Some(Rule { selector, size, queue: name?, class, policy, bounds })
}

/// A table of them, or one as `key=value`, or as `key` for any value.
fn labels(entry: Entry) -> Vec<(String, Pattern)> {
    if entry.is_table() {
        let each = entry.entries().into_iter();
        let labels = Vec::from_iter(
            each.filter_map(|it| Some((it.key.to_owned(), it.read(Pattern::of_name)?))),
        );
        if entry.entries().is_empty() {
            entry.report("`label` names none. Write it as label = 'tier=batch'");
        }
        return labels;
    }
    Vec::from_iter(entry.read(|text| {
        let (key, value) = text.split_once('=').unwrap_or((text, "*"));
        Pattern::of_name(value).map(|value| (key.trim().to_owned(), value))
    }))
}

fn scaling_bounds(table: Entry, catalog: &Catalog) -> ScalingBounds {
    let [min, max, window, open] = table.fields(["min", "max", "window", "open"]);
    let [min, max] = [min, max].map(|amounts| amounts::read(&amounts.entries(), catalog));
    let is_open = open.flag().unwrap_or_default();
    if is_open && max.get(&Resource::Memory).is_none() {
        open.report(
            "`open` is about memory. Give it a ceiling, as in autoscale.max.memory = '2Gi'",
        );
    }
    let window = window.duration().unwrap_or(Scaling::USUAL_WINDOW);
    ScalingBounds { min, max, window, open: is_open }
}

fn enforcement(mode: Entry, grace: Entry, ratio: Entry) -> Enforcement {
    let chosen = if mode.is_present() { mode.choice() } else { Some(Mode::Strict) };
    if grace.is_present() && chosen == Some(Mode::Strict) {
        grace.report("the kernel gives no grace. Set enforcement to `elastic` or `poll`");
    }
    if ratio.is_present() && chosen.is_some_and(|mode| mode != Mode::Poll) {
        ratio.report("virtual memory is checked only with enforcement = 'poll'");
    }
    let grace = grace.duration().unwrap_or(Enforcement::USUAL_GRACE);
    match chosen.unwrap_or_default() {
        Mode::Strict => Enforcement::Strict,
        Mode::Elastic => Enforcement::Elastic { grace },
        Mode::Poll => Enforcement::Poll { grace, virtual_ratio: ratio.read(str::parse) },
    }
}

/// The agent's own modes need a limit to hold a container to, and one that stays put.
fn check_memory(
    AutoPolicy { autoscale, enforcement }: &AutoPolicy,
    size: &Size,
) -> Result<(), String> {
    match enforcement.mode() {
        Mode::Strict => Ok(()),
        mode if autoscale.as_ref().is_some_and(|it| it.max.get(&Resource::Memory).is_some()) => {
            Err(format!("memory is autoscaled only under `strict`. Leave out that, or `{mode}`"))
        }
        mode if size.limits.get(&Resource::Memory).and_then(Limit::amount).is_none() => {
            Err(format!("`{mode}` needs a memory limit. Add one such as limits.memory = '1Gi'"))
        }
        _ => Ok(()),
    }
}
