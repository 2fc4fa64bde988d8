//! Takes the readings that `diff` judges.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use cgwarden_common::model::{CgroupPath, Health, Snapshot};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep};

use crate::calculator::witness::{self, Roster};
use crate::cli::session::Session;
use crate::diff::{Bracket, Files, Kernel, Look, Report};
use crate::kernel::cgroupfs::Controller;
use crate::kernel::host;

/// Long enough for a CPU that stalled during the first bracket to have moved on by the second.
const BETWEEN_BRACKETS: Duration = Duration::from_millis(2);

const PROGRESS_STEP: Duration = Duration::from_millis(200);

/// Reports on each cgroup that exists throughout, and on the accounting at the end. The `witness` counts
/// by the hook alone.
pub async fn compare(
    (session, witness): (&Session, Option<&Session>),
    roots: &[CgroupPath],
    activity: &'static str,
    duration: Duration,
) -> Result<(BTreeMap<CgroupPath, Report>, Health)> {
    // Measuring makes `hybrid` check itself, so only an older snapshot shows what that moves.
    let untouched = session.client.latest().await?;
    let subjects = session.client.measure(roots).await?;
    let look_by_witness = async || match witness {
        Some(witness) => look(witness, roots, &subjects, false).await,
        None => Ok(Vec::new()),
    };
    let witnessed_start = look_by_witness().await?;
    let start = look(session, roots, &subjects, true).await?;
    wait(activity, duration).await?;
    let end = look(session, roots, &subjects, true).await?;
    let witnessed_end = look_by_witness().await?;
    let health = session.client.latest().await?.health;

    let kernel = Kernel { tick: host::ticks(1), traces_real_time: host::traces_real_time() };
    let reports = subjects.cgroups.iter().enumerate().filter_map(|(index, sample)| {
        let [start, end, witnessed_start, witnessed_end] =
            [&start, &end, &witnessed_start, &witnessed_end].map(|it| it.get(index)?.as_ref());
        let (start, end) = (start?, end?);
        let mut report = Report::new(sample.cgroup.clone(), sample.cgroup_id, start, end, kernel);
        if let Some((start, end)) = witnessed_start.zip(witnessed_end) {
            report.hear_hook(start, end, kernel);
        }
        if health.fallback.is_none() {
            let first = untouched.get(&sample.cgroup).filter(|it| it.cgroup_id == sample.cgroup_id);
            report.fault_moves(&first.unwrap_or(sample).readings, &end.brackets[1].subject);
        }
        (report.cpu.is_some() || report.memory.is_some()).then(|| (sample.cgroup.clone(), report))
    });
    Ok((reports.collect(), health))
}

/// A look at each of `subjects`, unless it has gone.
async fn look(
    session: &Session,
    roots: &[CgroupPath],
    subjects: &Snapshot,
    with_processes: bool,
) -> Result<Vec<Option<Look>>> {
    let first = bracket(session, roots, subjects).await?;
    let mut roster = Roster::new(&session.hierarchies);
    let processes: Vec<_> = subjects
        .cgroups
        .iter()
        .map(|s| with_processes.then(|| roster.processes(&s.cgroup, Controller::CpuAcct))?)
        .collect();
    sleep(BETWEEN_BRACKETS).await;
    let second = bracket(session, roots, subjects).await?;
    let looks = first.into_iter().zip(second).zip(processes);
    Ok(looks
        .map(|((first, second), processes)| Some(Look { brackets: [first?, second?], processes }))
        .collect())
}

async fn bracket(
    session: &Session,
    roots: &[CgroupPath],
    subjects: &Snapshot,
) -> Result<Vec<Option<Bracket>>> {
    let files = || -> Vec<Files> {
        subjects.cgroups.iter().map(|s| witness::files(&session.hierarchies, s)).collect()
    };
    let before = files();
    let snapshot = session.client.measure(roots).await?;
    let after = files();
    let brackets = subjects.cgroups.iter().zip(before.into_iter().zip(after)).map(
        |(subject, (before, after))| {
            let sample = snapshot
                .get(&subject.cgroup)
                .filter(|sample| sample.cgroup_id == subject.cgroup_id)?;
            Some(Bracket { before, subject: sample.readings, after })
        },
    );
    Ok(brackets.collect())
}

/// Waits, with a progress bar if standard error is a terminal.
pub async fn wait(activity: &'static str, duration: Duration) -> Result<()> {
    let style = ProgressStyle::with_template("{prefix} {bar:40} {msg}")?;
    let bar = ProgressBar::new(duration.as_millis() as u64).with_style(style).with_prefix(activity);
    let began = Instant::now();
    while let Some(left) = duration.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) {
        bar.set_position((duration - left).as_millis() as u64);
        bar.set_message(format!("{}s left", left.as_secs_f64().ceil()));
        sleep(left.min(PROGRESS_STEP)).await;
    }
    bar.finish_and_clear();
    Ok(())
}
