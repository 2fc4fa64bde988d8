//! Tables of amounts, such as `{ cpu = 2, memory = "1Gi" }`, and the sizes made of them.

use std::collections::BTreeSet;

use cgwarden_common::model::{Amount, Resource, ResourceError, Resources, Size};

use super::entry::Entry;
use crate::policy::{Catalog, check_size};

/// The entries whose keys are resource types, each type once.
pub fn by_type<'a>(entries: &[Entry<'a>]) -> Vec<(Resource, Entry<'a>)> {
    let mut seen = BTreeSet::new();
    let typed = |entry: &Entry<'a>| {
        let resource: Resource = entry.accept(entry.key.parse())?;
        let is_new = seen.insert(resource.clone());
        let once = if is_new { Ok(resource) } else { Err(ResourceError::Repeated(resource)) };
        Some((entry.accept(once)?, *entry))
    };
    entries.iter().filter_map(typed).collect()
}

/// Amounts of the types that `catalog` knows.
pub fn read<A: Amount>(entries: &[Entry], catalog: &Catalog) -> Resources<A> {
    let amount = |(resource, entry): (Resource, Entry)| {
        entry.accept(catalog.bounds(&resource))?;
        let amount = entry.amount(&resource)?;
        Some((resource, amount))
    };
    by_type(entries).into_iter().filter_map(amount).collect()
}

/// The part of `size` that a container can be given. A mistake in the rest is reported at the
/// first of `entries` that names its type, or else at `table`.
pub fn sound_part(size: &Size, entries: &[Entry], table: Entry, catalog: &Catalog) -> Size {
    let is_sound = |resource: &Resource| {
        let names_it = |entry: &&Entry| entry.key.parse().as_ref() == Ok(resource);
        let place = entries.iter().find(names_it).unwrap_or(&table);
        let normal = place.accept(catalog.normalise(&size.only(&[resource.clone()].into())));
        normal.and_then(|normal| place.accept(check_size(&normal))).is_some()
    };
    size.only(&size.types().into_iter().filter(is_sound).collect())
}
