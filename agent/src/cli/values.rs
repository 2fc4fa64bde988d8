//! Parsers for the values that flags take.

use cgwarden_common::model::{CgroupPath, PathError};

pub use crate::config::parse_duration as duration;

pub fn cgroup(text: &str) -> Result<CgroupPath, PathError> {
    text.trim().parse()
}
