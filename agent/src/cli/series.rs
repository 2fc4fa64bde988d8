//! `cgwarden series`.

use std::io;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cgwarden_common::model::Value;

use super::asking::{self, Period};
use super::flags::Globals;
use super::names::Called;
use super::output::Column::{Number, Text};
use super::output::{self, cell};
use super::{Status, past, values};
use crate::answers::series::Row;
use crate::config::series::{COLUMNS, REQUIRED};
use crate::recording::{self, Column, SECOND};
use crate::words;

/// Export a container's recorded readings
///
/// It has every pass for the last hour, and each minute for 14 days.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden series postgresql --step 1m
  cgwarden series web --since 7d --step 5m --csv > web.csv")]
pub struct Args {
    /// The container [default: the whole node]
    #[arg(value_name = "NAME")]
    name: Option<Called>,
    #[command(flatten)]
    period: Period,
    /// Merge the points into steps of this length, each with its peaks [default: as recorded]
    #[arg(long, value_parser = values::duration)]
    step: Option<Duration>,
    /// Print CSV, with the columns seconds, cpu_millicores and memory_bytes
    #[arg(long)]
    csv: bool,
    /// Give the CSV every column that the JSON has
    #[arg(long, requires = "csv")]
    all: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    ensure!(!(args.csv && globals.json), "give --csv or --json, and not both");
    let mut question = args.period.question(globals).await?;
    let step = |it: Duration| u32::try_from(it.as_millis()).ok().and_then(NonZeroU32::new);
    question.step_ms =
        args.step.map(|it| step(it).context("--step must be from 1ms to 49 days")).transpose()?;
    let ask = async |client: crate::api::Client, question: &_| client.series(question).await;
    let mut page = asking::about(globals, args.name.as_ref(), &mut question, ask).await?;
    asking::remark_if_cut(&question, page.kept);
    let (gaps, mut table) = (std::mem::take(&mut page.gaps), Vec::new());
    question.until = Some(recording::time(page.period.to));

    let mut csv = csv::Writer::from_writer(io::stdout());
    if args.csv {
        csv.write_record(csv_header(args.all)).map_err(output::csv_error)?;
    }
    loop {
        page.unreadable.iter().for_each(output::warn);
        if args.csv {
            page.points
                .iter()
                .try_for_each(|it| csv.write_record(csv_row(it, args.all)))
                .map_err(output::csv_error)?;
        } else if globals.json {
            output::json_lines(&page.points)?;
        } else {
            table.append(&mut page.points);
        }
        let Some(next) = page.next else { break };
        question.since = Some(next);
        page = past::ask(globals, async |client| ask(client, &question).await).await?;
    }
    csv.flush()?;
    if args.csv || globals.json {
        gaps.iter().for_each(|it| {
            output::remark(format_args!("note: nothing was recorded {}", words::period(*it)))
        });
    } else if table.is_empty() {
        output::remark(
            "it has no points in that period. One that lives for less than 5s has only its record",
        );
    } else {
        print_table(&table, &gaps)?;
    }
    Ok(Status::Yes)
}

fn further_columns(all: bool) -> impl Iterator<Item = Column> {
    Column::ALL.iter().copied().filter(move |it| all && *it != Column::Memory)
}

fn csv_header(all: bool) -> impl Iterator<Item = &'static str> {
    let last = ["recorded_ns", "cgroup"].into_iter().filter(move |_| all);
    COLUMNS
        .into_iter()
        .take(REQUIRED)
        .chain(further_columns(all).map(|it| it.spec().name))
        .chain(last)
}

/// What is not known is empty. A path begins with `/`, so no spreadsheet takes it for a formula.
fn csv_row(Row { cgroup, cpu, point }: &Row, all: bool) -> Vec<String> {
    let amounts = [cpu.map(|it| it.0), point.values.get(Column::Memory)];
    let amounts = amounts.into_iter().chain(further_columns(all).map(|it| point.values.get(it)));
    let mut row = vec![format!("{:.3}", point.period.to as f64 / SECOND as f64)];
    row.extend(amounts.map(|it| it.map(|it| it.to_string()).unwrap_or_default()));
    row.extend([point.recorded.0.to_string(), cgroup.to_string()].into_iter().filter(|_| all));
    row
}

fn print_table(rows: &[Row], gaps: &[recording::Period]) -> io::Result<()> {
    let headings = [
        "CPU",
        "PEAK",
        "LIMIT",
        "THROTTLED",
        "CPU WAIT",
        "MEMORY",
        "NEED",
        "LIMIT",
        "MEM WAIT",
        "READ",
        "WRITTEN",
        "IO WAIT",
        "OOM",
    ];
    let columns = Vec::from_iter(
        [Text("TIME")].into_iter().chain(headings.map(Number)).chain([Text("CGROUP")]),
    );
    let has_several = rows.iter().any(|it| it.cgroup != rows[0].cgroup);
    let row = |Row { cgroup, cpu, point }: &Row| {
        let amount = |column: Column| {
            cell(point.values.get(column).map(|it| Value::Amount(it, column.spec().unit)))
        };
        let share = |column| cell(point.share(column).map(words::percent));
        let cells = vec![
            words::moment(point.period.to),
            cell(*cpu),
            amount(Column::CpuPeak),
            amount(Column::CpuLimit),
            cell(point.throttled().map(words::percent)),
            share(Column::CpuWait),
            amount(Column::Memory),
            amount(Column::Need),
            amount(Column::MemoryLimit),
            share(Column::MemoryWait),
            amount(Column::IoRead),
            amount(Column::IoWritten),
            share(Column::IoWait),
            cell(point.values.get(Column::OomKills).filter(|it| *it > 0)),
            cell(has_several.then_some(cgroup)),
        ];
        (point.period.to, cells)
    };
    let gap = |it: &recording::Period| {
        let mut cells = vec![cell(None::<&str>); columns.len()];
        cells[0] = format!("(a gap of {})", recording::length(it.length()));
        (it.to, cells)
    };
    let mut lines = Vec::from_iter(rows.iter().map(row).chain(gaps.iter().map(gap)));
    lines.sort_by_key(|(at, _)| *at);
    output::table_without_blanks(&columns, lines.into_iter().map(|(_, cells)| cells).collect())
}
