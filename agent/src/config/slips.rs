//! Amounts that are valid, but more likely a habit from elsewhere than what was meant.

use cgwarden_common::model::{Bytes, Resource};

use crate::kernel::host;

/// No program runs in less, so a bare number below this has lost its unit.
const LEAST_MEMORY: u64 = 1 << 20;

/// Millicores come in multiples of this, and the cores of large machines do not.
const ROUND_MILLICORES: u64 = 50;

/// What `text` means, and what it probably should.
pub fn slip(resource: &Resource, text: &str) -> Option<String> {
    slip_with(host::cpus(), resource, text)
}

fn slip_with(cpus: u64, resource: &Resource, text: &str) -> Option<String> {
    let text = text.trim();
    let amount = resource.parse_amount(text.trim_start_matches('-')).ok().filter(|it| *it > 0)?;
    let number = text.trim_end_matches(char::is_alphabetic);
    let (unit, number) = (text[number.len()..].chars().next(), number.trim_end());
    match (resource, unit) {
        (Resource::Cpu, None)
            if amount % (1_000 * ROUND_MILLICORES) == 0 && amount > 1_000 * cpus =>
        {
            Some(format!("cpu={text} is {number} cores. For millicores, write {number}m"))
        }
        (Resource::Memory | Resource::Swap, None) if amount < LEAST_MEMORY => Some(format!(
            "{resource}={text} is {amount} bytes. Did you mean {number}Mi or {number}Gi?"
        )),
        // Kubernetes has no such units, and to Docker and the kernel they are binary.
        (Resource::Memory | Resource::Swap, Some(letter @ ('m' | 'g' | 't')))
            if !text.contains(['i', 'I']) =>
        {
            let (size, letter) = (Bytes(amount), letter.to_ascii_uppercase());
            Some(format!(
                "{resource}={text} is decimal, and so {size}. For what Docker and the kernel mean \
                 by it, write {number}{letter}i"
            ))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use cgwarden_common::model::Resource::{Cpu, Memory, Pids, Swap};

    use super::*;

    #[test]
    fn a_slip_names_what_was_probably_meant() {
        for (resource, text, meant) in [
            (Memory, "1g", "write 1Gi"),
            (Swap, " 512 mb", "write 512Mi"),
            (Memory, "+1.5gb", "write +1.5Gi"),
            (Memory, "32", "32Mi or 32Gi?"),
            (Cpu, "500", "write 500m"),
        ] {
            assert!(slip_with(2, &resource, text).unwrap().ends_with(meant), "{text}");
        }
    }

    #[test]
    fn what_people_do_mean_is_no_slip() {
        for (resource, texts) in [
            (Memory, &["1G", "1gi", "512MB", "0", "max", "2x", "134217728", "129e6", "4k"][..]),
            (Cpu, &["500m", "64", "192", "100", "0.5", "2x"]),
            (Pids, &["500", "1g"]),
        ] {
            assert_eq!(texts.iter().find_map(|text| slip_with(128, &resource, text)), None);
        }
    }
}
