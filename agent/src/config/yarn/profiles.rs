//! `resource-profiles.json`.

use std::collections::BTreeMap;

use cgwarden_common::model::{Limit, Resources, Size};
use serde_json::value::RawValue;

use super::properties::Properties;
use super::report::Place;
use super::source::{Members, Source};
use super::types::{MEMORY, Types, VCORES};
use crate::policy::{Catalog, check_size};

const SWITCH: &str = "yarn.resourcemanager.resource-profiles.enabled";

pub type Profiles = BTreeMap<String, Resources>;

pub fn read(
    files: &[(&Source, &Members)],
    properties: &mut Properties,
    types: &mut Types,
) -> Profiles {
    if !files.is_empty()
        && let Some(switch) = properties.take(SWITCH)
        && !switch.value.eq_ignore_ascii_case("true")
    {
        switch.place.note("profiles are switched off in YARN, but are carried over");
    }
    let mut profiles = Profiles::new();
    for (source, Members(members)) in files {
        if !members.iter().any(|(name, _)| name == "default") {
            source.whole().refuse("YARN requires a profile named `default`. Add one");
        }
        for (name, value) in members {
            let place = source.place_of(value);
            if ["", "minimum", "maximum"].contains(&name.trim()) {
                place.refuse(format_args!("a profile may not be named `{name}`. Rename it"));
            } else if let Some(amounts) = profile(name, value, source, types) {
                widen_stock_bounds(name, &amounts, place, types);
                if let Err(reason) = check(&amounts, types) {
                    place.leave_out(format_args!("the profile `{name}`, because {reason}"));
                } else if profiles.insert(name.trim().to_owned(), amounts).is_some() {
                    place.leave_out(format_args!("the earlier profile `{name}`"));
                }
            }
        }
    }
    profiles
}

fn profile(name: &str, value: &RawValue, source: &Source, types: &Types) -> Option<Resources> {
    let place = source.place_of(value);
    let Ok(Members(members)) = serde_json::from_str(value.get()) else {
        place.leave_out(format_args!("`{name}`, which is not an object"));
        return None;
    };
    for required in [MEMORY, VCORES] {
        if !members.iter().any(|(key, _)| key == required) {
            place.refuse(format_args!("YARN requires {required} in the profile `{name}`. Add it"));
        }
    }
    let mut amounts = BTreeMap::new();
    for (key, value) in members {
        let place = source.place_of(value);
        let text = serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
        if let Some(kind) = place.accept(types.get(&key))
            && let Some(amount) = kind.absolute_amount(&text, place)
            && amounts.insert(kind.resource.clone(), amount).is_some()
        {
            place.leave_out(format_args!("the earlier {key} of the profile `{name}`"));
        }
    }
    Some(amounts.into_iter().collect())
}

/// The real maximum may be in a file that was not given, so a default must not cost a profile.
fn widen_stock_bounds(name: &str, amounts: &Resources, place: Place, types: &mut Types) {
    for kind in types.0.values_mut().filter(|kind| kind.has_stock_maximum) {
        let amount = amounts.get(&kind.resource);
        if amount > kind.bounds.maximum {
            kind.bounds.maximum = amount;
            place.note(format_args!("the maximum {} is raised to fit `{name}`", kind.resource));
        }
    }
}

fn check(amounts: &Resources, types: &Types) -> Result<(), String> {
    let mut catalog = Catalog::default();
    types.0.values().for_each(|kind| catalog.declare(kind.resource.clone(), kind.bounds));
    let limits = amounts.iter().map(|(resource, amount)| (resource, Limit::At(amount))).collect();
    let size = catalog.normalise(&Size::exactly(limits)).map_err(|error| error.to_string())?;
    check_size(&size).map_err(|refusal| refusal.to_string())
}
