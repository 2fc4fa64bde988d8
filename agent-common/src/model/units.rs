//! Amounts that know their unit, and display in the one that people would pick.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::time::Duration;

use serde::{Deserialize, Serialize};

macro_rules! unit {
    ($(#[$doc:meta] $name:ident;)*) => {$(
        #[$doc]
        ///
        /// Sums saturate.
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub u64);

        impl $name {
            /// How far this exceeds `other`, or zero.
            #[must_use]
            pub const fn saturating_sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self(0), Add::add)
            }
        }
    )*};
}

unit! {
    /// An amount of memory.
    Bytes;
    /// An amount of time.
    Nanos;
    /// A rate of CPU use, in thousandths of a core.
    Millicores;
}

/// A bound that may be lifted. In JSON it is a number, or `"max"` as in the kernel's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Spelling<T>", into = "Spelling<T>")]
#[serde(bound(serialize = "T: Clone + Serialize"))]
pub enum Limit<T> {
    /// At most this much.
    At(T),
    /// No bound, which compares as greater than any.
    Unlimited,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an amount must be a whole number, or \"max\"")]
enum Spelling<T> {
    #[serde(rename = "max")]
    Max,
    #[serde(untagged)]
    Amount(T),
}

impl<T> From<Spelling<T>> for Limit<T> {
    fn from(spelling: Spelling<T>) -> Self {
        match spelling {
            Spelling::Max => Self::Unlimited,
            Spelling::Amount(amount) => Self::At(amount),
        }
    }
}

impl<T> From<Limit<T>> for Spelling<T> {
    fn from(limit: Limit<T>) -> Self {
        limit.amount().map_or(Self::Max, Self::Amount)
    }
}

impl<T> Limit<T> {
    /// The bound, if there is one.
    pub fn amount(self) -> Option<T> {
        match self {
            Self::At(amount) => Some(amount),
            Self::Unlimited => None,
        }
    }
}

impl Nanos {
    /// From the microseconds in which the cgroup files count.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    /// The rate at which this much CPU time was used over `interval`, unless that is empty.
    pub fn per(self, interval: Self) -> Option<Millicores> {
        let rate = (u128::from(self.0) * 1_000).checked_div(interval.0.into())?;
        Some(Millicores(rate.try_into().unwrap_or(u64::MAX)))
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Nanos> for Duration {
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0)
    }
}

/// Writes `amount` in the largest of `units` that it fills, to about three digits.
fn scaled(f: &mut fmt::Formatter<'_>, amount: u64, units: &[(u64, &str)]) -> fmt::Result {
    let (size, name) = units.iter().rfind(|(size, _)| amount >= *size).unwrap_or(&units[0]);
    let value = amount as f64 / *size as f64;
    let decimals = match value {
        _ if amount.is_multiple_of(*size) => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    f.pad(&format!("{value:.decimals$}{name}"))
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1, "B"), (1 << 10, "Ki"), (1 << 20, "Mi"), (1 << 30, "Gi"), (1 << 40, "Ti")];
        scaled(f, self.0, &units)
    }
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SECOND: u64 = 1_000_000_000;
        let units = [
            (1, "ns"),
            (1_000, "µs"),
            (1_000_000, "ms"),
            (SECOND, "s"),
            (60 * SECOND, "min"),
            (3_600 * SECOND, "h"),
            (86_400 * SECOND, "d"),
        ];
        if self.0 == 0 { f.pad("0s") } else { scaled(f, self.0, &units) }
    }
}

impl fmt::Display for Millicores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        scaled(f, self.0, &[(1, "m"), (1_000, "")])
    }
}

impl<T: fmt::Display> fmt::Display for Limit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(amount) => amount.fmt(f),
            Self::Unlimited => f.pad("max"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_display_in_a_readable_unit() {
        assert_eq!(Bytes(0).to_string(), "0B");
        assert_eq!(Bytes(64 << 20).to_string(), "64Mi");
        assert_eq!(Bytes(1536 << 20).to_string(), "1.50Gi");
        assert_eq!(Nanos(25_400_000).to_string(), "25.4ms");
        assert_eq!(Millicores(250).to_string(), "250m");
        assert_eq!(Millicores(2_000).to_string(), "2");
    }

    #[test]
    fn a_limit_is_a_number_or_max_in_json() {
        let limits = [Limit::At(Bytes(4096)), Limit::Unlimited];
        let json = serde_json::to_string(&limits).unwrap();
        assert_eq!(json, r#"[4096,"max"]"#);
        assert_eq!(serde_json::from_str::<[Limit<Bytes>; 2]>(&json).unwrap(), limits);
    }

    #[test]
    fn a_rate_needs_an_interval() {
        assert_eq!(Nanos(25).per(Nanos(100)), Some(Millicores(250)));
        assert_eq!(Nanos(25).per(Nanos(0)), None);
    }
}
