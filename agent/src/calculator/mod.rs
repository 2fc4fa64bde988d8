//! The interchangeable ways to measure cgroups.
//!
//! A calculator reports on each hierarchy separately. The [`CgroupTracker`] joins those reports by path
//! into snapshots, and writes the final record of each cgroup that has gone.

mod cgroupfs;
mod digest;
mod ebpf;
mod governor;
mod hybrid;
mod listing;
pub mod procfs;
mod timer;
mod tracker;
mod window;
pub mod witness;

use std::os::fd::BorrowedFd;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Health, Nanos, Notice, Readings};

use self::cgroupfs::Cgroupfs;
pub use self::ebpf::{CpuTime, Ebpf, REMOVAL_GRACE};
pub use self::governor::Governor;
use self::hybrid::Hybrid;
use self::procfs::Procfs;
pub use self::tracker::{Births, CgroupTracker};
use crate::kernel::bpf::{Alarms, BpfError, Pins};
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::host::Moment;
pub use crate::policy::accounting::{Accounting, Budget, Kind};
use crate::recording::Turn;

#[derive(Debug, thiserror::Error)]
pub enum CalculatorError {
    #[error(transparent)]
    Bpf(#[from] BpfError),
}

pub trait Calculator: Send {
    /// Measures every cgroup.
    fn pass(&mut self) -> Result<Pass, CalculatorError>;

    /// Someone is waiting for the readings within `roots`, so none of those is left for later.
    fn pass_for(&mut self, _roots: &[CgroupPath]) -> Result<Pass, CalculatorError> {
        self.pass()
    }

    /// Measures an empty cgroup that is about to be removed, or has just been, and if possible
    /// nothing else.
    fn final_pass(&mut self, cgroup: &CgroupPath) -> Result<Pass, CalculatorError> {
        self.pass_for(std::slice::from_ref(cgroup))
    }

    /// Comes before each pass, and when the hook comes to be needed.
    fn configure(&mut self, _: PassSettings, _awaits_record: &dyn Fn(Key) -> bool) {}

    /// Thresholds on memory, once for each load of the programs. [`Self::wakeup`] is then new too.
    fn take_alarms(&mut self) -> Option<Alarms> {
        None
    }

    /// Becomes readable when it is worth asking [`Self::has_news`].
    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Whether something has happened that should not wait for the next regular pass.
    fn has_news(&mut self) -> bool {
        false
    }
}

/// What a calculator is told while it runs.
#[derive(Clone, Copy, Debug)]
pub struct PassSettings {
    pub hook_budget: Budget,
    /// The notices of all passes until then have been stored.
    pub stored_until: Nanos,
    /// Some cgroup waits for a CPU, and no quota explains it.
    pub wants_probe: bool,
    /// Some container would be killed by a late alarm.
    pub needs_hook: bool,
}

pub fn open(
    hierarchies: &Hierarchies,
    accounting: &Accounting,
    pins: Option<Pins>,
) -> Result<Box<dyn Calculator>, CalculatorError> {
    Ok(match accounting.calculator {
        Kind::Hybrid => Box::new(Hybrid::new(hierarchies, accounting, pins)),
        Kind::Ebpf => Box::new(Ebpf::load(hierarchies, accounting, CpuTime::Hook, pins.as_ref())?),
        Kind::Cgroupfs => Box::new(Cgroupfs::new(hierarchies, accounting)),
        Kind::Procfs => Box::new(Procfs::new(hierarchies, accounting)),
    })
}

/// The one part of the tree that `roots` are, unless they are more. One that is missing may have been
/// renamed, which only a whole pass can tell.
fn only_part<'a>(hierarchies: &Hierarchies, roots: &'a [CgroupPath]) -> Option<&'a CgroupPath> {
    let ([root], top) = (roots, hierarchies.subtree()) else { return None };
    (root != top && root.is_within(top) && hierarchies.contains(root)).then_some(root)
}

/// Whether a pass reads every cgroup's files, because those are due or are `asked` for.
fn is_turn(hierarchies: &Hierarchies, is_slow: bool, asked: &[CgroupPath]) -> bool {
    is_slow || is_within_any(hierarchies.subtree(), asked)
}

fn is_within_any(cgroup: &CgroupPath, roots: &[CgroupPath]) -> bool {
    roots.iter().any(|root| cgroup.is_within(root))
}

/// The result of measuring once.
#[derive(Debug, Default)]
pub struct Pass {
    /// Within a hierarchy, older cgroups come first. A cgroup that is missing has gone unseen.
    pub observations: Vec<Observation>,
    /// If it covers only this cgroup and its descendants. It then says nothing of `health`.
    pub only: Option<CgroupPath>,
    pub notices: Vec<Notice>,
    /// When an earlier daemon's programs saw these being made.
    pub births: Vec<(Key, Nanos)>,
    pub health: Health,
    /// When the CPU times were read, if that was all at once and may be well before the pass ended.
    pub counted_at: Option<Moment>,
    /// Present if it has read what only the files hold, for every cgroup.
    pub turn: Option<Turn>,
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

impl Observation {
    /// What a poller knows: that the cgroup is there.
    fn polled(key: Key, path: CgroupPath, readings: Readings) -> Self {
        Self { key, path, born: None, life: Life::Live, readings }
    }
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
