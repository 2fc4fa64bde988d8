//! `cgwarden kill`.

use std::time::Duration;

use anyhow::Result;

use super::flags::Globals;
use super::names::{self, Called};
use super::session::Session;
use super::{Status, output};
use crate::config::parse_span;
use crate::runtime::Kill;

/// End a job of `run`: SIGTERM to all its processes, and SIGKILL to those that outlast the grace
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden kill build
  cgwarden kill build --grace 0s")]
pub struct Args {
    /// A name given to `run`, or its cgroup's path
    name: Called,
    /// How long they get to end
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_span)]
    grace: Duration,
    /// Say what would happen, and signal nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(Args { name, grace, dry_run }: Args, globals: &Globals) -> Result<Status> {
    let session = Session::controlling(globals, None).await?;
    let cgroup = names::exactly_one(globals, &name).await?;
    let killed = session.client.kill(&Kill { cgroup, grace_ns: grace.into(), dry_run }).await?;
    match globals.json {
        true => output::json_lines([&killed])?,
        false => output::line(&killed)?,
    }
    Ok(Status::Yes)
}
