//! Explains why a cgroup's memory is not the sum of its processes' RSS, and judges what is left.

mod parts;

use cgwarden_common::model::Bytes;
use serde::Serialize;

use self::parts::Parts;
use crate::kernel::charges::{Batching, Charges};
use crate::kernel::footprint::Footprint;

/// A CPU keeps a precharge for at most this many cgroups.
const PRECHARGED_CGROUPS: u64 = 7;

/// The statistics that the parts rest on: the page cache, its mapped part, and kernel memory.
const STATISTICS: u64 = 3;

/// The processes of a cgroup and its descendants, between two readings of its charges.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub before: Charges,
    pub processes: Vec<Footprint>,
    pub after: Charges,
    /// Whether there are tasks whose memory could not be read.
    pub partial: bool,
    pub descendants: u64,
}

/// What to make of the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rest {
    /// It is within the tolerance.
    Explained,
    /// Enough memory moved during the reading to account for it.
    Moving,
    /// It may be the sharing among processes that were too large to walk.
    Unwalked,
    /// It may belong to tasks that could not be read.
    Unseen,
    Unexplained,
}

/// The gap between a cgroup's memory and procfs.
#[derive(Clone, Debug, Serialize)]
pub struct MemoryGap {
    #[serde(flatten)]
    pub parts: Parts,
    /// How far the kernel's batching alone can put the rest off.
    #[serde(rename = "tolerance_bytes")]
    pub tolerance: Bytes,
    #[serde(rename = "movement_bytes")]
    pub movement: Bytes,
    pub unwalked_processes: usize,
    pub verdict: Rest,
}

impl MemoryGap {
    /// An unexplained rest is only a suspicion until it is [confirmed](Self::confirm).
    pub fn new(survey: &Survey, batching: Batching) -> Self {
        Self::judge(survey, batching, survey.movement(&[survey.before, survey.after]))
    }

    /// Judges a `second` survey, taken because the `first` had an unexplained rest. A process that
    /// is preempted while it unmaps looks still for a moment, so all that moved since then counts.
    pub fn confirm(first: &Survey, second: &Survey, batching: Batching) -> Self {
        let movement = second.movement(&[first.before, first.after, second.before, second.after]);
        let earlier = Parts::new(&first.after, &first.processes);
        let mut gap = Self::judge(second, batching, movement);
        let has_lasted =
            gap.parts.rest.abs_diff(earlier.rest) <= u128::from((gap.tolerance + movement).0);
        if gap.verdict == Rest::Unexplained && !has_lasted {
            gap.verdict = Rest::Moving;
        }
        gap
    }

    fn judge(survey: &Survey, batching: Batching, movement: Bytes) -> Self {
        let parts = Parts::new(&survey.after, &survey.processes);
        let tolerance = survey.tolerance(batching);
        let excess = parts.unexplained().saturating_sub(tolerance);
        let verdict = if excess == Bytes(0) {
            Rest::Explained
        } else if excess <= movement {
            Rest::Moving
        } else if parts.rest < 0 && excess <= movement + survey.unknown_sharing() {
            Rest::Unwalked
        } else if parts.rest > 0 && survey.partial {
            Rest::Unseen
        } else {
            Rest::Unexplained
        };
        let unwalked_processes = survey.unwalked().count();
        Self { parts, tolerance, movement, unwalked_processes, verdict }
    }

    /// What is wrong and its likely cause, if the rest is unexplained.
    pub fn fault(&self) -> Option<String> {
        let amount = self.parts.unexplained();
        (self.verdict == Rest::Unexplained).then(|| match self.parts.rest < 0 {
            true => {
                format!("its processes hold {amount} that it is not charged for. Was one moved in?")
            }
            false => {
                format!("it is charged {amount} that nothing explains. Was a process moved out?")
            }
        })
    }
}

impl Survey {
    fn unwalked(&self) -> impl Iterator<Item = &Footprint> {
        self.processes.iter().filter(|process| !process.is_walked)
    }

    /// A batch for each counter that is kept per CPU. An unwalked process's RSS is one too.
    fn tolerance(&self, batching: Batching) -> Bytes {
        let cgroups = 1 + self.descendants;
        let lagging = if batching.is_per_cgroup { cgroups + self.after.dying } else { 1 };
        let counters =
            cgroups.min(PRECHARGED_CGROUPS) + STATISTICS * lagging + self.unwalked().count() as u64;
        Bytes(batching.batch.0.saturating_mul(counters))
    }

    /// How far the rest can be off because the `readings` and the processes were not read at once.
    fn movement(&self, readings: &[Charges]) -> Bytes {
        let travel = |amount: fn(&Charges) -> Bytes| -> Bytes {
            let steps = readings.iter().zip(readings.iter().skip(1));
            steps.map(|(from, to)| Bytes(amount(from).0.abs_diff(amount(to).0))).sum()
        };
        let net = travel(|c| c.anon) + travel(|c| c.file) + travel(|c| c.kernel + c.sockets);
        // Faults tell of memory that came and went again. They also follow every fork, which
        // changes the shares in a page without any change in the charges.
        let faulted = travel(|c| c.faulted);
        let shared = self.processes.iter().map(|p| p.anon.saturating_sub(p.share.anon)).sum();
        let reshared = if faulted > Bytes(0) { shared } else { Bytes(0) };
        net.max(travel(|c| c.usage)) + faulted + reshared
    }

    /// The most anonymous memory that unwalked processes can be counting twice. What the largest
    /// process holds exists at least once.
    fn unknown_sharing(&self) -> Bytes {
        let counted: Bytes = self.processes.iter().map(|process| process.share.anon).sum();
        let largest = self.processes.iter().map(|process| process.anon).max().unwrap_or_default();
        counted.saturating_sub(largest).min(self.unwalked().map(|process| process.anon).sum())
    }
}

#[cfg(test)]
mod tests;
