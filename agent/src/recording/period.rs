//! Times in the recording.

use cgwarden_common::model::Nanos;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Milliseconds: since boot as they are recorded and stored, and since 1970 once they are read back.
/// So a clock that is stepped moves a boot's whole recording, and neither tears nor folds it.
pub type Millis = i64;

pub const SECOND: Millis = 1_000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Period {
    #[serde(with = "as_time")]
    pub from: Millis,
    #[serde(with = "as_time")]
    pub to: Millis,
}

impl Period {
    pub const ALL: Self = Self { from: Millis::MIN / 4, to: Millis::MAX / 4 };

    pub fn before(to: Millis, length: Millis) -> Self {
        Self { from: to - length, to }
    }

    pub fn length(self) -> Millis {
        self.to - self.from
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from < other.to && other.from < self.to
    }

    pub fn contains(self, at: Millis) -> bool {
        (self.from..=self.to).contains(&at)
    }

    /// The shortest that holds both.
    pub fn join(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    pub fn widened(self, by: Millis) -> Self {
        Self { from: self.from - by, to: self.to + by }
    }

    pub fn shifted(self, by: Millis) -> Self {
        Self { from: self.from.saturating_add(by), to: self.to.saturating_add(by) }
    }
}

pub fn time(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at).unwrap_or(if at < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub fn length(millis: Millis) -> Nanos {
    Nanos(millis.max(0).cast_unsigned().saturating_mul(1_000_000))
}

/// Has serde spell a moment as it does any other.
pub mod as_time {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(at: &Millis, serializer: S) -> Result<S::Ok, S::Error> {
        time(*at).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Millis, D::Error> {
        Timestamp::deserialize(deserializer).map(Timestamp::as_millisecond)
    }
}
