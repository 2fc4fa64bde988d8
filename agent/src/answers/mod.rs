//! Questions about the past, answered from the recording.

mod containers;
pub mod history;
pub mod replay;
mod scene;
pub mod series;
#[cfg(test)]
mod tests;
pub mod usage;
pub mod why;

use cgwarden_common::model::{CgroupPath, Printable};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::names::Ambiguous;
use crate::recording::{Millis, Period};
use crate::store::{Recording, StoreError};
use crate::words;

/// Whom a question is about, and when. With neither a name nor a cgroup, that is the node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Question {
    pub name: Option<String>,
    #[serde(rename = "cgroup")]
    pub cgroups: Vec<CgroupPath>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub at: Option<Timestamp>,
    pub step_ms: Option<std::num::NonZeroU32>,
}

impl Question {
    fn step(&self) -> Option<Millis> {
        self.step_ms.map(|it| it.get().into())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{}", Kept { range: None, passes: None })]
    Empty,
    #[error("nothing is recorded {0}. {1}")]
    OutOfRange(String, Kept),
    #[error("nothing is recorded of {}. {kept}", Printable::from(&**name))]
    Unknown { name: String, kept: Kept },
    #[error(transparent)]
    Ambiguous(#[from] Ambiguous),
    #[error("there are more than {0} such workloads. Name some, or a cgroup that has fewer")]
    TooManyWorkloads(usize),
    #[error("{0}")]
    Invalid(&'static str),
}

/// What there is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Kept {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<Period>,
    /// The part that has every pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passes: Option<Period>,
}

impl Kept {
    pub fn of(recording: &Recording) -> Self {
        Self { range: recording.range(), passes: recording.range_of_passes() }
    }
}

impl std::fmt::Display for Kept {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.range {
            Some(range) => write!(f, "The recording runs {}", words::period(range)),
            None => f.write_str(
                "Nothing is recorded yet. `cgwarden daemon` does that, unless recording.size is 0",
            ),
        }
    }
}
