//! How a request fails. A refusal is no error, but a decision.

use crate::policy::Refusal;
use crate::policy::autoscale::ScalingError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ControlError {
    /// The request itself is wrong, as when it names something that does not exist.
    #[error(transparent)]
    Mistake(Refusal),
    #[error(transparent)]
    Scaling(#[from] ScalingError),
    #[error("{0}. The size is as it was")]
    Write(String),
    #[error(
        "{failure}. It may be partly resized, as that could not be undone either: {undo}. The next \
         resize or restart settles it"
    )]
    HalfApplied { failure: String, undo: String },
    #[error(
        "an earlier resize is partly applied, and still cannot be undone: {0}. A restart of the \
         daemon gives it up"
    )]
    Unsettled(String),
    #[error("{0}. Nothing has changed")]
    Store(String),
    /// It has failed, but the store may still have it.
    #[error("{error}. That is not stored, so a restart may yet apply it: {cause}")]
    Unstored { error: Box<Self>, cause: String },
    #[error("control is paused, but a change that had begun is still under way")]
    StillWriting,
    #[error(
        "control is paused, but a restart would end the pause, as it is not stored yet: {0}. The \
         daemon keeps trying"
    )]
    PauseUnstored(String),
    #[error(
        "the configuration pauses control. Turn off `paused` in the chart, or kubernetes.paused"
    )]
    PauseConfigured,
}

/// Why an owner did not give a cgroup its size.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Error(String),
}

#[derive(Clone, Debug)]
pub struct ApplyError {
    pub failure: Failure,
    /// Why the writes that were made could not be undone, if they could not.
    pub undo: Option<String>,
}

impl<F: Into<Failure>> From<F> for ApplyError {
    fn from(failure: F) -> Self {
        Self { failure: failure.into(), undo: None }
    }
}
