//! The process that ends a job when its `run` dies, however that happens.

use std::io::{self, Read};
use std::process::Child;

use anyhow::{Context, Result};
use cgwarden_common::model::CgroupPath;

use crate::kernel::cgroupfs::{Hierarchies, Scope};
use crate::runtime::helper;

/// The hidden command that runs [`hold`].
pub const COMMAND: &str = "tether";

#[derive(clap::Args)]
pub struct Args {
    cgroup: CgroupPath,
}

/// The job is killed once this is dropped, or this process has gone.
pub fn tie(all: &Hierarchies, cgroup: &CgroupPath) -> Result<Child> {
    helper::spawn(all, &[COMMAND.as_ref(), cgroup.as_path().as_os_str()])
        .context("cannot start the process that ties the job to this one")
}

pub fn hold(Args { cgroup }: &Args) -> Result<()> {
    let all = Hierarchies::discover(&Scope::default())?;
    let id = all.require(cgroup)?;
    helper::ready(c"cgw-tether")?;
    _ = io::stdin().read(&mut [0]);
    // The name may be another job's by now.
    if all.holds(cgroup, id) {
        all.kill(cgroup)?;
    }
    Ok(())
}
