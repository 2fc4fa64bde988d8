//! CPU time against procfs, which knows only the processes that it happens to see.

use std::collections::BTreeMap;

use cgwarden_common::model::{Nanos, Source};
use serde::Serialize;

use super::{Bracket, Look, Verdict};
use crate::kernel::processes::{Process, ProcessId};

/// User and system time are each rounded down to a tick.
const TICKS_PER_PROCESS: u64 = 2;

/// The processes in a cgroup and its descendants at one moment.
#[derive(Clone, Debug, Default)]
pub struct Processes {
    pub by_id: BTreeMap<ProcessId, Process>,
    /// Whether there are tasks besides them.
    pub partial: bool,
}

/// The growth in CPU time of the processes that were members at both ends of the interval.
#[derive(Clone, Debug, Serialize)]
pub struct CpuAgainstProcfs {
    pub processes: usize,
    #[serde(rename = "cpu_ns")]
    pub time: Nanos,
    /// The time of the children that they reaped. It may have been earned earlier or elsewhere, so
    /// it is never judged.
    #[serde(rename = "reaped_ns")]
    pub reaped: Nanos,
    /// Whether no process came or went, so that the two must match and not merely be in order.
    pub steady: bool,
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

impl CpuAgainstProcfs {
    pub(super) fn judge(start: &Look, end: &Look, tick: Nanos) -> Option<Self> {
        let (then, now) = (start.processes.as_ref()?, end.processes.as_ref()?);
        let stayed: Vec<_> =
            then.by_id.iter().filter_map(|(id, then)| Some((then, now.by_id.get(id)?))).collect();
        if stayed.is_empty() {
            return None;
        }
        let growths =
            || stayed.iter().map(|(then, now)| now.cpu_time().saturating_sub(then.cpu_time()));
        let time: Nanos = growths().sum();
        let reaped =
            stayed.iter().map(|(then, now)| now.reaped_time.saturating_sub(then.reaped_time)).sum();
        let slack = |processes: usize| Nanos(tick.0 * TICKS_PER_PROCESS * processes as u64);

        // The outer pair of readings encloses both scans, and the scans enclose the inner pair.
        let outer = cgroup_time(&end.brackets[1])?.saturating_sub(cgroup_time(&start.brackets[0])?);
        let inner = cgroup_time(&end.brackets[0])?.saturating_sub(cgroup_time(&start.brackets[1])?);
        let arrivals =
            [&start.brackets[0], &end.brackets[1]].map(|bracket| bracket.subject.cpu?.arrivals);
        let (none_arrived, none_moved_in) = match arrivals {
            [Some(then), Some(now)] => (then == now, then.moves == now.moves),
            _ => (false, false),
        };
        let all_stayed =
            [then, now].iter().all(|list| !list.partial && list.by_id.len() == stayed.len());
        let steady = none_arrived && all_stayed;

        let is_short = outer + slack(growths().filter(|growth| growth.0 > 0).count()) < time;
        let is_excess = steady && inner > time + slack(stayed.len());
        let (verdict, fault) = if is_excess {
            (
                Verdict::Disagree,
                Some(format!(
                    "the cgroup counted {inner} of CPU time, and its processes only {time}"
                )),
            )
        } else if !is_short {
            (Verdict::Agree, None)
        } else if none_moved_in {
            (
                Verdict::Disagree,
                Some(format!("the cgroup counted {outer} of CPU time, but its processes {time}")),
            )
        } else {
            // A member may have been away and come back.
            (Verdict::Inconclusive, None)
        };
        Some(Self { processes: stayed.len(), time, reaped, steady, verdict, fault })
    }
}

/// The cgroup's own count. When the subject is procfs itself, the files take its place.
fn cgroup_time(bracket: &Bracket) -> Option<Nanos> {
    let cpu = bracket.subject.cpu?;
    if cpu.source == Source::Procfs { bracket.after.cpu } else { Some(cpu.usage) }
}
