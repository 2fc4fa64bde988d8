//! Hadoop's `<configuration>` files. Each property is taken once, and those left over are listed.

use std::collections::BTreeMap;

use super::report::Place;
use super::source::Element;

pub struct Property<'a> {
    pub value: String,
    pub place: Place<'a>,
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
                    if let Some(earlier) = self.0.insert(name.clone(), Property { value, place }) {
                        earlier.place.leave_out(format_args!("{name}, which is set again later"));
                    }
                }
                ("property", Some(name), _) => place.leave_out(format_args!("{name}, being empty")),
                (tag, ..) => place.leave_out(format_args!("<{tag}>")),
            }
        }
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
    pub fn note_the_rest(self) {
        self.0.into_iter().for_each(|(name, property)| property.place.leave_out(name));
    }
}
