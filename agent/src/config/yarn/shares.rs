//! The forms in which an allocation file gives a queue's minimum or maximum.

use std::collections::BTreeSet;

use cgwarden_common::model::{Resource, Resources};

use super::report::Place;
use super::source::Element;
use super::types::{MEMORY, Type, Types, VCORES};

pub fn read(element: Element, types: &Types) -> Resources {
    let (text, place) = (element.text(), element.place());
    let parts =
        parts(&text, &Vec::from_iter(types.0.keys().map(String::as_str))).ok_or_else(|| {
            format!(
                "`{text}` is not an amount of resources. Write it like `1024 mb, 2 vcores`, \
             `50% cpu, 25% memory`, `50%` or `memory-mb=1024, vcores=2`"
            )
        });
    let amount = |(name, amount): (&str, String)| {
        let kind = place.accept(types.get(name))?;
        let amount = match amount.strip_suffix('%') {
            Some(percent) => share(percent.trim(), kind, element.tag(), place),
            None => kind.amount(&amount, place),
        };
        Some((kind.resource.clone(), amount?))
    };
    place.accept(parts).into_iter().flatten().filter_map(amount).collect()
}

/// The name of each type, with a number or a percentage. A percentage alone is of `all` types.
fn parts<'a>(text: &'a str, all: &[&'a str]) -> Option<Vec<(&'a str, String)>> {
    let parts: Vec<_> = if text.contains('=') {
        let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
        let pairs = pairs.map(|pair| pair.split_once('='));
        pairs
            .map(|pair| pair.map(|(name, it)| (name.trim(), it.trim().into())))
            .collect::<Option<_>>()?
    } else if text.strip_suffix('%').is_some_and(|it| it.trim().parse::<f64>().is_ok()) {
        all.iter().map(|&name| (name, text.to_owned())).collect()
    } else {
        older_parts(&text.to_lowercase())?
    };
    let names: BTreeSet<_> = parts.iter().map(|(name, _)| name).collect();
    (names.len() == parts.len()).then_some(parts)
}

/// Numbers that are each followed by a label, with or without spaces and commas.
fn older_parts(mut text: &str) -> Option<Vec<(&'static str, String)>> {
    let is_numeric = |c: char| c.is_ascii_digit() || ".-".contains(c);
    let mut parts = Vec::new();
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (label, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        // YARN drops a fraction.
        let whole = number.split_once('.').map_or(number, |(whole, _)| whole);
        match label.replace(|c: char| c.is_whitespace() || c == ',', "").as_str() {
            "mb" => parts.push((MEMORY, whole.to_owned())),
            "vcores" => parts.push((VCORES, whole.to_owned())),
            "%memory" => parts.push((MEMORY, format!("{number}%"))),
            "%cpu" => parts.push((VCORES, format!("{number}%"))),
            _ => return None,
        }
        text = rest;
    }
    (parts.len() == 2).then_some(parts)
}

/// A percentage of the node.
fn share(percent: &str, kind: &Type, tag: &str, place: Place) -> Option<u64> {
    let number = percent.parse().ok().filter(|number: &f64| (0.0..=100.0).contains(number));
    let number =
        place.accept(number.ok_or_else(|| format!("`{percent}%` is not from 0% to 100%")))?;
    let Some(capacity) = kind.capacity else {
        let name = &kind.resource;
        place.leave_out(format_args!("{percent}% of {name} in <{tag}>: no file gives the node's"));
        return None;
    };
    match tag {
        "minResources" => Some(part_of(&kind.resource, capacity, number)),
        _ => most_of(&kind.resource, capacity, number),
    }
}

/// A part as a maximum. In YARN it was of a whole cluster, so a part of one GPU must not become none.
pub fn most_of(resource: &Resource, whole: u64, percent: f64) -> Option<u64> {
    (whole > 0).then(|| part_of(resource, whole, percent).max((percent > 0.0).into()))
}

/// Rounded down to a millicore, a MiB or a unit.
pub fn part_of(resource: &Resource, whole: u64, percent: f64) -> u64 {
    // The last factor keeps a third of 6 from being 1.999….
    let amount = whole.min((whole as f64 * percent / 100.0 * (1.0 + 1e-15)) as u64);
    if *resource == Resource::Memory { amount >> 20 << 20 } else { amount }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        let pairs = parts(text, &[MEMORY, VCORES, "gpu"])?
            .into_iter()
            .map(|(name, amount)| format!("{name}={amount}"));
        Some(pairs.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn every_form_is_understood() {
        for (text, meaning) in [
            ("10000 mb,0vcores", "memory-mb=10000 vcores=0"),
            ("2 VCores 1024.0 MB", "vcores=2 memory-mb=1024"),
            ("12.5% cpu, 50 % memory", "vcores=12.5% memory-mb=50%"),
            ("10240.5 mb, 2.9 vcores", "memory-mb=10240 vcores=2"),
            ("50%", "memory-mb=50% vcores=50% gpu=50%"),
            ("vcores = 2, memory-mb=10%, a.b/Gpu=1", "vcores=2 memory-mb=10% a.b/Gpu=1"),
        ] {
            assert_eq!(read(text).as_deref(), Some(meaning));
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for text in ["", "1024", "1024 mb", "10,000 mb, 1 vcores", "1 gb, 1 vcores", "a=1,a=2"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
