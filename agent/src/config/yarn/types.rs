//! The resource types, with their bounds and the node's amount of each.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use cgwarden_common::model::Resource;

use super::properties::{Properties, Property};
use super::queues::Scheduler;
use super::report::{Place, Report};
use super::units::{self, Unit};
use crate::policy::{Bounds, Suggestion};

pub const MEMORY: &str = "memory-mb";
pub const VCORES: &str = "vcores";
const TYPES: &str = "yarn.resource-types";
const NODE: &str = "yarn.nodemanager.resource-type.";
const DETECTS: &str = "yarn.nodemanager.resource.detect-hardware-capabilities";
const PLUGINS: &str = "yarn.nodemanager.resource-plugins";

/// By their names in YARN.
pub struct Types(pub BTreeMap<String, Type>);

pub struct Type {
    pub resource: Resource,
    /// The unit that YARN holds it in.
    pub unit: Unit,
    /// Absent where only the node can tell.
    pub capacity: Option<u64>,
    pub bounds: Bounds,
    /// Whether the maximum is only YARN's default.
    pub has_stock_maximum: bool,
}

/// What YARN knows of memory and vcores without being told.
struct BuiltIn {
    name: &'static str,
    resource: Resource,
    unit: Unit,
    /// How the older properties end.
    ending: &'static str,
    node_property: &'static str,
    /// What a node offers that neither states nor measures its own.
    stock_capacity: u64,
    least: u64,
    most: u64,
}

const BUILT_IN: [BuiltIn; 2] = [
    BuiltIn {
        name: MEMORY,
        resource: Resource::Memory,
        unit: Unit::MEBI,
        ending: "mb",
        node_property: "yarn.nodemanager.resource.memory-mb",
        stock_capacity: 8 << 30,
        least: 1 << 30,
        most: 8 << 30,
    },
    BuiltIn {
        name: VCORES,
        resource: Resource::Cpu,
        unit: Unit::ONE,
        ending: "vcores",
        node_property: "yarn.nodemanager.resource.cpu-vcores",
        stock_capacity: 8_000,
        least: 1_000,
        most: 4_000,
    },
];

impl Types {
    pub fn read(properties: &mut Properties, scheduler: Scheduler, report: &Report) -> Self {
        let mut types = Self(BTreeMap::new());
        let is_of_a_node = !properties.names_after("yarn.nodemanager.").is_empty();
        let detects =
            properties.take(DETECTS).is_some_and(|it| it.value.eq_ignore_ascii_case("true"));
        for known in &BUILT_IN {
            let mut kind = Type::new(known.resource.clone(), known.unit);
            kind.read_settings(known.name, Some(known), scheduler, properties);
            if is_of_a_node && kind.capacity.is_none() {
                kind.fill_in_capacity(known, detects, report.nowhere());
            }
            kind.fill_in_stock_maximum(known, report.nowhere());
            types.0.insert(known.name.to_owned(), kind);
        }
        if let Some(Property { value, place, .. }) = properties.take(TYPES) {
            for name in value.split(',').map(str::trim).filter(|name| !name.is_empty()) {
                types.declare(name, place, scheduler, properties);
            }
        }
        for (name, place) in properties.names_after(NODE) {
            types.declare(&name, place, scheduler, properties);
        }
        properties.take(PLUGINS);
        types
    }

    pub fn get(&self, name: &str) -> Result<&Type, String> {
        self.0.get(name).ok_or_else(|| {
            let suggestion = Suggestion::new(name, self.0.keys());
            format!("there is no resource type `{name}`. {suggestion} Others belong in {TYPES}")
        })
    }

    fn declare(
        &mut self,
        name: &str,
        place: Place,
        scheduler: Scheduler,
        properties: &mut Properties,
    ) {
        let Some(resource) = place.accept(name.parse::<Resource>()) else { return };
        let is_taken =
            self.0.contains_key(name) || self.0.values().any(|kind| kind.resource == resource);
        if is_taken || matches!(resource, Resource::Pids | Resource::Swap) {
            return place.refuse(format_args!("`{name}` is a type already. Remove or rename it"));
        }
        let unit = properties.take(&format!("{TYPES}.{name}.units"));
        let unit = unit.and_then(|unit| unit.place.accept(unit.value.parse()));
        // Every type is countable.
        properties.take(&format!("{TYPES}.{name}.type"));

        let mut kind = Type::new(resource, unit.unwrap_or(Unit::ONE));
        kind.read_settings(name, None, scheduler, properties);
        if kind.unit.is_fraction() {
            let unit = kind.unit.name;
            place.note(format_args!("{name} is counted in its unit: 1 stands for YARN's 1{unit}"));
        }
        if kind.capacity.is_none() {
            kind.capacity = devices(name, place, properties);
        }
        self.0.insert(name.to_owned(), kind);
    }
}

