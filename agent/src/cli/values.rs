//! Parsers for the values that flags take.

use cgwarden_common::model::{CgroupPath, PathError};
use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use crate::config::parse_span;
pub use crate::config::{parse_duration as duration, parse_interval as interval};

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
