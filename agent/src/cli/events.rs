//! `cgwarden events`.

use std::time::Duration;

use anyhow::Result;
use cgwarden_common::model::Printable;
use clap::builder::EnumValueParser;
use jiff::Timestamp;

use super::flags::Globals;
use super::labels::Labels;
use super::names::{self, Called};
use super::{Status, output, past, values};
use crate::event::EventKind;
use crate::store::{EventQuery, StoredEvent};
use crate::words;

/// Any process may store an event, so a follower asks again rather than wait to be told.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

/// Show what the agent did, refused and saw, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden events /batch --kind resized,refused --since 1h
  cgwarden events --json --follow --after 1041")]
pub struct Args {
    /// Only the events of these and their descendants [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Called>,
    /// Go on to show new events as they happen
    #[arg(long, short)]
    follow: bool,
    /// Only those that follow this sequence number
    #[arg(long, value_name = "SEQUENCE")]
    after: Option<u64>,
    /// Only those since this time: 2h (ago), 2026-03-01 or 2026-03-01T14:00:00Z
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<Timestamp>,
    /// Only those until this time
    #[arg(long, value_name = "TIME", value_parser = values::time, conflicts_with = "follow")]
    until: Option<Timestamp>,
    /// Only those of these kinds
    #[arg(value_parser = values::Trimmed(EnumValueParser::<EventKind>::new()))]
    #[arg(long = "kind", ignore_case = true, value_delimiter = ',', value_name = "KIND")]
    kinds: Vec<EventKind>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let Args { names, follow, mut after, since, until, kinds } = args;
    values::check_period(since, until)?;
    let cgroups = names::living_or_ended(globals, &names).await?;
    let mut query = EventQuery { cgroups, kinds, after, since, until };
    let (mut reader, mut labels) = (past::Reader::new(globals), Labels::default());
    loop {
        let page = reader.ask(async |client| client.events(&query).await).await?;
        page.unreadable.iter().for_each(output::warn);
        if page.expired > 0 {
            output::warn(format_args!("{} events are no longer kept", page.expired));
        }
        if let Some(after) = after.take().filter(|&after| after > page.latest) {
            let latest = page.latest;
            output::warn(format_args!("--after {after} is past the latest, {latest}"));
        }
        if globals.json {
            output::json_lines(&page.events)?;
        } else {
            labels
                .complete(
                    globals,
                    &mut reader,
                    page.events.iter().flat_map(|it| &it.cgroup).collect(),
                )
                .await;
            page.events.iter().map(|it| line(it, &labels)).try_for_each(output::line)?;
        }
        query.after = page.next;
        match (page.more, follow) {
            (true, _) => {}
            (false, true) => tokio::time::sleep(FOLLOW_INTERVAL).await,
            (false, false) => return Ok(Status::Yes),
        }
    }
}

fn line(event: &StoredEvent, labels: &Labels) -> String {
    let at = words::local_time(event.at);
    let cgroup = output::cell(event.cgroup.as_ref().map(|it| labels.label(it)));
    let reason =
        event.cgroup.iter().fold(event.reason.clone(), |text, it| labels.in_text(&text, it));
    let (kind, reason) = (Printable::from(&*event.kind).to_string(), Printable::from(&*reason));
    format!("{:>6}  {at}  {kind:<9}  {cgroup}  {reason}", event.sequence)
}
