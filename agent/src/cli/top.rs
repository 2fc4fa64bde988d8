//! `cgwarden top`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::flags::{Globals, Measuring};
use super::names::{self, Called};
use super::session::Session;
use super::{Status, output, values};
use crate::tui::{self, Feed};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// Watch the cgroups, the queues and what has ended, live
///
/// It changes nothing. Press ? for the keys, and q to quit.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden top
  cgwarden top /kubepods.slice --interval 5s")]
pub struct Args {
    /// Show these and their descendants [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Called>,
    #[command(flatten)]
    measuring: Measuring,
    /// The time between two readings, from 100ms
    #[arg(long, default_value = "1s", value_parser = values::duration)]
    interval: Duration,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let Args { names, measuring, interval } = args;
    ensure!(interval >= SHORTEST_INTERVAL, "--interval must be at least {SHORTEST_INTERVAL:?}");
    ensure!(!globals.json, "top has no JSON. Use `cgwarden stat --json --count 0`");
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal. For a pipe or a file, use `cgwarden stat --count 0`"
    );
    let cgroups = names::living(globals, &names).await?;
    let (session, observer) = Session::watching(globals, &measuring, &cgroups).await?;
    let feed =
        Feed { roots: session.roots(&cgroups), client: session.client.clone(), observer, interval };
    tui::run(feed, output::allows_colour()).await.context("cannot use the terminal")?;
    Ok(Status::Yes)
}
