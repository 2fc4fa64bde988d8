//! The `[node]` table.

use std::time::Duration;

use cgwarden_common::model::{Bytes, Resource, Resources};

use super::amounts;
use super::entry::Entry;
use crate::policy::queue::Policy;
use crate::policy::{Bounds, Catalog, misspelt_type};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Only what the file states. CPU and memory are otherwise measured.
    pub capacity: Resources,
    /// How long an increase may go unconfirmed before it is rolled back.
    pub confirm_timeout: Duration,
    /// The memory that growth leaves free, if the file says.
    pub reserve: Option<Bytes>,
}

impl Default for Node {
    fn default() -> Self {
        Self {
            capacity: Resources::default(),
            confirm_timeout: Duration::from_secs(30),
            reserve: None,
        }
    }
}

/// Gives the node and the root queue's policy, and declares the node's types in `catalog`.
pub fn read(table: Entry, catalog: &mut Catalog) -> (Node, Policy) {
    let [capacity, confirm_timeout, policy, reserve] =
        table.fields(["capacity", "confirm_timeout", "policy", "reserve"]);
    // Only memory has one, so its name may be left out.
    let [reserve] = if reserve.is_table() { reserve.fields(["memory"]) } else { [reserve] };
    let amount = |(resource, entry): (Resource, Entry)| {
        if let Some(meant) = misspelt_type(&resource) {
            entry.report(format!(
                "`{resource}` would declare a new type. Did you mean `{meant}`? If not, give it a \
                 prefix, as in 'example.com/{resource}'"
            ));
            return None;
        }
        catalog.declare(resource.clone(), Bounds::default());
        let amount = entry.amount(&resource)?;
        Some((resource, amount))
    };
    let node = Node {
        capacity: amounts::by_type(&capacity.entries()).into_iter().filter_map(amount).collect(),
        confirm_timeout: confirm_timeout.duration().unwrap_or(Node::default().confirm_timeout),
        reserve: reserve.amount(&Resource::Memory).map(Bytes),
    };
    (node, policy.choice().unwrap_or_default())
}
