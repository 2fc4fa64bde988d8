//! The `[kubernetes]` table.

use super::entry::Entry;
use super::{Config, amounts};
use crate::policy::pod::PodPolicy;

pub fn read(table: Entry, Config { catalog, queues, .. }: &Config) -> PodPolicy {
    let [control, ceiling, namespaces] = table.fields(["control", "ceiling", "queues"]);
    let queue = |namespace: Entry| {
        let queue = namespace.read(str::parse)?;
        namespace.accept(queues.require_leaf(&queue))?;
        Some((namespace.key.trim().to_ascii_lowercase(), queue))
    };
    PodPolicy {
        control: control.flag().unwrap_or_default(),
        ceiling: amounts::read(&ceiling.entries(), catalog),
        queues: namespaces.entries().into_iter().filter_map(queue).collect(),
    }
}
