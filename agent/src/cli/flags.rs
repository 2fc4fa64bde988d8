//! The flags that several commands share.

use std::path::PathBuf;

use cgwarden_common::model::CgroupPath;

use super::values;
use crate::api::DEFAULT_SOCKET;
use crate::calculator::{Accounting, Kind};
use crate::config::{Config, ConfigError};
use crate::kernel::cgroupfs::{Scope, Version};
use crate::store;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
    /// On a hybrid host, use only this version's hierarchies
    #[arg(long, global = true, ignore_case = true, value_name = "VERSION")]
    pub hierarchy: Option<Version>,
    /// Look only at this cgroup and its descendants
    #[arg(long, global = true, value_name = "CGROUP", value_parser = values::cgroup)]
    pub subtree: Option<CgroupPath>,
    /// The configuration [default: /etc/cgwarden/config.toml, if it exists]
    #[arg(long, global = true, env = "CGWARDEN_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The daemon's socket
    #[arg(long, global = true, env = "CGWARDEN_SOCKET", default_value = DEFAULT_SOCKET, value_name = "PATH")]
    pub socket: PathBuf,
    /// Where sizes, the journal, records and events are kept
    #[arg(long, global = true, env = "CGWARDEN_STATE_DIR", default_value = store::DEFAULT_DIR, value_name = "DIR")]
    pub state_dir: PathBuf,
}

impl Globals {
    pub fn load_config(&self) -> Result<Config, ConfigError> {
        Config::load(self.config.as_deref())
    }

    pub fn scope(&self) -> Scope {
        Scope { hierarchy: self.hierarchy, subtree: self.subtree.clone() }
    }
}

/// The flags of the commands that measure.
#[derive(clap::Args)]
pub struct Measuring {
    /// How to measure [default: the daemon's or the configuration's choice, else hybrid]
    #[arg(long, ignore_case = true, value_name = "KIND")]
    pub calculator: Option<Kind>,
}

impl Measuring {
    pub fn applied_to(&self, configured: Accounting) -> Accounting {
        Accounting { calculator: self.calculator.unwrap_or(configured.calculator), ..configured }
    }
}
