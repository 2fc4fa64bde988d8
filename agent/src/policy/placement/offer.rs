//! What nodes and sub-clusters have to offer to containers of one size.

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::Resources;

use crate::policy::headroom::Headroom;
use crate::policy::queue::Weight;

/// The worth of room that is stalled on or not measured: enough to be taken once the rest is gone.
const LAST_RESORT: f64 = 0.01;

/// More than any machine has, which keeps sums finite whatever a report says.
const MAX_CORES: f64 = 1e6;

/// A node's report, in containers.
#[derive(Clone, Debug)]
pub struct Offer {
    pub age: Duration,
    pub fits: u64,
    /// How many fit when it is empty.
    pub holds: u64,
    /// `fits`, less for pressure.
    pub worth: f64,
    pub is_measured: bool,
    pub pending: u64,
    pub pending_history: Arc<[u32]>,
    pub cores: f64,
}

/// Why a node that has answered gets nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    Stale,
    Paused,
    TooSmall,
}

impl Offer {
    pub fn new(report: &Headroom, ask: &Resources) -> Self {
        let (fits, is_measured) = (report.fits(ask), report.measures(ask));
        let calm = if is_measured { report.calm() } else { 0.0 };
        Self {
            age: report.age.into(),
            fits,
            holds: report.holds(ask),
            worth: fits as f64 * calm.max(LAST_RESORT),
            is_measured,
            pending: report.pending.into(),
            pending_history: Arc::clone(&report.pending_history),
            cores: report.active_cores.clamp(0.0, MAX_CORES),
        }
    }

    pub fn absence(&self, max_age: Option<Duration>) -> Option<Absence> {
        if max_age.is_some_and(|most| self.age > most) {
            Some(Absence::Stale)
        } else if self.cores == 0.0 {
            Some(Absence::Paused)
        } else {
            (self.holds == 0).then_some(Absence::TooSmall)
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct SubCluster {
    pub weight: Weight,
    /// The requests that wait at its own scheduler, and so on no node.
    pub backlog: u64,
    /// Those among them for which it has found no node. They are load, but take none of the room.
    pub stuck: u64,
    /// `None` for one that has not answered.
    pub nodes: Vec<Option<Offer>>,
}

/// The sums over those nodes of a sub-cluster that could take a container.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standing {
    pub weight: f64,
    pub nodes: usize,
    pub fits: u64,
    pub holds: u64,
    /// `None` if no node has measured its use.
    pub worth: Option<f64>,
    pub pending: u64,
    pub cores: f64,
}

impl SubCluster {
    /// The nodes that could take a container, with their indices.
    pub fn present(&self, max_age: Option<Duration>) -> impl Iterator<Item = (usize, &Offer)> {
        let answered =
            self.nodes.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        answered.filter(move |(_, offer)| offer.absence(max_age).is_none())
    }

    pub fn standing(&self, max_age: Option<Duration>) -> Standing {
        let mut sum = Standing { weight: self.weight.0.into(), ..Standing::default() };
        let (mut worth, mut is_measured) = (0.0, false);
        for (_, offer) in self.present(max_age) {
            sum.nodes += 1;
            sum.fits += offer.fits;
            sum.holds += offer.holds;
            sum.pending += offer.pending;
            sum.cores += offer.cores;
            worth += offer.worth;
            is_measured |= offer.is_measured;
        }
        // The backlog is served first. Its sizes are not known, so each counts as one of ours.
        let fits = sum.fits.saturating_sub(self.backlog.saturating_sub(self.stuck));
        let worth = is_measured.then(|| worth * fits as f64 / sum.fits.max(1) as f64);
        Standing { fits, worth, pending: sum.pending + self.backlog, ..sum }
    }
}

impl Standing {
    pub fn is_open(&self) -> bool {
        self.weight > 0.0 && self.nodes > 0
    }

    /// Pending requests for each active core. Without a core it is infinite, never idle.
    pub fn load(&self) -> f64 {
        if self.cores > 0.0 { self.pending as f64 / self.cores } else { f64::INFINITY }
    }
}
