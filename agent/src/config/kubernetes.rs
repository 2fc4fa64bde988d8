//! The `[kubernetes]` table.

use super::entry::Entry;
use super::placement::parse_namespace;
use super::{Config, amounts};
use crate::policy::pod::PodPolicy;

pub fn read(table: Entry, Config { catalog, queues, .. }: &Config) -> PodPolicy {
    let [control, paused, namespaces, ceiling, mapping] =
        table.fields(["control", "paused", "namespaces", "ceiling", "queues"]);
    let queue = |namespace: Entry| {
        let queue = namespace.read(str::parse)?;
        namespace.accept(queues.require_leaf(&queue))?;
        Some((namespace.key.trim().to_ascii_lowercase(), queue))
    };
    let namespaces = namespaces.items("['shop', 'batch']").into_iter();
    PodPolicy {
        control: control.flag().unwrap_or_default(),
        paused: paused.flag().unwrap_or_default(),
        namespaces: namespaces.filter_map(|it| it.read(namespace)).collect(),
        ceiling: amounts::read(&ceiling.entries(), catalog),
        queues: mapping.entries().into_iter().filter_map(queue).collect(),
    }
}

fn namespace(name: &str) -> Result<String, String> {
    parse_namespace(name).map_err(|why| format!("{why}. List each in full"))
}
