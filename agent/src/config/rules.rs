//! The `[[rule]]` tables.

use cgwarden_common::model::Size;

use super::entry::Entry;
use super::{Config, amounts};
use crate::policy::autoscale::Scaling;
use crate::policy::queue::{QueueName, Queues};
use crate::policy::{Catalog, Conduct, Rule, Suggestion};

/// Reads the rules against the rest of the configuration.
pub fn read(tables: Entry, config: &Config) -> Vec<Rule> {
    tables.items("[[rule]]").into_iter().filter_map(|table| rule(table, config)).collect()
}

fn rule(table: Entry, Config { node, catalog, queues, .. }: &Config) -> Option<Rule> {
    let [pattern, profile, requests, limits, queue, class, autoscale] =
        table.fields(["match", "profile", "requests", "limits", "queue", "class", "autoscale"]);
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
    let name = name.and_then(|name| queue.accept(leaf(name, queues)));
    let (pattern, class) = (pattern.read(str::parse), class.choice().unwrap_or_default());
    let size = table.accept(catalog.normalise(&size));
    let autoscale = size
        .as_ref()
        .filter(|_| autoscale.is_present())
        .and_then(|size| scaling(autoscale, size, catalog));
    let conduct = Conduct { autoscale, ..Conduct::default() };
    Some(Rule { pattern: pattern?, size: size?, queue: name?, class, conduct })
}

fn scaling(table: Entry, size: &Size, catalog: &Catalog) -> Option<Scaling> {
    let [min, max, window] = table.fields(["min", "max", "window"]);
    let [min, max] = [min, max].map(|amounts| amounts::read(&amounts.entries(), catalog));
    table.accept(Scaling::new(size, &min, max, window.duration().unwrap_or(Scaling::USUAL_WINDOW)))
}

fn leaf(name: QueueName, queues: &Queues) -> Result<QueueName, String> {
    if queues.leaves().any(|leaf| *leaf == name) {
        return Ok(name);
    }
    let suggestion = Suggestion::new(name.as_str(), queues.leaves());
    Err(if queues.iter().any(|(known, _)| *known == name) {
        format!("the queue `{name}` has queues in it, so it takes no containers. {suggestion}")
    } else {
        format!("there is no queue `{name}`. {suggestion}")
    })
}
