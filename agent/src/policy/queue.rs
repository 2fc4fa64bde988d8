//! The tree of queues that containers are charged to and wait in.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use cgwarden_common::model::Resources;
use serde::{Deserialize, Serialize};

use super::Suggestion;

/// How a queue orders what is directly in it: its child queues, or its containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// The lowest weighted dominant share first
    #[default]
    Drf,
    /// The lowest weighted share of memory first
    Fair,
    /// Whoever has waited longest first
    Fifo,
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A queue's claim against its siblings', in thousandths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weight(pub u32);

impl Default for Weight {
    fn default() -> Self {
        Self(1_000)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    pub weight: Weight,
    /// While it has less than this of something that it asks for, it goes first.
    pub min: Resources,
    /// It never gets more than this. A type that is not named is unbounded.
    pub max: Resources,
    pub policy: Policy,
}

/// A queue's name, with those of its ancestors before it, as in `etl.nightly`. Names sort in tree
/// order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct QueueName(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error(
    "a queue's name has up to 8 parts between dots, each of up to 64 letters, digits, `-` and `_`"
)]
pub struct QueueNameError;

impl QueueName {
    const ROOT: &str = "root";

    /// The queue above all others.
    pub fn root() -> Self {
        Self(Self::ROOT.into())
    }

    pub fn is_root(&self) -> bool {
        &*self.0 == Self::ROOT
    }

    pub fn parent(&self) -> Option<Self> {
        let parent =
            self.0.rsplit_once('.').map_or_else(Self::root, |(parent, _)| Self(parent.into()));
        (!self.is_root()).then_some(parent)
    }

    /// Itself and the queues that it is in, up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('.').filter(|_| !self.is_root())
    }
}

/// The queue of the containers that name none.
impl Default for QueueName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for QueueName {
    type Err = QueueNameError;

    /// The root may be written before the rest, as in YARN.
    fn from_str(text: &str) -> Result<Self, QueueNameError> {
        let name = text.trim().trim_start_matches("root.");
        let is_part = |part: &str| {
            (1..=64).contains(&part.len())
                && part.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        let well_formed = name.split('.').count() <= 8 && name.split('.').all(is_part);
        well_formed.then(|| Self(name.into())).ok_or(QueueNameError)
    }
}

impl TryFrom<String> for QueueName {
    type Error = QueueNameError;

    fn try_from(text: String) -> Result<Self, QueueNameError> {
        text.parse()
    }
}

impl Ord for QueueName {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.segments().cmp(other.segments())
    }
}

impl PartialOrd for QueueName {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A whole tree: the root, `default` and every queue's ancestors are always in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queues(BTreeMap<QueueName, Queue>);

impl Queues {
    /// In tree order, so each comes after its parent.
    pub fn iter(&self) -> impl Iterator<Item = (&QueueName, &Queue)> {
        self.0.iter()
    }

    /// The queues without children, which are those that take containers.
    pub fn leaves(&self) -> impl Iterator<Item = &QueueName> {
        let next = self.0.keys().skip(1).map(Some).chain([None]);
        let is_leaf = |(name, next): &(&QueueName, Option<&QueueName>)| {
            next.and_then(QueueName::parent).as_ref() != Some(name)
        };
        self.0.keys().zip(next).filter(is_leaf).map(|(name, _)| name)
    }

    pub fn require_leaf(&self, name: &QueueName) -> Result<(), NoLeaf> {
        if self.leaves().any(|leaf| leaf == name) {
            return Ok(());
        }
        let (queue, suggestion) = (name.clone(), Suggestion::new(name.as_str(), self.leaves()));
        Err(if self.0.contains_key(name) {
            NoLeaf::Parent { queue, suggestion }
        } else {
            NoLeaf::Unknown { queue, suggestion }
        })
    }
}

/// Why a container cannot go into a queue.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoLeaf {
    #[error("the queue `{queue}` has queues in it, so it takes no containers. {suggestion}")]
    Parent { queue: QueueName, suggestion: Suggestion },
    #[error("there is no queue `{queue}`. {suggestion}")]
    Unknown { queue: QueueName, suggestion: Suggestion },
}

impl FromIterator<(QueueName, Queue)> for Queues {
    fn from_iter<I: IntoIterator<Item = (QueueName, Queue)>>(declared: I) -> Self {
        let mut queues: BTreeMap<_, _> = declared.into_iter().collect();
        let names: Vec<_> = queues.keys().cloned().chain([QueueName::default()]).collect();
        for name in names.iter().flat_map(QueueName::ancestors) {
            queues.entry(name).or_default();
        }
        Self(queues)
    }
}

impl Default for Queues {
    fn default() -> Self {
        Self::from_iter([])
    }
}

/// Whether a container's requests are promised to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Its requests are charged to its queue, and wait for room
    #[default]
    Guaranteed,
    /// It is charged nothing and never waits, but gets only what others leave
    Opportunistic,
}
