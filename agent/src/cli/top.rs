//! `cgwarden top`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cgwarden_common::model::CgroupPath;

use super::flags::{Globals, Measuring};
use super::names::{self, Called};
use super::session::Session;
use super::{Status, asking, output, past, values};
use crate::answers::Question;
use crate::answers::replay::Replay;
use crate::api::Client;
use crate::tui::{self, Feed, Origin};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// Watch the cgroups, the queues and what has ended, live or in the past
///
/// It changes nothing. Press ? for the keys, and q to quit.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden top
  cgwarden top /kubepods.slice --interval 5s
  cgwarden top --at 14:05")]
pub struct Args {
    /// Show these and their descendants [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Called>,
    #[command(flatten)]
    measuring: Measuring,
    /// The time between two readings, from 100ms
    #[arg(long, default_value = "1s", value_parser = values::duration)]
    interval: Duration,
    /// Open the recording at this time: 2h (ago), 14:00, 2026-03-01 or 2026-03-01T14:00:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "calculator")]
    at: Option<String>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let Args { names, measuring, interval, at } = args;
    ensure!(interval >= SHORTEST_INTERVAL, "--interval must be at least {SHORTEST_INTERVAL:?}");
    ensure!(!globals.json, "top has no JSON. Use `cgwarden stat --json --count 0`");
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal. For a pipe or a file, use `cgwarden stat --count 0`"
    );
    let Some(at) = asking::time(globals, "--at", at.as_deref()).await? else {
        let cgroups = names::living(globals, &names).await?;
        let (session, observer) = Session::watching(globals, &measuring, &cgroups).await?;
        let origin = if observer.is_some() { Origin::Standalone } else { Origin::Daemon };
        let (roots, client) = (session.roots(&cgroups), session.client.clone());
        return show(Feed { roots, client, origin, observer, interval }, None).await;
    };
    let mut roots = names::living_or_ended(globals, &names).await?;
    if roots.is_empty() {
        roots.push(CgroupPath::root());
    }
    let question = Question { cgroups: roots.clone(), at: Some(at), ..Question::default() };
    let ask = async |client: Client| Ok((client.replay(&question).await?, client));
    let (replay, client) = past::ask(globals, ask).await?;
    let origin = if matches!(client, Client::Daemon(_)) { Origin::Daemon } else { Origin::Archive };
    show(Feed { roots, client, origin, observer: None, interval }, Some(replay)).await
}

async fn show(feed: Feed, past: Option<Replay>) -> Result<Status> {
    tui::run(feed, past, output::allows_colour()).await.context("cannot use the terminal")?;
    Ok(Status::Yes)
}
