//! The ways in which sizing a cgroup can fail, whoever owns it.

use std::path::{Path, PathBuf};

use cgwarden_common::model::Printable;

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
    #[error("its journal entry is not usable: {0}")]
    Journal(#[from] serde_json::Error),
    #[error(
        "{} did not keep the value `{value}`; something else may be writing it",
        printable(path)
    )]
    Overwritten { path: PathBuf, value: String },
    #[error(
        "its owner accepted the change, but {} did not become `{value}` in time. Look in the \
         owner's log",
        printable(path)
    )]
    Unconfirmed { path: PathBuf, value: String },
}

fn printable(path: &Path) -> Printable<'_> {
    Printable(path.as_os_str().as_encoded_bytes())
}

impl From<PodRefusal> for Failure {
    fn from(refusal: PodRefusal) -> Self {
        Self::Refused(refusal.into())
    }
}
