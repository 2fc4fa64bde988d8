//! The calculator against the cgroup files, which it must equal.

use std::ops::RangeInclusive;

use cgwarden_common::model::{Bytes, Nanos, Source};
use serde::Serialize;

use super::{Bracket, Kernel, Look, Verdict};

/// `cpu.stat` rounds down to a microsecond.
const ROUNDING: i128 = 999;

/// The growth of CPU time over the interval.
#[derive(Clone, Debug, Serialize)]
pub struct CpuAgainstFiles {
    pub source: Source,
    #[serde(rename = "measured_ns")]
    pub measured: Nanos,
    /// The least and the most that the files can have grown by between the same two moments.
    #[serde(rename = "files_min_ns")]
    pub files_min: Nanos,
    #[serde(rename = "files_max_ns")]
    pub files_max: Nanos,
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

impl Bracket {
    /// How far the files can have been ahead of the subject. Only the growth is judged, so a seed
    /// that was itself taken from the files drops out.
    pub fn lead_of_files(&self) -> Option<RangeInclusive<i128>> {
        let subject = i128::from(self.subject.cpu?.usage.0);
        Some(
            i128::from(self.before.cpu?.0) - subject
                ..=i128::from(self.after.cpu?.0) + ROUNDING - subject,
        )
    }
}

impl Kernel {
    /// A sentence to append to a fault, or nothing.
    pub(super) fn cause_of_missed_time(self) -> &'static str {
        if self.traces_real_time {
            ""
        } else {
            ". This kernel does not trace real-time tasks (SCHED_FIFO, SCHED_RR, SCHED_DEADLINE)"
        }
    }
}

impl Look {
    /// Either bracket may be right: a CPU that stalls between the tracepoint and the kernel's own
    /// charge puts the other one off by that one delta.
    fn lead_of_files(&self) -> Option<RangeInclusive<i128>> {
        let [first, second] =
            [self.brackets[0].lead_of_files()?, self.brackets[1].lead_of_files()?];
        Some(*first.start().min(second.start())..=*first.end().max(second.end()))
    }
}

impl CpuAgainstFiles {
    pub(super) fn judge(start: &Look, end: &Look, kernel: Kernel) -> Option<Self> {
        let (first, last) = (start.brackets[1].subject.cpu?, end.brackets[0].subject.cpu?);
        let (lead_then, lead_now) = (start.lead_of_files()?, end.lead_of_files()?);
        let least_missed = lead_now.start() - lead_then.end();
        let most_missed = lead_now.end() - lead_then.start();

        let measured = last.usage.saturating_sub(first.usage);
        let clamped = |nanos: i128| Nanos(nanos.try_into().unwrap_or(0));
        let source = last.source;
        let fault = if source != Source::Ebpf || first.source != source {
            None
        } else if least_missed > 0 {
            let cause = kernel.cause_of_missed_time();
            Some(format!(
                "eBPF missed at least {} of the CPU time in the cgroup files{cause}",
                clamped(least_missed)
            ))
        } else if most_missed < 0 {
            Some(format!(
                "eBPF counted at least {} more CPU time than the cgroup files",
                clamped(-most_missed)
            ))
        } else {
            None
        };
        let verdict = match (first.source, source) {
            _ if fault.is_some() => Verdict::Disagree,
            (Source::Ebpf, Source::Ebpf) => Verdict::Agree,
            (_, Source::Cgroupfs) => Verdict::SameSource,
            _ => Verdict::Inconclusive,
        };
        let files = |missed| clamped(i128::from(measured.0) + missed);
        Some(Self {
            source,
            measured,
            files_min: files(least_missed),
            files_max: files(most_missed),
            verdict,
            fault,
        })
    }
}

/// Memory at the end of the interval.
#[derive(Clone, Debug, Serialize)]
pub struct MemoryAgainstFiles {
    pub source: Source,
    #[serde(rename = "measured_bytes")]
    pub measured: Bytes,
    /// The lesser and the greater of the readings of the file around it.
    #[serde(rename = "files_min_bytes")]
    pub files_min: Bytes,
    #[serde(rename = "files_max_bytes")]
    pub files_max: Bytes,
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

impl MemoryAgainstFiles {
    /// Memory also falls, so it may leave a bracket and come back. A fault is a reading that stays
    /// outside, unchanged, while the file does not move at all.
    pub(super) fn judge(start: &Look, end: &Look) -> Option<Self> {
        let [earlier, later] = [Self::of(&end.brackets[0])?, Self::of(&end.brackets[1])?];
        let is_still = |other: &Self| {
            (other.measured, other.files_min, other.files_max)
                == (later.measured, later.files_min, later.files_min)
        };
        let was_ever_right =
            || start.brackets.iter().filter_map(Self::of).any(|b| b.verdict == Verdict::Agree);
        let stood_still = start.brackets[1].after.cpu == end.brackets[1].after.cpu;
        if later.source != Source::Ebpf || later.verdict == Verdict::Agree {
            Some(later)
        } else if is_still(&earlier) && is_still(&later) && (stood_still || !was_ever_right()) {
            let fault = format!(
                "eBPF read {} bytes of memory, and the cgroup files {}",
                later.measured.0, later.files_min.0
            );
            Some(Self { verdict: Verdict::Disagree, fault: Some(fault), ..later })
        } else {
            Some(earlier)
        }
    }

    fn of(bracket: &Bracket) -> Option<Self> {
        let memory = bracket.subject.memory?;
        let (before, after) = (bracket.before.memory?, bracket.after.memory?);
        let (files_min, files_max) = (before.min(after), before.max(after));
        let verdict = match memory.source {
            Source::Ebpf if (files_min..=files_max).contains(&memory.usage) => Verdict::Agree,
            Source::Cgroupfs => Verdict::SameSource,
            _ => Verdict::Inconclusive,
        };
        Some(Self {
            source: memory.source,
            measured: memory.usage,
            files_min,
            files_max,
            verdict,
            fault: None,
        })
    }
}
