//! The interchangeable ways to measure cgroups.
//!
//! A calculator reports on each hierarchy separately. The [`Census`] joins those reports by path
//! into snapshots, and writes the final record of each cgroup that has gone.

mod census;
mod cgroupfs;
mod ebpf;
mod window;
pub mod witness;

use std::fmt;
use std::os::fd::BorrowedFd;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Health, Nanos, Notice, Readings};
use serde::{Deserialize, Serialize};

pub use self::census::Census;
use self::cgroupfs::Cgroupfs;
pub use self::ebpf::Ebpf;
use crate::kernel::bpf::BpfError;
use crate::kernel::cgroupfs::Hierarchies;

/// Which calculator to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Only the kernel programs
    #[default]
    Ebpf,
    /// Only the cgroup files
    Cgroupfs,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How to measure.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub kind: Kind,
    /// How many cgroups the maps hold. The default leaves room for twice those that exist.
    pub map_entries: Option<u32>,
    /// The size of the event ring.
    pub ring_bytes: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum CalculatorError {
    #[error(transparent)]
    Bpf(#[from] BpfError),
}

pub trait Calculator: Send {
    /// Measures every cgroup.
    fn pass(&mut self) -> Result<Pass, CalculatorError>;

    /// Becomes readable when it is worth asking [`Self::has_news`].
    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Whether something has happened that should not wait for the next regular pass.
    fn has_news(&mut self) -> bool {
        false
    }
}

pub fn open(
    hierarchies: &Hierarchies,
    options: &Options,
) -> Result<Box<dyn Calculator>, CalculatorError> {
    Ok(match options.kind {
        Kind::Ebpf => Box::new(Ebpf::load(hierarchies, options)?),
        Kind::Cgroupfs => Box::new(Cgroupfs::new(hierarchies)),
    })
}

/// The result of measuring once.
#[derive(Debug, Default)]
pub struct Pass {
    /// Within a hierarchy, older cgroups come first. A cgroup that is missing has gone unseen.
    pub observations: Vec<Observation>,
    pub notices: Vec<Notice>,
    pub health: Health,
}

/// One cgroup in one hierarchy. Its window peak covers only the time since the last pass.
#[derive(Clone, Debug)]
pub struct Observation {
    pub key: Key,
    pub path: CgroupPath,
    /// When it was made, on the monotonic clock, if that is known.
    pub born: Option<Nanos>,
    pub life: Life,
    pub readings: Readings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Live,
    /// It has been removed, but its last tasks may still be using their last microseconds.
    Ending(Removal),
    /// These are its final readings, and it will not be reported again.
    Ended(Removal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Removal {
    pub at: Nanos,
    /// Whether it was seen as it happened, so that nothing is missing from the readings.
    pub witnessed: bool,
}

impl Life {
    pub fn removal(self) -> Option<Removal> {
        match self {
            Self::Live => None,
            Self::Ending(removal) | Self::Ended(removal) => Some(removal),
        }
    }
}
