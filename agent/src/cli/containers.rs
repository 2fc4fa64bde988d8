//! `cgwarden containers`.

use anyhow::Result;
use cgwarden_common::model::Printable;

use super::Status;
use super::flags::{Globals, Measuring};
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
    let containers = session.client.containers().await?;
    if globals.json {
        output::json_lines(&containers)?;
        return Ok(Status::Yes);
    }
    let columns = [
        Text("CGROUP"),
        Text("SIZE"),
        Text("CLASS"),
        Text("QUEUE"),
        Number("VERSION"),
        Text("ENFORCEMENT"),
        Text("IN FORCE"),
        Number("BRAKE"),
        Text("WHY"),
    ];
    let rows = containers.iter().map(|it| {
        [
            it.cgroup.to_string(),
            it.size.to_string(),
            output::word(&it.class),
            it.queue.to_string(),
            cell(it.version),
            it.enforcement.to_string(),
            it.in_force.map_or_else(|| "none".to_owned(), |mode| mode.to_string()),
            cell(it.brake_ns),
            cell(it.reason.as_deref().map(Printable::from)),
        ]
    });
    output::table_without_blanks(columns, rows.collect())?;
    Ok(Status::Yes)
}
