//! Quantities as Kubernetes spells them, read into exact integers and written back exactly.

use super::{Printable, Resource};

/// Text that is not an amount of its resource.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not an amount of {resource}: {flaw}. {}", Printable::from(&**text), hint(resource))]
pub struct QuantityError {
    resource: Resource,
    text: String,
    flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Flaw {
    #[error("it does not start with a number")]
    NoNumber,
    #[error("it is negative")]
    Negative,
    #[error("its unit is unknown")]
    Unit,
    #[error("it has a comma, where a fraction takes a point")]
    Comma,
    #[error("`m` means thousandths")]
    Milli,
    #[error("it is not a whole number of {0}")]
    Fraction(&'static str),
    #[error("it is too large")]
    Overflow,
}

fn hint(resource: &Resource) -> &'static str {
    match resource {
        Resource::Cpu => "Write cores or millicores, as in 1.5 or 500m",
        Resource::Memory | Resource::Swap => "Write it as in 512Mi or 2G",
        Resource::Pids | Resource::Declared(_) => "Write a count, as in 100",
    }
}

/// The multiples, largest first.
const MULTIPLES: [(&str, u64); 12] = [
    ("Ei", 1 << 60),
    ("E", 10_u64.pow(18)),
    ("Pi", 1 << 50),
    ("P", 10_u64.pow(15)),
    ("Ti", 1 << 40),
    ("T", 10_u64.pow(12)),
    ("Gi", 1 << 30),
    ("G", 10_u64.pow(9)),
    ("Mi", 1 << 20),
    ("M", 10_u64.pow(6)),
    ("Ki", 1 << 10),
    ("k", 10_u64.pow(3)),
];

/// The most that Kubernetes, SQLite and the kernel's counters can all hold.
const LARGEST: u64 = i64::MAX.unsigned_abs();

impl Resource {
    /// Reads a quantity into this resource's own unit: millicores, bytes or a count.
    pub fn parse_amount(&self, text: &str) -> Result<u64, QuantityError> {
        let text = text.trim();
        let error = |flaw| QuantityError { resource: self.clone(), text: text.to_owned(), flaw };
        self.evaluate(text).map_err(error)
    }

    /// Writes an amount so that [`Self::parse_amount`] gives it back.
    pub fn spell(&self, amount: u64) -> String {
        let multiple =
            MULTIPLES.iter().find(|(_, size)| amount > 0 && amount.is_multiple_of(*size));
        match (self, multiple) {
            (Self::Cpu, _) if amount.is_multiple_of(1_000) => (amount / 1_000).to_string(),
            (Self::Cpu, _) => format!("{amount}m"),
            (Self::Memory | Self::Swap, Some((name, size))) => format!("{}{name}", amount / size),
            _ => amount.to_string(),
        }
    }

    fn evaluate(&self, text: &str) -> Result<u64, Flaw> {
        if text.starts_with('-') {
            return Err(Flaw::Negative);
        }
        let text = text.strip_prefix('+').unwrap_or(text);
        let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &text[..text.len() - suffix.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return Err(Flaw::NoNumber);
        }
        if suffix.starts_with(',') {
            return Err(Flaw::Comma);
        }
        let fraction = fraction.trim_end_matches('0');
        let digits: u128 = format!("0{whole}{fraction}").parse().map_err(|_| Flaw::Overflow)?;
        let exponent = suffix.strip_prefix(['e', 'E']).and_then(|power| power.parse::<i8>().ok());
        let unit = self.unit(if exponent.is_some() { "" } else { suffix.trim_start() })?;

        let scaled = digits.checked_mul(unit.into()).ok_or(Flaw::Overflow)?;
        let shift = i64::from(exponent.unwrap_or(0)).saturating_sub_unsigned(fraction.len() as u64);
        let power = u32::try_from(shift.unsigned_abs()).ok().and_then(|n| 10_u128.checked_pow(n));
        let amount = if shift >= 0 {
            power.and_then(|power| scaled.checked_mul(power)).ok_or(Flaw::Overflow)?
        } else {
            let exact = power.filter(|power| scaled.is_multiple_of(*power));
            scaled / exact.ok_or(Flaw::Fraction(self.grain()))?
        };
        u64::try_from(amount).ok().filter(|amount| *amount <= LARGEST).ok_or(Flaw::Overflow)
    }

    /// How many of this resource's own unit a suffix stands for.
    fn unit(&self, suffix: &str) -> Result<u64, Flaw> {
        let multiple = match (self, suffix) {
            (Self::Cpu, "") => return Ok(1_000),
            (Self::Cpu, "m") => return Ok(1),
            (Self::Cpu, _) => return Err(Flaw::Unit),
            (_, "m") => return Err(Flaw::Milli),
            (Self::Memory | Self::Swap, _) => suffix.strip_suffix(['b', 'B']).unwrap_or(suffix),
            _ => suffix,
        };
        let known = MULTIPLES.iter().find(|(name, _)| name.eq_ignore_ascii_case(multiple));
        known.map(|(_, size)| *size).or(multiple.is_empty().then_some(1)).ok_or(Flaw::Unit)
    }

    fn grain(&self) -> &'static str {
        match self {
            Self::Cpu => "millicores",
            Self::Memory | Self::Swap => "bytes",
            Self::Pids | Self::Declared(_) => "units",
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Resource::{Cpu, Memory, Pids};
    use super::*;

    #[test]
    fn quantities_are_read_exactly() {
        for (resource, text, amount) in [
            (Cpu, "500m", 500),
            (Cpu, "1.5", 1_500),
            (Cpu, " .001 ", 1),
            (Memory, "256Mi", 256 << 20),
            (Memory, "2G", 2_000_000_000),
            (Memory, "512MB", 512_000_000),
            (Memory, "512mb", 512_000_000),
            (Memory, "2 GiB", 2 << 30),
            (Memory, "1gi", 1 << 30),
            (Memory, "1.5Gi", 3 << 29),
            (Memory, "129e6", 129_000_000),
            (Memory, "1E", 10_u64.pow(18)),
            (Memory, "9007199254740993", (1 << 53) + 1),
            (Pids, "4k", 4_000),
        ] {
            assert_eq!(resource.parse_amount(text), Ok(amount), "{text}");
        }
    }

    #[test]
    fn each_flaw_is_named() {
        for (resource, text, flaw) in [
            (Memory, "500m", Flaw::Milli),
            (Memory, "", Flaw::NoNumber),
            (Memory, "1.2.3", Flaw::NoNumber),
            (Memory, "-1", Flaw::Negative),
            (Memory, "12 parsecs", Flaw::Unit),
            (Memory, "0.5", Flaw::Fraction("bytes")),
            (Memory, "8Ei", Flaw::Overflow),
            (Memory, "1e99", Flaw::Overflow),
            (Cpu, "500M", Flaw::Unit),
            (Cpu, "0,5", Flaw::Comma),
            (Cpu, "0.0001", Flaw::Fraction("millicores")),
        ] {
            assert_eq!(resource.evaluate(text), Err(flaw), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_spelled_reads_back(amount in 0..=LARGEST, zeros in 0..63) {
            let amount = amount >> zeros << zeros;
            for resource in [Cpu, Memory, Pids] {
                prop_assert_eq!(resource.parse_amount(&resource.spell(amount)), Ok(amount));
            }
        }
    }
}
