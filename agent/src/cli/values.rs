//! Parsers for the values that flags take.

use std::ffi::OsStr;

use cgwarden_common::model::{Amount, CgroupPath, PathError, ResourceError, Resources};
use clap::builder::{PossibleValue, TypedValueParser};
use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::output;
pub use crate::config::{parse_duration as duration, parse_interval as interval};
use crate::config::{parse_span, slip};

/// A moment: a length of time ago, the last time that the clock showed so, or a date and time, which is local unless it has an offset.
pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let ago = parse_span(text.trim_end_matches("ago"));
    let local = || TimeZone::system().to_timestamp(text.parse()?);
    let of_day = || {
        let time = Time::strptime("%T", text).or_else(|_| Time::strptime("%R", text))?;
        let now = TimeZone::system().to_datetime(Timestamp::now());
        let day = if time > now.time() { now.date().yesterday()? } else { now.date() };
        TimeZone::system().to_timestamp(day.to_datetime(time))
    };
    let moment = match ago {
        Ok(ago) => Timestamp::now().checked_sub(ago),
        Err(_) => text.parse().or_else(|_| local()).or_else(|_| of_day()),
    };
    moment.map_err(
        |_| "write it like 30m, 2h, 14:00, 2026-03-01, '2026-03-01 14:00' or 2026-03-01T14:00:00Z",
    )
}

pub fn cgroup(text: &str) -> Result<CgroupPath, PathError> {
    text.trim().parse()
}

/// Amounts, with a warning for each that looks like a slip.
pub fn amounts<A: Amount>(text: &str) -> Result<Resources<A>, ResourceError> {
    let amounts = text.parse()?;
    for (name, amount) in text.split(',').filter_map(|entry| entry.split_once('=')) {
        if let Some(slip) = slip(&name.parse()?, amount) {
            output::remark(format_args!("cgwarden: warning: {slip}"));
        }
    }
    Ok(amounts)
}

/// Another parser, which is spared the spaces around an item of a list.
#[derive(Clone)]
pub struct Trimmed<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for Trimmed<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        self.0.parse_ref(command, flag, value.to_str().map_or(value, |it| it.trim().as_ref()))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// Refuses a `--since` that is after its `--until`.
pub fn check_period(since: Option<Timestamp>, until: Option<Timestamp>) -> anyhow::Result<()> {
    if let (Some(since), Some(until)) = (since, until) {
        anyhow::ensure!(since <= until, "--since ({since:.0}) is later than --until ({until:.0})");
    }
    Ok(())
}
