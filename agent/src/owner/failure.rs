//! The ways in which sizing a cgroup can fail, whoever owns it.

use std::path::PathBuf;

use super::systemd::BusError;
use crate::kernel::cgroupfs::FileError;
use crate::policy::Refusal;
use crate::policy::pod::PodRefusal;

/// Why a cgroup did not get its size.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error("{} did not keep the value `{value}`; something else may be writing it", path.display())]
    Overwritten { path: PathBuf, value: String },
    #[error(
        "its owner accepted the change, but {} did not become `{value}` in time. Look in the \
         owner's log",
        path.display()
    )]
    Unconfirmed { path: PathBuf, value: String },
}

impl From<PodRefusal> for Failure {
    fn from(refusal: PodRefusal) -> Self {
        Self::Refused(refusal.into())
    }
}
