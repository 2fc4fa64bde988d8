//! The `[resource.NAME]` and `[profile.NAME]` tables.

use std::num::NonZeroU64;

use cgwarden_common::model::{Limits, Resource, Size};

use super::amounts;
use super::entry::Entry;
use crate::policy::{Bounds, Catalog};

const SIDES: [&str; 2] = ["requests", "limits"];

pub fn read_bounds(tables: Entry, catalog: &mut Catalog) {
    for (resource, table) in amounts::by_type(&tables.entries()) {
        if table.accept(catalog.bounds(&resource)).is_some() {
            let bounds = bounds(&resource, table);
            catalog.declare(resource, bounds);
        }
    }
}

fn bounds(resource: &Resource, table: Entry) -> Bounds {
    let [minimum, step, maximum] = table.fields(["minimum", "step", "maximum"]);
    let [least, step] = [minimum, step].map(|entry| NonZeroU64::new(entry.amount(resource)?));
    let mut bounds = Bounds { minimum: least, step, maximum: maximum.amount(resource) };
    if let (Some(least), Some(most)) = (least, bounds.maximum)
        && least.get() > most
    {
        let [least, most] = [least.get(), most].map(|amount| resource.spell(amount));
        minimum.report(format!("the minimum of {least} is above the maximum of {most}. Lower it"));
        bounds.maximum = None;
    }
    bounds
}

pub fn read_profiles(tables: Entry, catalog: &mut Catalog) {
    for table in tables.entries() {
        if table.key.is_empty() || table.key != table.key.trim() {
            table.report("a profile needs a name, without spaces around it");
        }
        let size = profile(table, catalog);
        table.accept(catalog.define(table.key, size));
    }
}

fn profile(table: Entry, catalog: &Catalog) -> Size {
    let (sides, others) = table.split(SIDES);
    let (unknown, plain): (Vec<Entry>, _) = others.into_iter().partition(|entry| entry.is_table());
    unknown.into_iter().for_each(|entry| entry.report_unknown(&SIDES));
    let [requests, limits] = sides.map(Entry::entries);

    let both: Limits = amounts::read(&plain, catalog);
    let one_sided = Size {
        requests: amounts::read(&requests, catalog),
        limits: amounts::read(&limits, catalog),
    };
    // A plain key's request follows its limit, unless the profile itself parts the two.
    let parted = Size::exactly(both.clone()).only(&one_sided.types());
    let size = Size { limits: both, requests: parted.requests }.with(&one_sided);
    amounts::sound_part(&size, &[requests, limits, plain].concat(), table, catalog)
}
