//! Hadoop's `<configuration>` files. Each property is taken once, and those left over are listed or counted.

use std::collections::BTreeMap;

use super::report::{Place, Report};
use super::source::Element;

/// What the name of a property has if it bears on sizes, queues or limits.
const OF_RESOURCES: [&str; 9] = [
    "yarn.scheduler.",
    "yarn.resource-types",
    "yarn.nodemanager.resource.",
    "yarn.nodemanager.resource-",
    "resource-profiles",
    "mem-check-enabled",
    "vmem-pmem-ratio",
    "elastic-memory-control",
    "cgroups.strict-resource-usage",
];

pub struct Property<'a> {
    pub value: String,
    pub place: Place<'a>,
    /// No later one overrides it.
    is_final: bool,
}

#[derive(Default)]
pub struct Properties<'a>(BTreeMap<String, Property<'a>>);

impl<'a> Properties<'a> {
    pub fn add(&mut self, configuration: Element<'a>) {
        for element in configuration.children() {
            let place = element.place();
            let field = |name| {
                let child = element.children().find(|child| child.tag() == name);
                child.map(Element::text).or_else(|| element.attribute(name).map(str::to_owned))
            };
            match (element.tag(), field("name"), field("value")) {
                ("property", Some(name), Some(value)) if !value.is_empty() => {
                    let is_final = field("final").is_some_and(|it| it == "true");
                    self.set(name, Property { value, place, is_final });
                }
                ("property", Some(name), _) => leave_out(&name, place, ", being empty"),
                (tag, ..) => place.leave_out(format_args!("<{tag}>")),
            }
        }
    }

    fn set(&mut self, name: String, property: Property<'a>) {
        if self.get(&name).is_some_and(|it| it.is_final) {
            leave_out(&name, property.place, ", which an earlier setting has made final");
        } else if let Some(earlier) = self.0.insert(name.clone(), property) {
            leave_out(&name, earlier.place, ", which is set again later");
        }
    }

    pub fn get(&self, name: &str) -> Option<&Property<'a>> {
        self.0.get(name)
    }

    pub fn take(&mut self, name: &str) -> Option<Property<'a>> {
        self.0.remove(name)
    }

    /// The first of `names` that is set. It overrides the others.
    pub fn take_first(&mut self, names: &[String]) -> Option<Property<'a>> {
        let mut set = names.iter().filter_map(|name| Some((name, self.take(name)?)));
        let (winner, property) = set.next()?;
        for (name, loser) in set {
            loser.place.leave_out(format_args!("{name}, which {winner} overrides"));
        }
        Some(property)
    }

    /// What follows `prefix` in the names that have it.
    pub fn names_after(&self, prefix: &str) -> Vec<(String, Place<'a>)> {
        let rest = |(name, property): (&String, &Property<'a>)| {
            Some((name.strip_prefix(prefix)?.to_owned(), property.place))
        };
        self.0.iter().filter_map(rest).collect()
    }

    /// Values are not shown, because some are passwords.
    pub fn note_the_rest(self, report: &Report) {
        let others = self.0.keys().filter(|name| !is_of_resources(name)).count();
        self.0.iter().for_each(|(name, property)| leave_out(name, property.place, ""));
        if others > 0 {
            let settings = crate::words::plural(others as u64, "setting");
            report
                .nowhere()
                .leave_out(format_args!("{settings} with no bearing on sizes or queues"));
        }
    }
}

fn is_of_resources(name: &str) -> bool {
    OF_RESOURCES.iter().any(|part| name.contains(part))
}

fn leave_out(name: &str, place: Place, why: &str) {
    if is_of_resources(name) {
        place.leave_out(format_args!("{name}{why}"));
    }
}
