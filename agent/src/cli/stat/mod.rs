//! `cgwarden stat`.

mod processes;
mod table;

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::{Result, ensure};
use cgwarden_common::model::{CgroupPath, ProcessTotals, Sample, Snapshot};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use self::processes::PidTree;
use super::flags::{Globals, Measuring};
use super::names::{self, Called};
use super::session::Session;
use super::{Status, output, values};
use crate::calculator::Kind;
use crate::calculator::procfs::{self, DumpRow};
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::processes::Process;
use crate::words;

/// Show the CPU time and memory of cgroups
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden stat /system.slice
  cgwarden stat --sort memory
  cgwarden stat --json --interval 5s --count 0
  cgwarden stat --pid 4242 --pss --dump")]
pub struct Args {
    /// Show these and their descendants [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Called>,
    /// Show this process and its descendants, orphans included, as procfs counts them
    #[arg(long, conflicts_with = "names", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    #[command(flatten)]
    measuring: Measuring,
    /// The time that each report covers
    #[arg(long, default_value = "1s", value_parser = values::interval)]
    interval: Duration,
    /// How many reports to print; 0 goes on until interrupted
    #[arg(long, default_value_t = 1, value_name = "N")]
    count: u64,
    /// The order
    #[arg(long, ignore_case = true, value_enum, default_value_t, value_name = "KEY")]
    sort: Sort,
    /// Add the processes' resident and virtual size
    #[arg(long)]
    r#virtual: bool,
    /// Add their proportional size too. This walks page tables, which can stall a large process
    #[arg(long)]
    pss: bool,
    /// List each cgroup's processes as a tree
    #[arg(long)]
    dump: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Sort {
    /// As in the tree
    #[default]
    Path,
    /// The busiest first
    Cpu,
    /// The most memory first
    Memory,
}

impl Sort {
    /// `samples` in this order, each with its index.
    fn of(self, samples: &[Sample]) -> Vec<(usize, &Sample)> {
        let mut sorted = Vec::from_iter(samples.iter().enumerate());
        sorted.sort_by_key(|(_, Sample { readings, .. })| {
            Reverse(match self {
                Self::Path => None,
                Self::Cpu => readings.cpu.and_then(|it| it.rate).map(|it| it.0),
                Self::Memory => readings.memory.map(|it| it.usage.0),
            })
        });
        sorted
    }
}

enum Target {
    Cgroups(Session, Vec<CgroupPath>),
    PidTree(Box<PidTree>),
}

#[derive(Serialize)]
struct Line<'a> {
    at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<i32>,
    #[serde(flatten)]
    sample: &'a Sample,
    #[serde(skip_serializing_if = "Option::is_none")]
    process_tree: Option<&'a Vec<DumpRow>>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let cgroups = names::living(globals, &args.names).await?;
    let mut target = Target::of(&args, &cgroups, globals).await?;
    let mut earlier = target.measure().await?;
    let mut ticks = interval_at(Instant::now() + args.interval, args.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut warned, mut status) = (Vec::new(), Status::Unable);

    for report in (0..).take_while(|&report| args.count == 0 || report < args.count) {
        ticks.tick().await;
        let mut snapshot = target.measure().await?;
        snapshot.rate_since(&earlier);
        let dumps = add_processes(&mut snapshot, &target, &args);
        let sorted = args.sort.of(&snapshot.cgroups);
        if globals.json {
            let (at, pid) = (snapshot.taken_at, args.pid);
            let line = |(index, sample)| Line { at, pid, sample, process_tree: dumps.get(index) };
            output::json_lines(sorted.into_iter().map(line))?;
        } else {
            if report > 0 {
                output::line("")?;
            }
            table::print(sorted.into_iter().map(|(_, sample)| sample))?;
            for (sample, rows) in
                snapshot.cgroups.iter().zip(&dumps).filter(|(_, rows)| !rows.is_empty())
            {
                processes::print_dump(&sample.cgroup, rows)?;
            }
        }
        if !snapshot.cgroups.is_empty() {
            status = Status::Yes;
        }
        let missing = cgroups.iter().filter(|cgroup| snapshot.get(cgroup).is_none());
        let mut current = words::warnings(&snapshot.health);
        current.extend(missing.map(|cgroup| format!("{cgroup} has gone, or is not listed")));
        for warning in current.iter().filter(|warning| !warned.contains(*warning)) {
            output::warn(warning);
        }
        (earlier, warned) = (snapshot, current);
    }
    Ok(status)
}

impl Target {
    async fn of(args: &Args, cgroups: &[CgroupPath], globals: &Globals) -> Result<Self> {
        let Some(pid) = args.pid else {
            let session = Session::observing(globals, &args.measuring, cgroups).await?;
            let roots = session.roots(cgroups);
            return Ok(Self::Cgroups(session, roots));
        };
        let calculator = args.measuring.calculator.unwrap_or(Kind::Procfs);
        ensure!(
            calculator == Kind::Procfs,
            "only the procfs calculator follows a --pid, not {calculator}"
        );
        Ok(Self::PidTree(Box::new(PidTree::of(pid, &Hierarchies::discover(&globals.scope())?)?)))
    }

    async fn measure(&mut self) -> Result<Snapshot> {
        Ok(match self {
            Self::Cgroups(session, roots) => session.client.measure(roots).await?,
            Self::PidTree(tree) => tree.measure(),
        })
    }

    /// The processes that belong to `sample` and to none below it.
    fn processes(&self, sample: &Sample) -> Vec<Process> {
        match self {
            Self::Cgroups(session, _) => processes::members(&session.hierarchies, &sample.cgroup),
            Self::PidTree(tree) => tree.members.clone(),
        }
    }
}

/// Adds the sums over processes that were asked for, and returns each cgroup's dump if that was.
fn add_processes(snapshot: &mut Snapshot, target: &Target, args: &Args) -> Vec<Vec<DumpRow>> {
    if !(args.r#virtual || args.pss || args.dump) {
        return Vec::new();
    }
    let members: Vec<_> = snapshot.cgroups.iter().map(|sample| target.processes(sample)).collect();
    let own: Vec<ProcessTotals> = members.iter().map(|own| procfs::totals(own, args.pss)).collect();
    let mut rows = snapshot.cgroups.iter_mut().zip(own).collect::<Vec<_>>();
    let mut rest = rows.as_mut_slice();
    while let [(sample, own), later @ ..] = rest {
        let below = later.iter().take_while(|(other, _)| other.cgroup.is_within(&sample.cgroup));
        sample.readings.processes = Some(below.fold(*own, |sum, (_, other)| sum + *other));
        rest = later;
    }
    members.iter().filter(|_| args.dump).map(procfs::dump).collect()
}
