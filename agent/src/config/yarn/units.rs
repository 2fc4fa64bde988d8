//! YARN's units, which are case-sensitive and reach below one.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit {
    pub name: &'static str,
    times: u64,
    over: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmountError {
    #[error("`{0}` is not an amount. Write a whole number, with or without a unit, as in 2 or 4Gi")]
    Number(String),
    #[error("`{0}` is not a unit of YARN's. Use p, n, u, m, k, M, G, T, P, Ki, Mi, Gi, Ti or Pi")]
    Unit(String),
    #[error("the amount is too large to hold. Lower it")]
    Overflow,
}

impl Unit {
    pub const ONE: Self = Self::multiple("", 1);
    pub const MILLI: Self = Self::part("m", 10_u64.pow(3));
    pub const MEBI: Self = Self::multiple("Mi", 1 << 20);

    const ALL: [Self; 15] = [
        Self::part("p", 10_u64.pow(12)),
        Self::part("n", 10_u64.pow(9)),
        Self::part("u", 10_u64.pow(6)),
        Self::MILLI,
        Self::ONE,
        Self::multiple("k", 10_u64.pow(3)),
        Self::multiple("M", 10_u64.pow(6)),
        Self::multiple("G", 10_u64.pow(9)),
        Self::multiple("T", 10_u64.pow(12)),
        Self::multiple("P", 10_u64.pow(15)),
        Self::multiple("Ki", 1 << 10),
        Self::MEBI,
        Self::multiple("Gi", 1 << 30),
        Self::multiple("Ti", 1 << 40),
        Self::multiple("Pi", 1 << 50),
    ];

    const fn multiple(name: &'static str, times: u64) -> Self {
        Self { name, times, over: 1 }
    }

    const fn part(name: &'static str, over: u64) -> Self {
        Self { name, times: 1, over }
    }

    pub fn is_fraction(self) -> bool {
        self.over > 1
    }

    /// `count` of this unit in another, rounded down, and whether that is exact.
    pub fn convert(self, count: u64, to: Self) -> Result<(u64, bool), AmountError> {
        let [times, over] = [(self.times, to.over), (self.over, to.times)]
            .map(|(a, b)| u128::from(a) * u128::from(b));
        let scaled = times.checked_mul(count.into()).ok_or(AmountError::Overflow)?;
        let whole = i64::try_from(scaled / over).map_err(|_| AmountError::Overflow)?;
        Ok((whole.unsigned_abs(), scaled.is_multiple_of(over)))
    }
}

impl FromStr for Unit {
    type Err = AmountError;

    fn from_str(text: &str) -> Result<Self, AmountError> {
        let known = Self::ALL.into_iter().find(|unit| unit.name == text);
        known.ok_or_else(|| AmountError::Unit(text.to_owned()))
    }
}

/// A count, and its unit if it has one.
pub fn split(text: &str) -> Result<(u64, Option<Unit>), AmountError> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let count = number.trim().parse().map_err(|_| AmountError::Number(text.to_owned()))?;
    let unit = Some(&text[number.len()..]).filter(|unit| !unit.is_empty());
    Ok((count, unit.map(str::parse).transpose()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(text: &str, to: &str) -> Result<u64, AmountError> {
        let (count, unit) = split(text)?;
        Ok(unit.unwrap_or(Unit::ONE).convert(count, to.parse()?)?.0)
    }

    #[test]
    fn a_conversion_rounds_down() {
        for (text, to, count) in [
            ("1024Mi", "k", 1_073_741),
            ("4Gi", "Mi", 4096),
            ("4 G", "Mi", 3814),
            ("1500m", "", 1),
            ("999m", "", 0),
            ("4096", "Mi", 0),
            // YARN overflows on the way, and answers 10^10.
            ("10000000000Gi", "G", 10_737_418_240),
        ] {
            assert_eq!(convert(text, to), Ok(count), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_held_is_an_error() {
        assert_eq!(convert("1K", ""), Err(AmountError::Unit("K".into())));
        assert_eq!(convert("1.5G", ""), Err(AmountError::Number("1.5G".into())));
        // For the last of these YARN wraps around.
        for text in ["5000000000000000P", "9223372036854775806m", "1G"] {
            assert_eq!(convert(text, "p"), Err(AmountError::Overflow), "{text}");
        }
    }

    #[test]
    fn amounts_compare_exactly_whatever_their_units() {
        let amount = |text| convert(text, "").unwrap();
        assert_eq!(amount("1P"), amount("1000T"));
        assert!(amount("1P") > amount("2p"));
        // YARN finds both of these pairs equal.
        assert!(amount("1G") < amount("1Gi"));
        assert!(amount("0G") < amount("900Mi"));
    }
}
