//! Decodes the records that the programs write to their rings.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use bytemuck::try_pod_read_unaligned as decode;
use cgwarden_common::maps::{Header, Introduction, Reading, Reclaim, Victim, event};
use cgwarden_common::model::Nanos;

/// A reading, with the cgroup's name if that was sent too.
#[derive(Clone, Debug)]
pub struct Row {
    pub reading: Reading,
    pub name: Option<OsString>,
}

impl Row {
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        if let Ok(reading) = decode(bytes) {
            return Some(Self { reading, name: None });
        }
        decode::<Introduction>(bytes).ok().map(Self::from)
    }
}

impl From<Introduction> for Row {
    fn from(Introduction { reading, name }: Introduction) -> Self {
        Self { reading, name: Some(OsString::from_vec(until_nul(&name).to_vec())) }
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    Created(Row),
    Removed(Row),
    Renamed(Row),
    Reclaim(Reclaim),
    Victim(Victim),
}

impl Event {
    /// Returns the event and its time on the monotonic clock.
    pub(super) fn decode(bytes: &[u8]) -> Option<(Nanos, Self)> {
        let (header, body) = bytes.split_at_checked(size_of::<Header>())?;
        let Header { kind, at_ns } = decode(header).ok()?;
        let event = match kind {
            event::CREATED => Self::Created(Row::decode(body)?),
            event::REMOVED => Self::Removed(Row::decode(body)?),
            event::RENAMED => Self::Renamed(Row::decode(body)?),
            event::RECLAIM => Self::Reclaim(decode(body).ok()?),
            event::VICTIM => Self::Victim(decode(body).ok()?),
            _ => return None,
        };
        Some((Nanos(at_ns), event))
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}
