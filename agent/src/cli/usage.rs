//! `cgwarden usage`.

use std::io;

use anyhow::{Result, ensure};
use cgwarden_common::model::{Nanos, Printable};

use super::flags::Globals;
use super::names::{self, Called};
use super::output::Column::{Number, Text};
use super::output::{self, cell};
use super::{Status, asking, past};
use crate::answers::usage::{By, Row, Usage, UsageQuery, Used};
use crate::words;

const NAMELESS: &str = "(none)";
const GIB_HOUR: f64 = 3_600.0 * (1 << 30) as f64;

/// Show who has used how much CPU time and memory, living or ended
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden usage
  cgwarden usage /cgwarden --by user --since 2026-03-01 --until 2026-03-08 --csv")]
pub struct Args {
    /// Only the containers within these [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Called>,
    /// What each row stands for
    #[arg(long, ignore_case = true, value_enum, default_value_t, value_name = "KEY")]
    by: By,
    /// From this time: 2h (ago), 14:00, 2026-03-01 or 2026-03-01T14:00:00Z [default: 7d]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Until this time [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    ensure!(!(args.csv && globals.json), "give --csv or --json, and not both");
    let period = asking::Period { since: args.since, until: args.until }.question(globals).await?;
    let cgroups = names::living_or_ended(globals, &args.names).await?;
    let query = UsageQuery { cgroups, by: args.by, since: period.since, until: period.until };
    let usage = past::ask(globals, async |client| client.usage(&query).await).await?;
    asking::remark_if_cut(&period, usage.kept);
    let unrecorded =
        usage.gaps.iter().map(|it| crate::recording::length(it.length())).sum::<Nanos>();
    if unrecorded > Nanos(0) {
        output::remark(format_args!(
            "note: for {unrecorded} nothing was recorded. That time's CPU time counts, and its memory does not"
        ));
    }
    match (args.csv, globals.json) {
        (true, _) => print_csv(&usage.rows, args.by).map_err(output::csv_error)?,
        (_, true) => output::json_lines(&usage.rows)?,
        _ if usage.rows.is_empty() => output::remark(format_args!(
            "no container is known {}. {}",
            words::period(usage.period),
            usage.kept
        )),
        _ => print_table(&usage, args.by)?,
    }
    Ok(Status::Yes)
}

fn print_table(usage: &Usage, by: By) -> io::Result<()> {
    let heading = match by {
        By::Workload => "WORKLOAD",
        By::Queue => "QUEUE",
        By::User => "USER",
    };
    let of = |used: u64, requested: u64| {
        cell((requested > 0).then(|| words::percent(used as f64 / requested as f64)))
    };
    let row = |name: String, it: &Used| {
        [
            name,
            cell((it.containers > 0).then_some(it.containers)),
            it.cpu_usage_ns.to_string(),
            of(it.cpu_usage_under_request_ns.0, it.cpu_requested_ns.0),
            cell(
                (it.memory_byte_seconds > 0)
                    .then(|| format!("{:.3}", it.memory_byte_seconds as f64 / GIB_HOUR)),
            ),
            of(it.memory_under_request_byte_seconds, it.memory_requested_byte_seconds),
        ]
    };
    let other = Used { cpu_usage_ns: usage.other_cpu_usage_ns, ..Used::default() };
    let mut total = other;
    usage.rows.iter().for_each(|it| total.add(&it.used));
    let name = |it: &Row| Printable::from(it.name.as_deref().unwrap_or(NAMELESS)).to_string();
    let mut rows = Vec::from_iter(usage.rows.iter().map(|it| row(name(it), &it.used)));
    rows.extend(
        (other.cpu_usage_ns > Nanos(0)).then(|| row("(outside any container)".into(), &other)),
    );
    rows.push(row("total".into(), &total));
    let numbers =
        ["CONTAINERS", "CPU TIME", "OF REQUEST", "MEMORY GIB·H", "OF REQUEST"].map(Number);
    output::table_without_blanks([[Text(heading)].as_slice(), &numbers].concat(), rows)
}

fn print_csv(rows: &[Row], by: By) -> csv::Result<()> {
    let mut csv = csv::Writer::from_writer(io::stdout());
    let headings = [
        "containers",
        "cpu_seconds",
        "cpu_requested_seconds",
        "memory_gib_hours",
        "memory_requested_gib_hours",
    ];
    csv.write_record([&*output::word(&by)].into_iter().chain(headings))?;
    for Row { name, used } in rows {
        let [cpu, cpu_requested] = [used.cpu_usage_ns, used.cpu_requested_ns]
            .map(|it| format!("{:.6}", it.0 as f64 / 1e9));
        let [memory, memory_requested] =
            [used.memory_byte_seconds, used.memory_requested_byte_seconds]
                .map(|it| format!("{:.6}", it as f64 / GIB_HOUR));
        let name = as_text(name.as_deref().unwrap_or(NAMELESS));
        csv.write_record([
            name,
            used.containers.to_string(),
            cpu,
            cpu_requested,
            memory,
            memory_requested,
        ])?;
    }
    Ok(csv.flush()?)
}

/// A spreadsheet would take a name that does not begin with a letter for a formula, a number or a date.
fn as_text(name: &str) -> String {
    let mark = if name.starts_with(|it: char| it.is_alphabetic() || it == '(') { "" } else { "'" };
    format!("{mark}{}", Printable::from(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_a_spreadsheet() {
        assert_eq!(["etl", "-1", "=A1", "\t@x"].map(as_text), ["etl", "'-1", "'=A1", r"'\t@x"]);
    }
}
