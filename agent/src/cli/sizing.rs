//! The flags that give a size.

use anyhow::{Result, bail};
use cgwarden_common::model::{Amount, Limits, Resources, Size};

use crate::controller::manager::{Decision, Outcome};

#[derive(clap::Args)]
#[group(id = "size")]
pub struct Sizing {
    /// Requests and limits together, as in cpu=500m,memory=2Gi,pids=100
    #[arg(long, value_name = "AMOUNTS")]
    set: Vec<Limits>,
    /// Requests only: the CPU weight and the memory protection
    #[arg(long, value_name = "AMOUNTS")]
    request: Vec<Resources>,
    /// Limits only. `max` lifts one
    #[arg(long, value_name = "AMOUNTS")]
    limit: Vec<Limits>,
}

impl Sizing {
    /// `--request` and `--limit` override `--set`, and a later flag overrides an earlier one.
    pub fn size(&self) -> Size {
        let one_sided = Size { requests: merged(&self.request), limits: merged(&self.limit) };
        Size::exactly(merged(&self.set)).with(&one_sided)
    }
}

fn merged<A: Amount>(vectors: &[Resources<A>]) -> Resources<A> {
    vectors.iter().flat_map(Resources::iter).collect()
}

/// Checks that what was asked for has been done or, in a dry run, would be.
pub fn require_granted(decision: &Decision, dry_run: bool) -> Result<()> {
    match decision.outcome {
        Outcome::Refused => bail!("{decision}"),
        Outcome::Planned if !dry_run => bail!("the daemon runs with --dry-run. It {decision}"),
        Outcome::Planned | Outcome::Applied => Ok(()),
    }
}
