//! The `[[rule]]` tables.

use cgwarden_common::model::{Limit, Resource, Size};

use super::entry::Entry;
use super::{Config, amounts};
use crate::policy::autoscale::{Scaling, ScalingBounds};
use crate::policy::enforcement::{Enforcement, Mode};
use crate::policy::queue::QueueName;
use crate::policy::{AutoPolicy, Catalog, Rule};

/// Reads the rules against the rest of the configuration.
pub fn read(tables: Entry, config: &Config) -> Vec<Rule> {
    tables.items("[[rule]]").into_iter().filter_map(|table| rule(table, config)).collect()
}

fn rule(table: Entry, Config { node, catalog, queues, .. }: &Config) -> Option<Rule> {
    let [pattern, profile, requests, limits, queue, class, autoscale, mode, grace, ratio] = table
        .fields([
            "match",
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
    if table.is_table() && !pattern.is_present() {
        table.report("the rule selects nothing. Add a line such as match = '/batch/*'");
    }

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
    let (pattern, class) = (pattern.read(str::parse), class.choice().unwrap_or_default());
    let size = table.accept(catalog.normalise(&size));
    let bounds = autoscale.is_present().then(|| scaling_bounds(autoscale, catalog));
    let scaling = size.as_ref().zip(bounds.as_ref()).map(|(size, bounds)| bounds.check(size));
    let (autoscale, enforcement) =
        (scaling.and_then(|it| autoscale.accept(it)), enforcement(mode, grace, ratio));
    let (mut policy, size) = (AutoPolicy { autoscale, enforcement }, size?);
    mode.accept(check_memory(&policy, &size));
    let bounds = bounds.filter(|it| !it.missing_in(&size).is_empty());
    policy.autoscale.take_if(|_| bounds.is_some());
    Some(Rule { pattern: pattern?, size, queue: name?, class, policy, bounds })
}

fn scaling_bounds(table: Entry, catalog: &Catalog) -> ScalingBounds {
    let [min, max, window] = table.fields(["min", "max", "window"]);
    let [min, max] = [min, max].map(|amounts| amounts::read(&amounts.entries(), catalog));
    ScalingBounds { min, max, window: window.duration().unwrap_or(Scaling::USUAL_WINDOW) }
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
