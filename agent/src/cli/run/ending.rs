//! The closing summary of `run`.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use cgwarden_common::model::{Limit, Limits, Printable, Record};
use serde::Serialize;

use crate::policy::advice::History;
use crate::policy::workload::Workload;
use crate::recording::demand;
use crate::runtime::Summary;

/// How a command ended, and what its container used.
#[derive(Serialize)]
pub struct Ending {
    #[serde(flatten)]
    summary: Summary,
    exit_status: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    signal: Option<i32>,
    /// Whether the command itself was a victim. Absent when the accounting cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    oom_killed: Option<bool>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    timed_out: bool,
    /// What this one run suggests.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_time: Option<Limits>,
}

/// The status as a shell gives it.
pub fn shell_status(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(super::FAILED)
}

impl Ending {
    pub fn new(pid: u32, status: ExitStatus, timed_out: bool, mut summary: Summary) -> Self {
        // `Ending` has an `exit_status` of its own, and the JSON must not have two.
        if let Some(job) = &mut summary.record.job {
            job.exit_status = None;
        }
        let kills = summary.record.last.readings.memory.and_then(|memory| memory.oom_kills);
        let victims = &summary.record.oom_victims;
        let oom_killed = if status.signal() != Some(libc::SIGKILL) {
            Some(false)
        } else if victims.iter().any(|victim| victim.pid == pid) {
            Some(true)
        } else {
            kills.is_some_and(|kills| kills <= victims.len() as u64).then_some(false)
        };
        let mut history = History::default();
        let day = &mut history.days[0];
        *day = demand::of_record(&summary.record);
        if let Some(usage) = summary.killed.as_ref().and_then(|it| it.usage) {
            day.absorb(&demand::of_agent_kill(usage, day));
        }
        // One that has failed or been stopped may not have come to its peak, unless that is what ended it.
        let is_telling = status.success() || day.kills > 0;
        let advice =
            history.advise(Workload::of_path(&summary.record.last.cgroup)).filter(|_| is_telling);
        Self {
            next_time: advice.map(|it| it.estimate.limits),
            summary,
            exit_status: shell_status(status),
            signal: status.signal(),
            oom_killed,
            timed_out,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary { record: Record { last, .. }, leftovers, unrescued, killed } = &self.summary;
        write!(f, "{} ", last.cgroup)?;
        if self.timed_out {
            f.write_str("ran out of time, and ")?;
        }
        match (self.oom_killed, self.signal) {
            (Some(true), _) => f.write_str("was killed by the OOM killer")?,
            (_, Some(signal)) => write!(f, "was ended by signal {signal}")?,
            (_, None) => write!(f, "exited with status {}", self.exit_status)?,
        }
        if let Some(why) = unrescued {
            write!(f, " (not rescued: {why})")?;
        }
        if let Some(kill) = killed {
            write!(f, "; cgwarden {}", Printable::from(&*kill.reason))?;
        }
        if let Some(cpu) = last.readings.cpu {
            write!(f, "; CPU time {}", cpu.usage)?;
        }
        if let Some(quota) = last.readings.bandwidth.filter(|quota| quota.throttled_periods > 0) {
            write!(f, ", throttled in {} of {} periods", quota.throttled_periods, quota.periods)?;
        }
        if let Some(memory) = last.readings.memory {
            match (memory.peak, memory.limit) {
                (Some(peak), Some(Limit::At(limit))) => {
                    write!(f, "; memory peak {peak} of {limit}")?
                }
                (Some(peak), _) => write!(f, "; memory peak {peak}")?,
                (None, _) => {}
            }
            match memory.oom_kills {
                None | Some(0) => {}
                Some(1) => f.write_str("; 1 OOM kill")?,
                Some(kills) => write!(f, "; {kills} OOM kills")?,
            }
        }
        match leftovers {
            0 => {}
            1 => f.write_str("; 1 leftover process killed")?,
            _ => write!(f, "; {leftovers} leftover processes killed")?,
        }
        self.next_time.iter().try_for_each(|it| write!(f, "; next time ask for --set {it}"))
    }
}