/// How many a node has of a type for which it states no amount.
fn devices(name: &str, place: Place, properties: &mut Properties) -> Option<u64> {
    let plugins = properties.get(PLUGINS).map_or("", |it| &it.value);
    let has_plugin = plugins.split(',').any(|it| it.trim() == name);
    let Some(device) = name.strip_prefix("yarn.io/").filter(|_| has_plugin) else {
        place.note(format_args!("the node states no {name}, so its capacity is 0"));
        return Some(0);
    };
    let allowed = properties.take(&format!("{PLUGINS}.{device}.allowed-{device}-devices"));
    let listed = allowed.filter(|it| !it.value.eq_ignore_ascii_case("auto"));
    if listed.is_none() {
        place.note(format_args!(
            "the node discovers its {name}, so only it can tell how many it has. Replace the 0 in `capacity`"
        ));
    }
    listed.map(|it| it.value.split(',').filter(|it| !it.trim().is_empty()).count() as u64)
}

impl Type {
    fn new(resource: Resource, unit: Unit) -> Self {
        Self { resource, unit, capacity: None, bounds: Bounds::default(), has_stock_maximum: false }
    }

    /// An amount in a bound or a queue, where a bare number is in the type's unit.
    pub fn amount(&self, text: &str, place: Place) -> Option<u64> {
        let (count, unit) = place.accept(units::split(text))?;
        self.convert(count, unit.unwrap_or(self.unit), place)
    }

    /// An amount on a node or in a profile, where YARN ignores the unit that was declared.
    pub fn absolute_amount(&self, text: &str, place: Place) -> Option<u64> {
        match place.accept(units::split(text))? {
            (count @ 1.., None) if self.resource != Resource::Memory && self.unit != Unit::ONE => {
                let (name, unit) = (&self.resource, self.unit.name);
                place.note(format_args!("as in YARN, {count} of {name} is not {count}{unit}"));
                self.convert(count, Unit::ONE, place)
            }
            (count, unit) => self.convert(count, unit.unwrap_or(self.unit), place),
        }
    }

    fn convert(&self, count: u64, unit: Unit, place: Place) -> Option<u64> {
        let ours = match self.resource {
            Resource::Cpu => Unit::MILLI,
            _ if self.unit.is_fraction() => self.unit,
            _ => Unit::ONE,
        };
        let (amount, is_exact) = place.accept(unit.convert(count, ours))?;
        if !is_exact {
            let (name, rounded) = (&self.resource, self.resource.spell(amount));
            place.note(format_args!("{count}{} of {name} is rounded down to {rounded}", unit.name));
        }
        Some(amount)
    }

    fn read_settings(
        &mut self,
        name: &str,
        known: Option<&BuiltIn>,
        scheduler: Scheduler,
        properties: &mut Properties,
    ) {
        let mut names = vec![format!("{NODE}{name}")];
        names.extend(known.map(|known| known.node_property.to_owned()));
        let stated = properties.take_first(&names).filter(|property| property.value != "-1");
        self.capacity = stated.and_then(|it| self.absolute_amount(&it.value, it.place));

        let [minimum, increment, maximum] = ["minimum", "increment", "maximum"].map(|bound| {
            let mut names = vec![format!("{TYPES}.{name}.{bound}-allocation")];
            names
                .extend(known.map(|it| format!("yarn.scheduler.{bound}-allocation-{}", it.ending)));
            let property = properties.take_first(&names);
            property.filter(|it| it.value.parse() != Ok(i64::MAX))
        });
        let amount = |it: Option<Property>| it.and_then(|it| self.amount(&it.value, it.place));
        let stock = known.map(|known| known.least);
        let minimum = amount(minimum).or(stock).and_then(NonZeroU64::new);
        let step = if scheduler == Scheduler::Fair {
            amount(increment).and_then(NonZeroU64::new).or(stock.and_then(NonZeroU64::new))
        } else {
            if let Some(Property { place, .. }) = increment {
                place.leave_out(format_args!(
                    "the increment of {name}, which only the fair scheduler uses. The others round to the minimum"
                ));
            }
            minimum
        };
        self.bounds = Bounds { minimum, step, maximum: amount(maximum) };
    }

    fn fill_in_capacity(&mut self, known: &BuiltIn, detects: bool, place: Place) {
        let name = &known.resource;
        if detects {
            return place.note(format_args!(
                "the node measures its {name}, so cgwarden will too. To keep some back as YARN does, state a `capacity`"
            ));
        }
        self.capacity = Some(known.stock_capacity);
        place.note(format_args!(
            "the node neither states nor detects its {name}, so it has YARN's default of {}. Remove that from `capacity` to have it measured",
            name.spell(known.stock_capacity)
        ));
    }

    fn fill_in_stock_maximum(&mut self, known: &BuiltIn, place: Place) {
        let Bounds { minimum, maximum, .. } = &mut self.bounds;
        if maximum.is_none() {
            *maximum = Some(known.most.max(minimum.map_or(0, NonZeroU64::get)));
            self.has_stock_maximum = true;
            place.note(format_args!(
                "no file gives a maximum {}, so it is YARN's default",
                known.name
            ));
        }
    }
}
