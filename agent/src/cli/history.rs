//! `cgwarden history`.

use anyhow::Result;
use cgwarden_common::model::{Field, Nanos, Printable, Record};
use jiff::Timestamp;

use super::flags::Globals;
use super::labels::Labels;
use super::names::{self, Called};
use super::output::Column::{Number, Text};
use super::output::{self, cell};
use super::{Status, past, values};
use crate::api::Pages;
use crate::store::{History, HistoryQuery, Sort};
use crate::words;

/// How many records a table has, unless more are asked for.
const TABLE_ROWS: u32 = 50;

/// Any launch takes a moment, which is no wait.
const LONG_WAIT: Nanos = Nanos(1_000_000_000);

/// Show the final records of cgroups that have ended
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden history /kubepods.slice --oom --since 2h
  cgwarden history --sort cpu --limit 10")]
pub struct Args {
    /// Only these and their descendants [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Called>,
    /// Only those with this name, unit, Compose service, namespace/pod, pod UID or container id
    #[arg(long)]
    name: Option<String>,
    /// Only those that ended since this time: 2h (ago), 2026-03-01 or 2026-03-01T14:00:00Z
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<Timestamp>,
    /// Only those that had ended by this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<Timestamp>,
    /// Only those in which the OOM killer killed
    #[arg(long)]
    oom: bool,
    /// The order
    #[arg(long, ignore_case = true, value_enum, default_value_t, value_name = "KEY")]
    sort: Sort,
    /// Turn the order round
    #[arg(long)]
    reverse: bool,
    /// Show only the first N [default: 50 in a table, and all with --json]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let Args { names, mut name, since, until, oom, sort, reverse, limit } = args;
    values::check_period(since, until)?;
    let mut cgroups = names::living_or_ended(globals, &names).await?;
    // A workload may have had more cgroups than a query can list.
    if let ([Called::Name(only)], None, 2..) = (&names[..], &name, cgroups.len()) {
        (name, cgroups) = (Some(only.clone()), Vec::from_iter(globals.subtree.clone()));
    }
    let limit = limit.or((!globals.json).then_some(TABLE_ROWS));
    let name = name.map(|name| name.trim().to_owned());
    let is_filtered = !cgroups.is_empty() || name.is_some() || since.or(until).is_some() || oom;
    let query =
        HistoryQuery { cgroups, name, since, until, oom, sort, reverse, limit, ..<_>::default() };

    // Each page is printed as it comes, so that memory does not grow with the answer.
    let (mut reader, mut pages) = (past::Reader::new(globals), Some(Pages::from(query)));
    let (mut all, mut shown) = (None, 0);
    while let Some(unread) = pages {
        let (History { records, matching, unreadable, .. }, rest) =
            reader.ask(async |client| unread.read(&client).await).await?;
        unreadable.iter().for_each(output::warn);
        if globals.json {
            output::json_lines(&records)?;
        } else if !records.is_empty() {
            print_table(&records)?;
        }
        all = all.or(matching).map(|all| all.saturating_sub(unreadable.len() as u32));
        shown += records.len() as u32;
        pages = rest;
    }
    let all = all.unwrap_or(shown);
    match (shown, is_filtered) {
        _ if globals.json => {}
        (0, true) => output::remark("no records match"),
        (0, false) => {
            output::remark("no records. They are kept by `cgwarden daemon` and `cgwarden run`");
        }
        _ if shown < all => {
            output::remark(format_args!("{shown} of {all} records; --limit shows more"));
        }
        _ => {}
    }
    Ok(Status::Yes)
}

fn print_table(records: &[Record]) -> std::io::Result<()> {
    let fields = Field::columns(|field| field.history);
    let mut columns = vec![Text("ENDED"), Text("CGROUP"), Text("NAME"), Number("LIFETIME")];
    columns.extend(fields.iter().map(|(heading, _)| Number(heading)));
    columns.extend([Text("USER"), Text("QUEUE"), Number("WAITED"), Number("STATUS"), Text("NOTE")]);
    let labels = Labels::of(records.iter().map(|it| &it.last));
    let rows = records.iter().map(|record| {
        let [cgroup, name] = labels.cells(&record.last.cgroup, output::name(&record.last));
        let mut row =
            vec![words::local_time(record.ended_at), cgroup, name, cell(words::lifetime(record))];
        row.extend(fields.iter().map(|(_, field)| cell(field.get(&record.last.readings))));
        let job = record.job.as_ref();
        row.extend([
            cell(job.map(|it| Printable::from(&*it.user))),
            cell(job.map(|it| Printable::from(&*it.queue))),
            cell(job.map(|it| it.wait).filter(|it| *it >= LONG_WAIT)),
            cell(job.and_then(|it| it.exit_status)),
            cell(words::end_note(record)),
        ]);
        row
    });
    output::table_without_blanks(columns, rows.collect())
}
