//! Judges a calculator against the cgroup files and against procfs. It does no I/O.
//!
//! The sources cannot be read at one instant, so a reading is never compared with a single other.
//! It is bracketed between two, and only what no timing could explain counts as a disagreement.

mod files;
mod gap;
mod processes;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Readings, Source};
use serde::Serialize;

pub use self::files::{CpuAgainstFiles, MemoryAgainstFiles};
pub use self::gap::{MemoryGap, Rest, Survey};
pub use self::processes::{CpuAgainstProcfs, Processes};

/// What the cgroup files said at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Files {
    pub cpu: Option<Nanos>,
    pub memory: Option<Bytes>,
}

/// The calculator's readings, between two readings of the files.
#[derive(Clone, Copy, Debug)]
pub struct Bracket {
    pub before: Files,
    pub subject: Readings,
    pub after: Files,
}

/// One end of the interval: two brackets, with a scan of procfs between them.
#[derive(Clone, Debug)]
pub struct Look {
    pub brackets: [Bracket; 2],
    pub processes: Option<Processes>,
}

/// In rising order of weight: several verdicts add up to the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The evidence allows no verdict.
    Inconclusive,
    /// The reading came from the very source that it would be compared with.
    SameSource,
    Agree,
    Disagree,
}

/// The findings on one cgroup.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub cgroup: CgroupPath,
    pub cgroup_id: u64,
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<CpuAgainstFiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub procfs: Option<CpuAgainstProcfs>,
    /// What the hook has counted by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<CpuAgainstFiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemoryAgainstFiles>,
}

/// What a verdict depends on besides the readings.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// The unit in which procfs counts.
    pub tick: Nanos,
    pub traces_real_time: bool,
}

impl Report {
    pub fn new(
        cgroup: CgroupPath,
        cgroup_id: u64,
        start: &Look,
        end: &Look,
        kernel: Kernel,
    ) -> Self {
        let cpu = CpuAgainstFiles::judge(start, end, kernel);
        let procfs = CpuAgainstProcfs::judge(start, end, kernel.tick);
        let memory = MemoryAgainstFiles::judge(start, end);

        let verdicts = [
            cpu.as_ref().map(|c| c.verdict),
            procfs.as_ref().map(|p| p.verdict),
            memory.as_ref().map(|m| m.verdict),
        ];
        let verdict = match verdicts.into_iter().flatten().max() {
            // The other comparisons can fault a reading from the files, but not vouch for it.
            Some(Verdict::Agree) if verdicts.contains(&Some(Verdict::SameSource)) => {
                Verdict::SameSource
            }
            verdict => verdict.unwrap_or(Verdict::Inconclusive),
        };
        Self { cgroup, cgroup_id, verdict, cpu, procfs, hook: None, memory }
    }

    /// Adds the word of the hook. Where it is blind to real-time tasks, it can only say that it saw more.
    pub fn hear_hook(&mut self, start: &Look, end: &Look, kernel: Kernel) {
        let is_credible =
            |it: &CpuAgainstFiles| kernel.traces_real_time || it.measured >= it.files_min;
        self.hook = CpuAgainstFiles::judge(start, end, kernel).filter(is_credible);
        if let Some((fault, cpu)) =
            self.hook.as_ref().and_then(|it| it.fault.as_ref()).zip(self.cpu.as_mut())
        {
            cpu.fault.get_or_insert_with(|| format!("by the hook alone, {fault}"));
            (cpu.verdict, self.verdict) = (Verdict::Disagree, Verdict::Disagree);
        }
    }

    /// Faults the readings that came from eBPF `then` and come from the files `now`. While eBPF
    /// runs, `hybrid` moves one only when it has caught it wrong, and so hides it from a comparison.
    pub fn fault_moves(&mut self, then: &Readings, now: &Readings) {
        let has_moved = |source: fn(&Readings) -> Option<Source>| {
            (source(then), source(now)) == (Some(Source::Ebpf), Some(Source::Cgroupfs))
        };
        let fault = |what: &str| {
            Some(format!("eBPF drifted from the cgroup files, so {what} is now read from them"))
        };
        if let Some(cpu) = self.cpu.as_mut().filter(|_| has_moved(|it| Some(it.cpu?.source))) {
            cpu.fault = fault("CPU time");
            (cpu.verdict, self.verdict) = (Verdict::Disagree, Verdict::Disagree);
        }
        if let Some(memory) =
            self.memory.as_mut().filter(|_| has_moved(|it| Some(it.memory?.source)))
        {
            (memory.source, memory.fault) = (Source::Cgroupfs, fault("memory"));
            (memory.verdict, self.verdict) = (Verdict::Disagree, Verdict::Disagree);
        }
    }

    /// The readings that could not be checked, as they came from the files themselves.
    pub fn unchecked(&self) -> impl Iterator<Item = &'static str> {
        let verdicts = [
            ("CPU time", self.cpu.as_ref().map(|cpu| cpu.verdict)),
            ("memory", self.memory.as_ref().map(|memory| memory.verdict)),
        ];
        verdicts
            .into_iter()
            .filter(|(_, it)| *it == Some(Verdict::SameSource))
            .map(|(what, _)| what)
    }

    /// Whether it disagrees only in ways that a rare race can feign: a process that was moved or
    /// was exiting while procfs was scanned, or memory that left and came back to the very page.
    pub fn is_doubtful(&self) -> bool {
        self.verdict == Verdict::Disagree
            && self.cpu.as_ref().is_none_or(|cpu| cpu.verdict != Verdict::Disagree)
            && self.memory.as_ref().is_none_or(|memory| {
                (memory.source, memory.verdict) != (Source::Cgroupfs, Verdict::Disagree)
            })
    }

    /// Why the sources disagree, if they do.
    pub fn faults(&self) -> impl Iterator<Item = &str> {
        let faults = [
            self.cpu.as_ref().map(|cpu| &cpu.fault),
            self.procfs.as_ref().map(|procfs| &procfs.fault),
            self.memory.as_ref().map(|memory| &memory.fault),
        ];
        faults.into_iter().flatten().flatten().map(String::as_str)
    }
}

/// A report, and the explanation of the cgroup's memory.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub report: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_gap: Option<MemoryGap>,
}

impl Finding {
    /// When `strict`, an unexplained rest is a disagreement.
    pub fn new(mut report: Report, memory_gap: Option<MemoryGap>, strict: bool) -> Self {
        if strict && memory_gap.as_ref().is_some_and(|gap| gap.verdict == Rest::Unexplained) {
            report.verdict = Verdict::Disagree;
        }
        Self { report, memory_gap }
    }
}

#[cfg(test)]
mod tests;
