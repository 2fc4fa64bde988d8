//! Each cgroup's readings over time. It does no I/O.
//!
//! The [`Tape`] takes every pass. About once a minute it closes a [`Block`] of those passes, and another
//! with that minute as one [`Point`]. The store keeps the first for an hour and the second for 14 days.

mod block;
mod column;
pub mod demand;
mod growth;
mod lasting;
mod period;
mod point;
mod series;
pub mod shares;
mod stalls;
mod tape;
#[cfg(test)]
pub mod testing;
mod track;
mod unstored;

use std::time::Duration;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos};

pub use self::block::{Blame, Block, Entry};
pub use self::column::Column;
pub use self::lasting::LULL;
pub use self::period::{DAY, HOUR, MINUTE, Millis, Period, SECOND, as_time, length, time};
pub use self::point::{Point, Steps, Values};
pub use self::series::{Series, SeriesId, name_of};
pub use self::stalls::{Cause, Stall, is_notable, quota_wait, stalls};
pub use self::tape::{Demand, Input, Tape};
pub use self::unstored::{Item, Tier, Unstored};

/// The `[recording]` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The most that is kept. With none, nothing is recorded.
    pub size: Bytes,
    /// After how long pressure is an event.
    pub lasting_pressure: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { size: Bytes(256 << 20), lasting_pressure: Duration::from_secs(60) }
    }
}

/// A pass that has read every cgroup's files, and so brings pressure, I/O and the split up to date.
#[derive(Clone, Debug, Default)]
pub struct Turn {
    /// Those since the last turn, if the probe has run.
    pub waits: Option<Vec<Wait>>,
}

/// Time that a cgroup's own tasks have spent on a run queue.
#[derive(Clone, Debug)]
pub struct Wait {
    pub waiter: CgroupPath,
    /// Who held the CPU. Without one, this is the whole wait.
    pub holder: Option<CgroupPath>,
    pub time: Nanos,
}
