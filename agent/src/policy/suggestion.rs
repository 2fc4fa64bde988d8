//! What to say of a name that is not known.

use std::fmt;

use cgwarden_common::model::{Printable, Resource};

/// How many names are worth listing.
const LISTED: usize = 12;

/// A file may have thousands of mistakes, and thousands of names for each.
const MOST_COMPARED: usize = 256;

/// Comparing two names costs the product of their lengths.
const LONGEST_COMPARED: usize = 128;

/// The known name that was probably meant, or else what there is to choose from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Suggestion {
    Nearest(String),
    Choices(Vec<String>),
}

impl Suggestion {
    pub fn new(typed: &str, known: impl IntoIterator<Item = impl ToString>) -> Self {
        let typed = typed.to_lowercase();
        let known: Vec<_> =
            known.into_iter().take(MOST_COMPARED).map(|name| name.to_string()).collect();
        let distance = |name: &str| {
            if name.len().max(typed.len()) > LONGEST_COMPARED {
                return None;
            }
            let name = name.to_lowercase();
            // People leave out prefixes such as `example.com/` and `etl.`.
            let is_its_end = name.rsplit(['/', '.']).next() == Some(&typed);
            let slips = if is_its_end { 1 } else { strsim::osa_distance(&typed, &name) };
            (slips <= name.len().div_ceil(3)).then_some(slips)
        };
        match known.iter().filter_map(|name| Some((distance(name)?, name))).min() {
            Some((_, name)) => Self::Nearest(name.clone()),
            None => Self::Choices(known.into_iter().take(LISTED + 1).collect()),
        }
    }
}

/// The enforced type that a name of a new one was probably meant to be.
pub fn misspelt_type(resource: &Resource) -> Option<&'static str> {
    let Resource::Declared(name) = resource else { return None };
    // The first letter tells a `gpu` from a slip.
    let is_near = |it: &&str| name.starts_with(&it[..1]) && strsim::osa_distance(name, it) == 1;
    match &**name {
        "cores" | "vcpu" | "vcpus" => Some("cpu"),
        "mem" | "ram" => Some("memory"),
        _ => ["cpu", "memory", "pids"].into_iter().find(is_near),
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sentence = match self {
            Self::Nearest(name) => format!("Did you mean `{name}`?"),
            Self::Choices(names) if names.len() > LISTED => {
                format!("Use one of {} and others.", names[..LISTED].join(", "))
            }
            Self::Choices(names) => format!("Use one of {}.", names.join(", ")),
        };
        Printable::from(&*sentence).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_name_is_suggested() {
        let suggest = |typed| Suggestion::new(typed, ["memory", "example.com/gpu"]).to_string();
        assert_eq!(suggest("MEMROY"), "Did you mean `memory`?");
        assert_eq!(suggest("gpu"), "Did you mean `example.com/gpu`?");
        assert_eq!(suggest("disk"), "Use one of memory, example.com/gpu.");
        let long = "x".repeat(1 << 20);
        assert!(matches!(Suggestion::new(&long, [&long]), Suggestion::Choices(_)));
    }
}
