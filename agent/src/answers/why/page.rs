//! A report as one page, which needs no other file and runs no script.

use std::fmt::Write;

use cgwarden_common::model::Printable;
use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Chart, Finding, Report};
use crate::recording::{Cause, Millis, Period, time};
use crate::words;

const STYLE: &str = include_str!("page.css");

/// The plot's size, in the units of its drawing.
const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 100.0;

pub fn render(report: &Report) -> String {
    let name = Printable::from(&*report.name).to_string();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "cgwarden why: " (name) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { (name) }
                    p { code { (report.cgroup.to_string()) } ", " (dated(report.period.from)) " to " (dated(report.period.to)) }
                }
                @if report.findings.is_empty() {
                    section.well { p { (report.all_was_well()) } }
                }
                @for it in &report.findings { (finding(it)) }
                section {
                    h2 { "The whole period" }
                    @if report.more_findings > 0 { p { (report.more_findings) " lesser findings are left out." } }
                    @for note in report.notes.iter().chain(&report.caveats()) { p { (note) } }
                    @for it in &report.charts { (chart(it, None)) }
                }
                footer { "cgwarden " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    page.into_string()
}

/// The page may be read on another day, and in another place.
fn dated(at: Millis) -> String {
    time(at).to_zoned_datetime(TimeZone::system()).strftime("%F %T %Z").to_string()
}

fn finding(finding: &Finding) -> Markup {
    let (class, heading) = match finding.cause {
        Cause::OomKill => ("kill", "Killed for memory"),
        Cause::CpuQuota => ("stall", "Throttled by a CPU quota"),
        Cause::CpuContention => ("stall", "Waiting for a CPU"),
        Cause::MemoryThrashing => ("stall", "Thrashing"),
        Cause::MemoryBrake => ("stall", "Held back at memory.high"),
        Cause::IoWait => ("stall", "Waiting for a disk"),
    };
    html! {
        section class=(class) {
            h2 { (heading) ": " (Printable::from(&*finding.name).to_string()) }
            p { (finding.story()) }
            p { strong { "What to do: " } (finding.advice) }
            @if finding.culprits.iter().any(|it| it.cgroup != finding.cgroup) {
                table {
                    tr { th { "Culprit" } th { "Share" } th { "Cgroup" } }
                    @for it in &finding.culprits {
                        tr {
                            td { (Printable::from(&*it.name).to_string()) }
                            td.share { meter value=(it.share) {} " " (words::percent(it.share)) }
                            td { code { (it.cgroup.to_string()) } }
                        }
                    }
                }
            }
            @for it in &finding.charts { (chart(it, Some(finding.period))) }
        }
    }
}

/// The labels are outside the drawing, so that they keep their size on any screen.
fn chart(chart: &Chart, marked: Option<Period>) -> Markup {
    let (top, title) = (chart.top(), Printable::from(&*chart.title).to_string());
    let x = |at: i64| {
        WIDTH
            * ((at - chart.period.from) as f64 / chart.period.length().max(1) as f64)
                .clamp(0.0, 1.0)
    };
    let limits = Vec::from_iter(chart.limits.iter().map(|it| it.filter(|limit| *limit <= top)));
    html! {
        figure {
            figcaption { (title) @if limits.iter().any(Option::is_some) { span { "┄ limit" } } }
            div.scale { span { (chart.label(top)) } span { "0" } }
            svg role="img" aria-label=(title) viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" {
                @if let Some(Period { from, to }) = marked {
                    rect.marked x=(x(from).round()) width=((x(to) - x(from)).round().max(2.0)) height=(HEIGHT) {}
                }
                path.value d=(outline(&chart.values, top, true)) {}
                path.limit d=(outline(&limits, top, false)) {}
            }
            div.times { @for end in words::ends(chart.period) { span { (end) } } }
        }
    }
}

/// A line of steps, which breaks off at each gap.
fn outline(values: &[Option<u64>], top: u64, is_filled: bool) -> String {
    let (step, mut path, mut column) = (WIDTH / values.len().max(1) as f64, String::new(), 0);
    let y = |value: u64| HEIGHT * (1.0 - (value as f64 / top as f64).min(1.0));
    for stretch in values.chunk_by(|one, next| one.is_some() == next.is_some()) {
        let left = column as f64 * step;
        column += stretch.len();
        let Some(first) = stretch[0] else { continue };
        // Writing to a string cannot fail.
        _ = write!(path, "M{left:.1} {:.1}", if is_filled { HEIGHT } else { y(first) });
        stretch.iter().flatten().for_each(|it| _ = write!(path, "V{:.1}h{step:.1}", y(*it)));
        if is_filled {
            _ = write!(path, "V{HEIGHT}");
        }
    }
    path
}
