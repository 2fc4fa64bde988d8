//! The findings of `diff`, for people.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use cgwarden_common::model::Bytes;

use crate::cli::labels::Labels;
use crate::cli::output::Column::{Number, Text};
use crate::cli::output::{self, cell};
use crate::diff::{Finding, MemoryGap, Report, Rest, Verdict};

/// Two tables, and then a line for each thing that is wrong, where the eye lands.
pub fn findings(findings: &[Finding], labels: &Labels) -> io::Result<()> {
    if findings.is_empty() {
        return Ok(());
    }
    comparisons(findings, labels)?;
    gaps(findings, labels)?;
    // Disagreements come last, so that mere notes do not push them off the screen.
    let mut findings: Vec<_> = findings.iter().collect();
    findings.sort_by_key(|finding| finding.report.verdict);
    for Finding { report, memory_gap } in findings {
        let rest = memory_gap.as_ref().and_then(MemoryGap::fault);
        for fault in report.faults().chain(rest.as_deref()) {
            output::line(format_args!("{}: {fault}", labels.label(&report.cgroup)))?;
        }
    }
    Ok(())
}

fn comparisons(findings: &[Finding], labels: &Labels) -> io::Result<()> {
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
    output::table(columns, findings.iter().map(|finding| row(&finding.report, labels)))?;
    output::line("")
}

/// Each row is a sum, from left to right. Cgroups that hold nothing are left out.
fn gaps(findings: &[Finding], labels: &Labels) -> io::Result<()> {
    let rows: Vec<_> = findings
        .iter()
        .filter_map(|finding| Some((&finding.report.cgroup, finding.memory_gap.as_ref()?)))
        .filter(|(_, gap)| gap.parts.rss + gap.parts.memory > Bytes(0))
        .map(|(cgroup, gap)| gap_row(labels.label(cgroup), gap))
        .collect();
    if rows.is_empty() {
        return Ok(());
    }
    let columns = [
        Text("MEMORY IN MiB"),
        Number("RSS"),
        Number("-SHARED"),
        Number("-FOREIGN"),
        Number("+CACHE"),
        Number("+TMPFS"),
        Number("+KERNEL"),
        Number("+REST"),
        Number("=TOTAL"),
        Text(""),
    ];
    output::table(columns, rows)?;
    output::line("")
}

fn gap_row(label: String, MemoryGap { parts, verdict, .. }: &MemoryGap) -> [String; 10] {
    let verdict = match verdict {
        Rest::Explained => "ok",
        Rest::Moving => "moving",
        Rest::Unwalked => "try --walk-all",
        Rest::Unseen => "unseen tasks",
        Rest::Unexplained => "UNEXPLAINED",
    };
    [
        label,
        mib(parts.rss.0),
        mib(parts.shared.0),
        mib(parts.charged_elsewhere.0),
        mib((parts.cache + parts.mapped_elsewhere).0),
        mib(parts.tmpfs.0),
        mib(parts.held_by_kernel().0),
        mib(parts.rest),
        mib(parts.memory.0),
        verdict.to_owned(),
    ]
}

/// One unit for all, so that a row can be added up by eye.
fn mib(bytes: impl Into<i128>) -> String {
    let tenths = (bytes.into() * 10 + (1 << 19)) >> 20;
    format!("{:.1}", tenths as f64 / 10.0)
}

fn row(
    Report { cgroup, verdict, cpu, procfs, memory, .. }: &Report,
    labels: &Labels,
) -> [String; 8] {
    let verdict = match verdict {
        Verdict::Agree => "ok",
        Verdict::Disagree => "DISAGREE",
        Verdict::SameSource => "same source",
        Verdict::Inconclusive => "inconclusive",
    };
    [
        labels.label(cgroup),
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

pub fn summary(findings: &[Finding], verdict: Verdict, duration: Duration) -> String {
    let count = |verdict| findings.iter().filter(|f| f.report.verdict == verdict).count();
    let (agree, disagree) = (count(Verdict::Agree), count(Verdict::Disagree));
    let duration = humantime::format_duration(duration);
    let gaps = findings.iter().filter_map(|finding| finding.memory_gap.as_ref());
    let caveat = match gaps.filter(|gap| gap.verdict == Rest::Unexplained).count() {
        0 => String::new(),
        rests => format!(". Unexplained memory in {rests} would fail --strict"),
    };
    let agreed = |part: fn(&Report) -> Option<Verdict>| {
        findings.iter().filter(|finding| part(&finding.report) == Some(Verdict::Agree)).count()
    };
    let cpu = agreed(|report| Some(report.cpu.as_ref()?.verdict));
    let procfs = agreed(|report| Some(report.procfs.as_ref()?.verdict));
    let memory = agreed(|report| Some(report.memory.as_ref()?.verdict));
    let checked = format!("CPU time in {cpu}, processes in {procfs}, memory in {memory}");
    match verdict {
        Verdict::Agree => format!("OK: the sources agree on {agree} of {} cgroups over {duration} ({checked}){caveat}", findings.len()),
        Verdict::Disagree => format!("FAILED: the sources disagree on {disagree} of {} cgroups over {duration}", findings.len()),
        Verdict::SameSource => {
            "nothing to compare: CPU time or memory came from the cgroup files, and a source cannot vouch for itself".to_owned()
        }
        Verdict::Inconclusive if findings.is_empty() => {
            "nothing to compare: no cgroup but the root, whose files are another measure, existed and was listed throughout".to_owned()
        }
        Verdict::Inconclusive => "nothing to compare: no reading could be bracketed. Try again".to_owned(),
    }
}
