//! Single values that TOML has no type for.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use clap::ValueEnum;

use super::entry::Entry;
use crate::policy::Suggestion;

const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// A length of time in any letter case, such as `500ms`, `2s` or `1m 30s`.
pub fn parse_span(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` could be minutes or months".into());
    }
    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|error| error.to_string())
}

/// One that is sensible to wait for.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match parse_span(text) {
        Ok(Duration::ZERO) => Err("it must be longer than zero".into()),
        Ok(duration) if duration > MAX_DURATION => Err("it may be at most a year".into()),
        Ok(duration) => Ok(duration),
        Err(error) => Err(format!("{error}; write it like 500ms, 10s or 2m")),
    }
}

/// A duration that leaves time for more than the work that it paces.
pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = Some(parse_duration(text)?).filter(|&interval| interval >= MIN_INTERVAL);
    interval.ok_or_else(|| format!("it must be at least {MIN_INTERVAL:?}"))
}

impl Entry<'_> {
    pub fn duration(self) -> Option<Duration> {
        self.read(|text| parse_duration(text).map_err(|flaw| self.invalid(text, &flaw)))
    }

    /// The time between two rounds of some work.
    pub fn interval(self) -> Option<Duration> {
        self.read(|text| parse_interval(text).map_err(|flaw| self.invalid(text, &flaw)))
    }

    /// A number within `range`, as `parse` reads it.
    pub fn bounded<T: TryFrom<u64> + PartialOrd + Debug, E>(
        self,
        range: RangeInclusive<T>,
        parse: impl FnOnce(&str) -> Result<u64, E>,
    ) -> Option<T> {
        self.read(|text| {
            let number = parse(text).ok().and_then(|number| T::try_from(number).ok());
            number.filter(|number| range.contains(number)).ok_or_else(|| {
                let (least, most) = (range.start(), range.end());
                self.invalid(text, &format!("it must be a whole number from {least:?} to {most:?}"))
            })
        })
    }

    /// One of a few words, in any letter case.
    pub fn choice<T: ValueEnum>(self) -> Option<T> {
        self.read(|text| {
            T::from_str(text, true).map_err(|_| {
                let choices = T::value_variants().iter().filter_map(T::to_possible_value);
                let choices = choices.map(|choice| choice.get_name().to_owned());
                format!("there is no {} `{text}`. {}", self.key, Suggestion::new(text, choices))
            })
        })
    }

    fn invalid(self, text: &str, flaw: &str) -> String {
        format!("{} cannot be `{text}`: {flaw}", self.key)
    }
}
