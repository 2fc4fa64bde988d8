//! `cgwarden containers`.

use anyhow::Result;
use cgwarden_common::model::{Bytes, Printable};

use super::Status;
use super::flags::{Globals, Measuring};
use super::labels::Labels;
use super::output::Column::{Number, Text};
use super::output::{self, cell};
use super::session::Session;

/// List the managed containers, and the enforcement that is in force for each
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden containers
  cgwarden containers --json")]
pub struct Args {
    #[command(flatten)]
    measuring: Measuring,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let session = Session::controlling(globals, Some(&args.measuring)).await?;
    let listing = session.client.containers().await?;
    let unmatched = listing.unmatched_rules.iter().map(|it| format!("rule {it} matches nothing"));
    let containers = listing.containers;
    if globals.json {
        output::json_lines(&containers)?;
        unmatched.for_each(output::remark);
        return Ok(Status::Yes);
    }
    let columns = [
        Text("CGROUP"),
        Text("NAME"),
        Text("SIZE"),
        Text("CLASS"),
        Text("QUEUE"),
        Number("VERSION"),
        Text("ENFORCEMENT"),
        Text("IN FORCE"),
        Number("BRAKE"),
        Number("OPEN TO"),
        Text("WHY"),
    ];
    let labels = Labels::living(globals, containers.iter().map(|it| &it.cgroup)).await;
    let rows = containers.iter().map(|it| {
        let [cgroup, name] =
            labels.cells(&it.cgroup, cell(it.name.as_deref().map(Printable::from)));
        [
            cgroup,
            name,
            it.size.to_string(),
            output::word(&it.class),
            it.queue.to_string(),
            cell(it.version),
            it.enforcement.to_string(),
            it.in_force.map_or_else(|| "none".to_owned(), |mode| mode.to_string()),
            cell(it.brake_ns),
            cell(it.open_limit_bytes.map(Bytes)),
            cell(it.reason.as_deref().map(Printable::from)),
        ]
    });
    output::table_without_blanks(columns, rows.collect())?;
    unmatched.into_iter().try_for_each(output::line)?;
    Ok(Status::Yes)
}
