//! Single values that TOML has no type for.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use clap::ValueEnum;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::Mistake;

const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// A length of time, such as `500ms`, `2s` or `1m 30s`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(Duration::ZERO) => Err("it must be longer than zero".into()),
        Ok(duration) if duration > MAX_DURATION => Err("it may be at most a year".into()),
        Ok(duration) => Ok(duration),
        Err(error) => Err(format!("{error}; write it like 500ms, 10s or 2m")),
    }
}

/// A key that may be left out, whose value may be written with or without quotes.
#[derive(Default, Deserialize)]
pub struct Scalar(Option<Spanned<Value>>);

impl Scalar {
    pub fn read<T, E: ToString>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Mistake> {
        let Some(value) = &self.0 else { return Ok(None) };
        parse(text(value.get_ref()).trim()).map(Some).map_err(|error| Mistake::at(value, error))
    }

    pub fn duration(&self) -> Result<Option<Duration>, Mistake> {
        self.read(parse_duration)
    }

    /// A number within `range`, as `parse` reads it.
    pub fn bounded<T: TryFrom<u64> + PartialOrd + Debug, E: ToString>(
        &self,
        range: RangeInclusive<T>,
        parse: impl FnOnce(&str) -> Result<u64, E>,
    ) -> Result<Option<T>, Mistake> {
        self.read(|text| {
            let number = parse(text).map_err(|error| error.to_string())?;
            let number = T::try_from(number).ok().filter(|number| range.contains(number));
            number
                .ok_or_else(|| format!("it must be from {:?} to {:?}", range.start(), range.end()))
        })
    }

    /// One of a few words, in any letter case.
    pub fn choice<T: ValueEnum>(&self) -> Result<Option<T>, Mistake> {
        self.read(|text| {
            T::from_str(text, true).map_err(|_| {
                let choices = T::value_variants().iter().filter_map(T::to_possible_value);
                let choices: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
                format!("`{text}` is not one of {}", choices.join(", "))
            })
        })
    }
}

/// A value as it was written, less any quotes.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
