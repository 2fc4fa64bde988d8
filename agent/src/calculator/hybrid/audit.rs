//! Decides, from brackets taken now and then, whether eBPF is counting one cgroup rightly.

use std::ops::RangeInclusive;

use cgwarden_common::model::{Bytes, Cpu, Nanos, Readings};

use crate::diff::{Bracket, Files};
use crate::kernel::cgroupfs::Meter;

/// A single bracket can be spoilt: by a CPU that stalls between the tracepoint and the kernel's own
/// charge, or by memory that leaves and comes back. This many in a row are no accident.
const STRIKES: u8 = 3;

/// What such a stall can have hidden from the bracket that a seeded cgroup is measured from.
const LONGEST_TICK: i128 = 10_000_000;

/// What a cgroup's files said at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    files: Files,
    inactive_file: Option<Bytes>,
}

impl Evidence {
    pub fn read(meter: &mut Meter) -> Self {
        // This comes first because reading it flushes the statistic that eBPF reads too.
        let inactive_file = meter.inactive_file();
        Self { files: Files { cpu: meter.cpu_time(), memory: meter.memory_usage() }, inactive_file }
    }
}

#[derive(Debug, Default)]
pub struct Audit {
    /// How far the files may be ahead of eBPF while all is well.
    allowed_lead: Option<RangeInclusive<i128>>,
    cpu_strikes: u8,
    memory_strikes: u8,
}

impl Audit {
    /// Fixes how far the files may be ahead, at the first reading by eBPF: were that left to the
    /// first audit, all that was missed until then would pass for the error of the seed.
    ///
    /// A seed errs only on the low side, so one later reading of the `files` bounds its error.
    pub fn begin(&mut self, cpu: Cpu, is_seeded: bool, files: impl FnOnce() -> Option<Nanos>) {
        if self.allowed_lead.is_none() {
            let error = |files: Nanos| i128::from(files.saturating_sub(cpu.usage).0) + LONGEST_TICK;
            let error = if is_seeded { files().map(error) } else { Some(0) };
            self.allowed_lead = error.map(|error| 0..=error + 999);
        }
    }

    /// How far CPU time has drifted from the files, once that is certain.
    pub fn cpu_drift(
        &mut self,
        before: Evidence,
        subject: Readings,
        after: Evidence,
    ) -> Option<Nanos> {
        let lead = Bracket { before: before.files, subject, after: after.files }.lead_of_files()?;
        let allowed = self.allowed_lead.as_ref()?;
        let (missed, surplus) = (lead.start() - allowed.end(), allowed.start() - lead.end());
        self.cpu_strikes = if surplus > 0 { self.cpu_strikes + 1 } else { 0 };
        // The tracepoint fires before the charge, so no stall puts the files ahead.
        let drift = if self.cpu_strikes >= STRIKES { surplus } else { missed };
        drift.try_into().ok().filter(|&drift| drift > 0).map(Nanos)
    }

    /// Whether memory or the working set is certain to be read wrongly.
    pub fn is_memory_wrong(
        &mut self,
        before: Evidence,
        subject: Readings,
        after: Evidence,
    ) -> bool {
        let still = |evidence: Evidence| {
            Some((evidence.files.cpu, evidence.files.memory?, evidence.inactive_file?))
        };
        if let (Some(memory), Some((_, usage, inactive))) = (subject.memory, still(before))
            && still(before) == still(after)
        {
            let is_right =
                (memory.usage, memory.working_set) == (usage, Some(usage.saturating_sub(inactive)));
            self.memory_strikes = if is_right { 0 } else { self.memory_strikes + 1 };
        }
        self.memory_strikes >= STRIKES
    }
}

#[cfg(test)]
mod tests {
    use cgwarden_common::model::{Memory, Source};

    use super::*;

    const MS: u64 = 1_000_000;

    /// The drift that is reported after each of these pairs of readings by eBPF and by the files.
    fn drifts<const N: usize>(seed: u64, pairs: [(u64, u64); N]) -> [Option<u64>; N] {
        let mut audit = Audit::default();
        pairs.map(|(ebpf, files)| {
            let files = Evidence {
                files: Files { cpu: Some(Nanos(files * MS)), memory: None },
                inactive_file: None,
            };
            let mut subject = Readings::default();
            let cpu = Cpu::new(Nanos(ebpf * MS), Source::Ebpf);
            subject.cpu = Some(cpu);
            audit.begin(cpu, seed > 0, || files.files.cpu);
            audit.cpu_drift(files, subject, files).map(|drift| drift.0.div_ceil(MS))
        })
    }

    #[test]
    fn missed_time_is_drift_at_once() {
        assert_eq!(drifts(0, [(5, 5), (6, 9)]), [None, Some(3)]);
    }

    #[test]
    fn a_surplus_is_drift_only_when_it_lasts() {
        assert_eq!(
            drifts(0, [(9, 5), (9, 9), (13, 9), (13, 9), (13, 9)]),
            [None, None, None, None, Some(4)]
        );
    }

    #[test]
    fn the_error_of_a_seed_is_not_drift() {
        assert_eq!(drifts(1, [(100, 130), (200, 230), (300, 430)]), [None, None, Some(90)]);
    }

    #[test]
    fn a_wrong_working_set_is_found_in_a_cgroup_that_stands_still() {
        let files = Evidence {
            files: Files { cpu: None, memory: Some(Bytes(100)) },
            inactive_file: Some(Bytes(30)),
        };
        let verdicts = |working_set| {
            let (mut audit, mut subject) = (Audit::default(), Readings::default());
            subject.memory = Some(Memory {
                working_set: Some(Bytes(working_set)),
                ..Memory::new(Bytes(100), Source::Ebpf)
            });
            [(); 3].map(|()| audit.is_memory_wrong(files, subject, files))
        };
        assert_eq!(verdicts(70), [false; 3]);
        assert_eq!(verdicts(100), [false, false, true]);
    }
}
