//! The ledger as people and programs read it.

use std::fmt;

use cgwarden_common::model::{CgroupPath, Resource, Resources};
use serde::{Deserialize, Serialize};

use super::Ledger;
use super::tree::QueueState;
use crate::policy::fairness::dominant;
use crate::policy::queue::{Policy, QueueName};
use crate::policy::vector::Vector;

/// Why a request is not granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    QueueMax {
        queue: QueueName,
        resource: Resource,
    },
    Room {
        short: Resources,
    },
    Reserved {
        short: Resources,
    },
    Behind {
        container: CgroupPath,
    },
    /// It would fit, so nothing is being granted.
    Paused,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::QueueMax { queue, resource } => {
                write!(f, "it would take the queue {queue} over its maximum of {resource}")
            }
            Self::Room { short } => write!(f, "the node is short of {short}"),
            Self::Reserved { short } => {
                write!(f, "the node is short of {short}, which is reserved for it as it comes free")
            }
            Self::Behind { container } => write!(f, "the free room is reserved for {container}"),
            Self::Paused => f.write_str("control is paused"),
        }
    }
}

/// One queue, with everything below it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueReport {
    pub queue: QueueName,
    pub policy: Policy,
    pub weight: f64,
    pub min: Resources,
    /// The root's is the node's capacity.
    pub max: Resources,
    pub usage: Resources,
    /// Its part of the node among the queues that hold or want something.
    pub fair_share: Resources,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dominant_resource: Option<Resource>,
    /// Its part of the node's dominant resource, from 0 to 1.
    pub dominant_share: f64,
    /// How many requests wait in it and below it.
    pub pending: usize,
    /// Those that wait in the queue itself, the next to be served first.
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiting {
    pub cgroup: CgroupPath,
    pub version: u64,
    /// What it needs beyond what it holds.
    pub wanted: Resources,
    pub reserved: bool,
    pub reason: String,
}

impl Ledger {
    /// Why a container's request waits, if it has one.
    pub fn wait(&self, container: &CgroupPath) -> Option<Wait> {
        self.entries.get(container)?.request.as_ref()?;
        Some(self.obstacle(container, &self.free()).unwrap_or(Wait::Paused))
    }

    /// How many requests wait, and what those need that wait for the node and not for their queue.
    pub fn backlog(&self) -> (usize, Resources) {
        let waiting = self.tree.root().waiting.values();
        let wanted = (waiting.clone())
            .filter(|container| !matches!(self.wait(container), Some(Wait::QueueMax { .. })))
            .map(|container| self.entries[container].wanted())
            .fold(Resources::default(), |all, next| all.checked_add(&next).unwrap_or(all));
        (waiting.count(), wanted)
    }

    /// The queues in tree order.
    pub fn report(&self) -> Vec<QueueReport> {
        let nodes = self.tree.nodes.iter().zip(self.fair_shares(|_, _| true));
        nodes.map(|(node, fair_share)| self.report_on(node, fair_share)).collect()
    }

    fn waiting(&self, container: &CgroupPath) -> Option<Waiting> {
        let (entry, wait) = (&self.entries[container], self.wait(container)?);
        Some(Waiting {
            cgroup: container.clone(),
            version: entry.request.as_ref()?.ask.version,
            wanted: entry.wanted(),
            reserved: matches!(wait, Wait::Reserved { .. }),
            reason: wait.to_string(),
        })
    }

    fn report_on(&self, node: &QueueState, fair_share: Resources) -> QueueReport {
        let capacity = &self.tree.capacity;
        let (dominant_resource, share) = dominant(&node.held, capacity).unzip();
        QueueReport {
            queue: node.name.clone(),
            policy: node.queue.policy,
            weight: f64::from(node.queue.weight.0) / 1_000.0,
            min: node.queue.min.clone(),
            max: if node.parent.is_none() { capacity.clone() } else { node.queue.max.clone() },
            usage: node.held.clone(),
            fair_share,
            dominant_resource,
            dominant_share: share
                .map_or(0.0, |share| *share.numer() as f64 / *share.denom() as f64),
            pending: node.waiting.len(),
            waiting: node.own_line().filter_map(|container| self.waiting(container)).collect(),
        }
    }
}
