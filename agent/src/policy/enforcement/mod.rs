//! Who holds a container to its memory limit, and when the agent kills.

pub mod elastic;
pub mod in_force;
pub mod poll;

use std::fmt;
use std::time::Duration;

use cgwarden_common::model::Resource;
use serde::{Deserialize, Serialize};

use self::poll::Ratio;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Enforcement {
    /// The kernel.
    #[default]
    Strict,
    /// The agent, and only once the capped cgroup above runs short.
    Elastic { grace: Duration },
    /// The agent, by adding up processes.
    Poll { grace: Duration, virtual_ratio: Option<Ratio> },
}

/// An [`Enforcement`] without its settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Strict,
    Elastic,
    Poll,
}

impl Enforcement {
    pub const USUAL_GRACE: Duration = Duration::from_secs(1);

    pub fn mode(&self) -> Mode {
        match self {
            Self::Strict => Mode::Strict,
            Self::Elastic { .. } => Mode::Elastic,
            Self::Poll { .. } => Mode::Poll,
        }
    }

    /// Whether the request of `resource` is written to the kernel.
    pub fn needs_controller(&self, resource: &Resource) -> bool {
        *resource != Resource::Memory || self.mode() != Mode::Poll
    }

    /// Whether its limit is too.
    pub fn writes_limit(&self, resource: &Resource) -> bool {
        *resource != Resource::Memory || self.mode() == Mode::Strict
    }

    /// The time from SIGTERM to SIGKILL, where it is the agent that kills.
    pub fn grace(&self) -> Option<Duration> {
        match self {
            Self::Strict => None,
            Self::Elastic { grace } | Self::Poll { grace, .. } => Some(*grace),
        }
    }

    pub fn virtual_ratio(&self) -> Option<Ratio> {
        match self {
            Self::Poll { virtual_ratio, .. } => *virtual_ratio,
            Self::Strict | Self::Elastic { .. } => None,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The kind of memory that a container is killed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Excess {
    Virtual,
    Physical,
}

impl Excess {
    /// YARN's `ContainerExitStatus` for it.
    pub const fn status(self) -> i32 {
        match self {
            Self::Virtual => -103,
            Self::Physical => -104,
        }
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
