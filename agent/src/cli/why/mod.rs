//! `cgwarden why`.

mod chart;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use cgwarden_common::model::Printable;

use super::Status;
use super::asking::{self, Period};
use super::flags::Globals;
use super::names::Called;
use super::output::{self, wrap};
use crate::answers::why::{Report, page};
use crate::words;

/// The file that stands for the standard output.
pub const STDOUT: &str = "-";

/// Say what slowed a container or killed it, and who
///
/// It reads the daemon's recording, so the container may have ended.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden why postgresql
  cgwarden why shop/web-0/app --at 14:05 --html incident.html
  cgwarden why --since 6h")]
pub struct Args {
    /// This one and its descendants [default: the whole node]
    #[arg(value_name = "NAME")]
    name: Option<Called>,
    #[command(flatten)]
    period: Period,
    /// The five minutes on each side of this time
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    at: Option<String>,
    /// Also write one page with charts to this file. With `-`, print only that
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let mut question = args.period.question(globals).await?;
    question.at = asking::time(globals, "--at", args.at.as_deref()).await?;
    let report = asking::about(globals, args.name.as_ref(), &mut question, async |client, it| {
        client.why(it).await
    })
    .await?;
    report.unreadable.iter().for_each(output::warn);
    asking::remark_if_cut(&question, report.kept);
    match args.html {
        Some(file) if file.as_os_str() == STDOUT => {
            return Ok(output::line(page::render(&report)).map(|()| Status::Yes)?);
        }
        Some(file) => std::fs::write(&file, page::render(&report))
            .with_context(|| format!("cannot write {}", file.display()))?,
        None => {}
    }
    if globals.json {
        output::json_lines([&report])
    } else {
        print(&report, &mut io::stdout().lock())
    }?;
    Ok(Status::Yes)
}

fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}, {}", Printable::from(&*report.name), words::period(report.period))?;
    for (number, finding) in (1..).zip(&report.findings) {
        writeln!(out, "\n{}", wrap(&format!("{number}. "), &finding.story()))?;
        writeln!(out, "{}", wrap("   ", &format!("What to do: {}", finding.advice)))?;
        for it in finding.charts.iter().take(usize::from(number == 1)) {
            writeln!(out, "\n{}", chart::draw(it))?;
        }
    }
    let mut rest = report.caveats();
    if report.findings.is_empty() {
        rest.splice(..0, [report.all_was_well()].into_iter().chain(report.notes.iter().cloned()));
    }
    rest.extend(
        (report.more_findings > 0)
            .then(|| format!("{} lesser findings are left out.", report.more_findings)),
    );
    if !rest.is_empty() {
        writeln!(out, "\n{}", wrap("", &rest.join(" ")))?;
    }
    let mut overview = report.charts.iter().filter(|_| report.findings.is_empty());
    overview.try_for_each(|it| writeln!(out, "\n{}", chart::draw(it)))
}
