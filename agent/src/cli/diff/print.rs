//! The findings of `diff`, for people.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use crate::cli::output::Column::{Number, Text};
use crate::cli::output::{self, cell};
use crate::diff::{Report, Verdict};

pub fn reports(reports: &[Report]) -> io::Result<()> {
    if reports.is_empty() {
        return Ok(());
    }
    let columns = [
        Text("CGROUP"),
        Text("VERDICT"),
        Number("CPU TIME"),
        Number("FILES"),
        Number("PROCFS"),
        Number("REAPED"),
        Number("MEMORY"),
        Number("FILES"),
    ];
    output::table(columns, reports.iter().map(row))?;
    output::line("")?;
    for report in reports {
        for fault in report.faults() {
            output::line(format_args!("{}: {fault}", report.cgroup))?;
        }
    }
    Ok(())
}

fn row(Report { cgroup, verdict, cpu, procfs, memory, .. }: &Report) -> [String; 8] {
    let verdict = match verdict {
        Verdict::Agree => "ok",
        Verdict::Disagree => "DISAGREE",
        Verdict::SameSource => "same source",
        Verdict::Inconclusive => "inconclusive",
    };
    [
        cgroup.to_string(),
        verdict.to_owned(),
        cell(cpu.as_ref().map(|cpu| cpu.measured)),
        cell(cpu.as_ref().map(|cpu| range(cpu.verdict, cpu.files_min, cpu.files_max))),
        // With churn procfs sees only a part, so it is a lower bound.
        cell(procfs.as_ref().map(|p| format!("{}{}", if p.steady { "" } else { ">=" }, p.time))),
        cell(procfs.as_ref().map(|procfs| procfs.reaped)),
        cell(memory.as_ref().map(|memory| memory.measured)),
        cell(
            memory.as_ref().map(|memory| range(memory.verdict, memory.files_min, memory.files_max)),
        ),
    ]
}

fn range(verdict: Verdict, least: impl Display, most: impl Display) -> String {
    let (least, most) = (least.to_string(), most.to_string());
    match verdict {
        Verdict::Agree => "same".to_owned(),
        _ if least == most => least,
        _ => format!("{least}..{most}"),
    }
}

pub fn summary(reports: &[Report], verdict: Verdict, duration: Duration) -> String {
    let count = |verdict| reports.iter().filter(|report| report.verdict == verdict).count();
    let (agree, disagree) = (count(Verdict::Agree), count(Verdict::Disagree));
    let duration = humantime::format_duration(duration);
    match verdict {
        Verdict::Agree => format!("OK: the sources agree on {agree} of {} cgroups over {duration}", reports.len()),
        Verdict::Disagree => format!("FAILED: the sources disagree on {disagree} of {} cgroups over {duration}", reports.len()),
        Verdict::SameSource => {
            "nothing to compare: every reading came from the cgroup files, and a source cannot vouch for itself".to_owned()
        }
        Verdict::Inconclusive if reports.is_empty() => {
            "nothing to compare: no cgroup but the root, whose files are another measure, existed throughout".to_owned()
        }
        Verdict::Inconclusive => "nothing to compare: no reading could be bracketed. Try again".to_owned(),
    }
}
