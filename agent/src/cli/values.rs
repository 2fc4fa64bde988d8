//! Parsers for the values that flags take.

use std::time::Duration;

use cgwarden_common::model::{CgroupPath, PathError};

const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// A length of time, such as `500ms`, `2s` or `1m 30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(Duration::ZERO) => Err("it must be longer than zero".into()),
        Ok(duration) if duration > MAX_DURATION => Err("it may be at most a year".into()),
        Ok(duration) => Ok(duration),
        Err(error) => Err(format!("{error}; write it like 500ms, 10s or 2m")),
    }
}

pub fn cgroup(text: &str) -> Result<CgroupPath, PathError> {
    text.trim().parse()
}
