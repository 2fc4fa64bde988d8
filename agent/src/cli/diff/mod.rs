//! `cgwarden diff`.

mod compare;
mod print;
mod survey;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use cgwarden_common::model::{CgroupPath, Health};

use self::compare::compare;
use super::flags::{Globals, Measuring};
use super::labels::Labels;
use super::names::{self, Called};
use super::session::Session;
use super::{Status, output, values};
use crate::calculator::Kind;
use crate::diff::{Finding, Report, Verdict};
use crate::words;

/// Check the numbers against the cgroup files and against procfs
///
/// Exits 0 when the sources agree, 1 when they disagree, and 2 when there was nothing to compare.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden diff
  cgwarden diff /system.slice/nginx.service --strict
  cgwarden diff /kubepods.slice --duration 1m --json")]
pub struct Args {
    /// Check these and their descendants [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Called>,
    #[command(flatten)]
    measuring: Measuring,
    /// How long to watch
    #[arg(long, default_value = "10s", value_parser = values::duration)]
    duration: Duration,
    /// Also fail when a part of a cgroup's memory is unexplained
    #[arg(long)]
    strict: bool,
    /// Find the shared pages of processes above 1 GiB too, which can stall them
    #[arg(long)]
    walk_all: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let cgroups = names::living(globals, &args.names).await?;
    let session = Session::observing(globals, &args.measuring, &cgroups).await?;
    let roots = session.roots(&cgroups);
    let witness = hook_as_witness(globals, &session, &cgroups).await?;
    let sessions = (&session, witness.as_ref());
    let (mut reports, mut health) = compare(sessions, &roots, "watching", args.duration).await?;

    // One that has gone by the second measurement did not exist throughout, and is left out.
    let doubtful: BTreeMap<_, _> = reports.extract_if(.., |_, r| r.is_doubtful()).collect();
    if !doubtful.is_empty() {
        let second;
        (second, health) = compare(sessions, &roots, "watching again", args.duration).await?;
        reports.extend(second.into_iter().filter(|(cgroup, _)| doubtful.contains_key(cgroup)));
    }

    let reports: Vec<_> = reports.into_values().collect();
    warn(&health, &reports);
    let mut gaps = survey::gaps(&session.hierarchies, &reports, args.walk_all).await?;
    let explain = |report: Report| {
        let gap = gaps.remove(&report.cgroup);
        Finding::new(report, gap, args.strict)
    };
    let findings: Vec<_> = reports.into_iter().map(explain).collect();

    let verdict = findings.iter().map(|f| f.report.verdict).max().unwrap_or(Verdict::Inconclusive);
    let summary = print::summary(&findings, verdict, args.duration);
    if globals.json {
        output::even_if_unread(output::json_lines(&findings))?;
        output::remark(summary);
    } else {
        let labels = Labels::living(globals, findings.iter().map(|it| &it.report.cgroup)).await;
        output::even_if_unread(
            print::findings(&findings, &labels).and_then(|()| output::line(summary)),
        )?;
    }
    Ok(match verdict {
        Verdict::Agree => Status::Yes,
        Verdict::Disagree => Status::No,
        Verdict::SameSource | Verdict::Inconclusive => Status::Unable,
    })
}

/// `hybrid` follows the very totals that the files print, so the hook is attached to count by itself.
async fn hook_as_witness(
    globals: &Globals,
    session: &Session,
    cgroups: &[CgroupPath],
) -> Result<Option<Session>> {
    if session.client.latest().await?.health.hook.is_none() {
        return Ok(None);
    }
    let witness =
        Session::observing(globals, &Measuring { calculator: Some(Kind::Ebpf) }, cgroups).await;
    let warn = |error: &_| output::warn(format_args!("the hook is no witness: {error}"));
    Ok(witness.inspect_err(warn).ok())
}

fn warn(health: &Health, reports: &[Report]) {
    for warning in words::warnings(health) {
        output::warn(warning);
    }
    // Without eBPF this goes for every cgroup, as the summary says.
    for report in reports.iter().filter(|_| health.self_check.is_some()) {
        for what in report.unchecked() {
            let cgroup = &report.cgroup;
            output::warn(format_args!("{cgroup}: its {what} is read from the files"));
        }
    }
}
