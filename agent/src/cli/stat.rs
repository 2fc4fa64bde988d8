//! `cgwarden stat`.

use std::time::Duration;

use anyhow::Result;
use cgwarden_common::model::{CgroupPath, Health, Readings, Sample, Snapshot};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::output::Column::{Number, Text};
use super::output::{self, cell};
use super::session::{Globals, Measuring, Session};
use super::{Status, values};

/// Show the CPU time and memory of cgroups
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden stat /system.slice
  cgwarden stat --json --interval 5s --count 0")]
pub struct Args {
    /// Show these and their descendants [default: all]
    #[arg(value_name = "CGROUP", value_parser = values::cgroup)]
    cgroups: Vec<CgroupPath>,
    #[command(flatten)]
    measuring: Measuring,
    /// The time that each report covers
    #[arg(long, default_value = "1s", value_parser = values::duration)]
    interval: Duration,
    /// How many reports to print; 0 goes on until interrupted
    #[arg(long, default_value_t = 1, value_name = "N")]
    count: u64,
}

#[derive(Serialize)]
struct Line<'a> {
    at: Timestamp,
    #[serde(flatten)]
    sample: &'a Sample,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let session = Session::observing(globals, &args.measuring, &args.cgroups).await?;
    let roots = session.roots(&args.cgroups);
    let mut earlier = session.client.measure(&roots).await?;
    let mut ticks = interval_at(Instant::now() + args.interval, args.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);

    for report in (0..).take_while(|&report| args.count == 0 || report < args.count) {
        ticks.tick().await;
        let mut snapshot = session.client.measure(&roots).await?;
        snapshot.rate_since(&earlier);
        if globals.json {
            output::json_lines(
                snapshot.cgroups.iter().map(|sample| Line { at: snapshot.taken_at, sample }),
            )?;
        } else {
            if report > 0 {
                output::line("")?;
            }
            print_table(&snapshot)?;
        }
        warn_of_losses(&snapshot.health);
        earlier = snapshot;
    }
    Ok(Status::Yes)
}

fn print_table(snapshot: &Snapshot) -> std::io::Result<()> {
    let columns = [
        Text("CGROUP"),
        Number("CPU"),
        Number("LIMIT"),
        Number("CPU TIME"),
        Number("THROTTLED"),
        Number("MEMORY"),
        Number("LIMIT"),
        Number("WORKING SET"),
        Number("PEAK"),
        Number("OOM"),
        Text("SOURCE"),
    ];
    let rows = snapshot.cgroups.iter().map(|sample| {
        let Readings { cpu, bandwidth, memory, .. } = sample.readings;
        let mut sources =
            Vec::from_iter([cpu.map(|c| c.source), memory.map(|m| m.source)].into_iter().flatten());
        sources.dedup();
        let sources =
            sources.iter().map(ToString::to_string).reduce(|all, next| format!("{all}+{next}"));
        [
            sample.cgroup.to_string(),
            cell(cpu.and_then(|cpu| cpu.rate)),
            cell(bandwidth.map(|bandwidth| bandwidth.limit)),
            cell(cpu.map(|cpu| cpu.usage)),
            cell(bandwidth.map(|bandwidth| bandwidth.throttled)),
            cell(memory.map(|memory| memory.usage)),
            cell(memory.and_then(|memory| memory.limit)),
            cell(memory.and_then(|memory| memory.working_set)),
            cell(memory.and_then(|memory| memory.peak)),
            cell(memory.and_then(|memory| memory.oom_kills)),
            cell(sources),
        ]
    });
    output::table(columns, rows)
}

fn warn_of_losses(health: &Health) {
    if health.lost_events > 0 {
        output::remark(format_args!(
            "warning: {} events were lost to a full ring",
            health.lost_events
        ));
    }
    if health.map_full > 0 {
        output::remark(format_args!(
            "warning: {} cgroups found the BPF maps full",
            health.map_full
        ));
    }
}
