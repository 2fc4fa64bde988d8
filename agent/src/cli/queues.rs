//! `cgwarden queues`.

use std::io;

use anyhow::Result;
use cgwarden_common::model::Resources;

use super::Status;
use super::flags::Globals;
use super::output::Column::{Number, Text};
use super::output::{self, cell};
use super::session::Session;
use crate::policy::ledger::QueueReport;
use crate::words;

/// Show each queue's usage and fair share, and why each request waits
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden queues
  cgwarden queues --json")]
pub struct Args {}

pub async fn run(Args {}: Args, globals: &Globals) -> Result<Status> {
    let queues = Session::controlling(globals, None).await?.client.queues().await?;
    if globals.json {
        output::json_lines(&queues)?;
    } else {
        print_queues(&queues)?;
        print_waiting(&queues)?;
    }
    Ok(Status::Yes)
}

fn print_queues(queues: &[QueueReport]) -> io::Result<()> {
    let columns = [
        Text("QUEUE"),
        Text("POLICY"),
        Number("WEIGHT"),
        Text("USAGE"),
        Text("DOMINANT"),
        Text("FAIR SHARE"),
        Text("MIN"),
        Text("MAX"),
        Number("PENDING"),
    ];
    let rows = queues.iter().map(|queue| {
        let dominant = queue
            .dominant_resource
            .as_ref()
            .map(|of| format!("{:.0}% {of}", 100.0 * queue.dominant_share));
        [
            queue.queue.to_string(),
            queue.policy.to_string(),
            queue.weight.to_string(),
            readable(&queue.usage),
            cell(dominant),
            readable(&queue.fair_share),
            readable(&queue.min),
            readable(&queue.max),
            queue.pending.to_string(),
        ]
    });
    output::table_without_blanks(columns, rows.collect())
}

fn print_waiting(queues: &[QueueReport]) -> io::Result<()> {
    let waiting =
        queues.iter().flat_map(|queue| queue.waiting.iter().map(|waiting| (&queue.queue, waiting)));
    let rows: Vec<_> = waiting
        .map(|(queue, it)| {
            [it.cgroup.to_string(), queue.to_string(), readable(&it.wanted), it.reason.clone()]
        })
        .collect();
    if rows.is_empty() {
        return Ok(());
    }
    output::line("")?;
    output::table([Text("WAITING"), Text("QUEUE"), Text("WANTS"), Text("WHY")], rows)
}

fn readable(amounts: &Resources) -> String {
    cell(words::amounts(amounts))
}
