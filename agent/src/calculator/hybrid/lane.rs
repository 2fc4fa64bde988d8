//! What the files add to one cgroup's readings from eBPF, and which of those they replace.

use cgwarden_common::model::{
    Arrivals, Bytes, CgroupPath, Cpu, Memory, Nanos, Notice, Readings, SelfCheck, Source,
};

use super::audit::{Audit, Evidence};
use crate::calculator::{Life, Observation};
use crate::kernel::cgroupfs::{Controller, Hierarchy, Meter, ROOT_ID, Version};

pub struct Lane {
    pub path: CgroupPath,
    audit: Audit,
    distrusts_cpu: bool,
    distrusts_memory: bool,
    /// The CPU time last reported, with what eBPF had counted by then.
    reported: Option<(Cpu, Option<Nanos>)>,
    /// The throttled time last reported. On v2 the files round it down.
    throttled: Nanos,
    /// The arrivals last reported, and those of them that earlier loads of the programs counted.
    arrivals: Option<Arrivals>,
    earlier_arrivals: Option<Arrivals>,
    /// The last reading of memory from the files, once they are trusted in place of eBPF.
    memory: Option<Memory>,
    details: Readings,
    /// The CPU time and memory when `details` were read.
    details_as_of: Option<(Option<Nanos>, Option<Bytes>)>,
}

impl Lane {
    pub fn new(first: &Observation) -> Self {
        Self {
            path: first.path.clone(),
            audit: Audit::default(),
            distrusts_cpu: false,
            distrusts_memory: false,
            reported: None,
            throttled: Nanos(0),
            arrivals: None,
            earlier_arrivals: None,
            memory: None,
            details: Readings::default(),
            details_as_of: None,
        }
    }

    /// Forgets what held only for programs that have gone. The next ones seed and count afresh.
    pub fn restart(&mut self) {
        self.audit = Audit::default();
        self.reported = self.reported.map(|(cpu, _)| (cpu, None));
        // As for a cgroup that went unseen, one move stands for the arrivals that nobody counted.
        self.earlier_arrivals = self.arrivals.map(|it| Arrivals { moves: it.moves + 1, ..it });
        self.details_as_of = None;
    }

    /// To be called with each reading of a live cgroup by eBPF, before anything else.
    pub fn begin_audit(&mut self, seen: &Observation, hierarchy: &Hierarchy) {
        if let Some(cpu) = seen.readings.cpu {
            let is_seeded = seen.born.is_none() || cpu.seed != Some(Nanos(0));
            self.audit.begin(cpu, is_seeded, || Meter::new(hierarchy, &seen.path).cpu_time());
        }
    }

    /// Checks eBPF's readings, which were taken between `before` and `after`.
    pub fn audit(
        &mut self,
        before: Evidence,
        seen: &Observation,
        after: Evidence,
        findings: &mut SelfCheck,
    ) -> Option<Notice> {
        if self.path != seen.path {
            return None;
        }
        findings.cgroupfs_checks += 1;
        let reason = if !self.distrusts_cpu
            && let Some(drift) = self.audit.cpu_drift(before, seen.readings, after)
        {
            self.distrusts_cpu = true;
            findings.cgroupfs_drift = findings.cgroupfs_drift.max(drift);
            format!(
                "eBPF is {drift} off the CPU time in the cgroup files, so that is now read from them"
            )
        } else if !self.distrusts_memory && self.audit.is_memory_wrong(before, seen.readings, after)
        {
            self.distrusts_memory = true;
            "eBPF disagrees with the cgroup files on memory, so that is now read from them"
                .to_owned()
        } else {
            return None;
        };
        Some(Notice::Degraded { cgroup: Some(seen.path.clone()), reason })
    }

    /// Fills in a live cgroup's readings from its files, as far as they are needed.
    pub fn complete(&mut self, seen: &mut Observation, hierarchy: &Hierarchy, with_details: bool) {
        if self.path != seen.path {
            self.path = seen.path.clone();
        }
        let meter = || Meter::new(hierarchy, &self.path);
        let readings = &mut seen.readings;
        let counted = readings.cpu;
        // The kernel has no total for cgroup2's root. Its file counts by ticks, but outlasts a restart.
        let lacks_total = seen.key.id() == ROOT_ID && hierarchy.version == Version::V2;
        if self.distrusts_cpu
            || lacks_total
            || (counted.is_none() && hierarchy.has(Controller::CpuAcct))
        {
            let arrivals = counted.and_then(|cpu| cpu.arrivals);
            let from_files = meter()
                .cpu_time()
                .map(|usage| Cpu { arrivals, ..Cpu::new(usage, Source::Cgroupfs) });
            readings.cpu = from_files.or(self.reported.map(|(cpu, _)| cpu));
        }
        if self.distrusts_memory {
            self.memory = meter().memory().or(self.memory);
            readings.memory = self.memory;
        }
        if with_details && seen.key.id() != ROOT_ID {
            let state = Some((readings.cpu.map(|it| it.usage), readings.memory.map(|it| it.usage)));
            if self.details_as_of != state {
                (self.details, self.details_as_of) = (meter().details(), state);
            }
        }
        readings.fill_from(&self.details);
        self.keep_monotonic(seen);
        self.reported = seen.readings.cpu.map(|cpu| (cpu, counted.map(|counted| counted.usage)));
    }

    /// Takes a reading from the files, while they stand in for eBPF altogether.
    pub fn follow_files(&mut self, seen: &mut Observation) {
        self.keep_monotonic(seen);
        self.reported = seen.readings.cpu.map(|cpu| (cpu, None)).or(self.reported);
    }

    /// A change of source must not make a counter fall, which would read as a reset.
    fn keep_monotonic(&mut self, seen: &mut Observation) {
        if let (Some(cpu), Some((reported, _))) = (&mut seen.readings.cpu, self.reported) {
            cpu.usage = cpu.usage.max(reported.usage);
        }
        if let Some(bandwidth) = &mut seen.readings.bandwidth {
            // More than rounding means that the controller was enabled anew, and counts from zero.
            if self.throttled.saturating_sub(bandwidth.throttled) < Nanos::from_micros(1) {
                bandwidth.throttled = bandwidth.throttled.max(self.throttled);
            }
            self.throttled = bandwidth.throttled;
        }
    }

    /// Adds to the arrivals that eBPF has counted those from before it was loaded again.
    pub fn add_earlier_arrivals(&mut self, seen: &mut Observation) {
        if let Some(arrivals) = seen.readings.cpu.as_mut().and_then(|cpu| cpu.arrivals.as_mut()) {
            if let Some(earlier) = self.earlier_arrivals {
                arrivals.forks += earlier.forks;
                arrivals.moves += earlier.moves;
            }
            self.arrivals = Some(*arrivals);
        }
    }

    /// A removed cgroup has no files, so one that relied on them ends on their last word, plus what
    /// eBPF has counted since.
    pub fn finish(&mut self, seen: &mut Observation) {
        let counted = seen.readings.cpu.map(|cpu| cpu.usage);
        let needs_files = self.distrusts_cpu || counted.is_none();
        let on_files = self.reported.filter(|(last, _)| needs_files && last.source != Source::Ebpf);
        if let Some((last, counted_then)) = on_files {
            let since = counted.zip(counted_then).map(|(now, then)| now.saturating_sub(then));
            seen.readings.cpu = Some(Cpu { usage: last.usage + since.unwrap_or_default(), ..last });
        }
        if self.distrusts_memory {
            seen.readings.memory = self.memory;
        }
        if let Life::Ending(removal) | Life::Ended(removal) = &mut seen.life {
            removal.witnessed &= on_files.is_none() && !self.distrusts_memory;
        }
        self.keep_monotonic(seen);
    }
}

/// Whether the files stand in for eBPF.
pub fn is_on_files(seen: &Observation) -> bool {
    let Readings { cpu, memory, .. } = seen.readings;
    seen.key.id() != ROOT_ID
        && [cpu.map(|cpu| cpu.source), memory.map(|memory| memory.source)]
            .contains(&Some(Source::Cgroupfs))
}

#[cfg(test)]
mod tests {
    use cgwarden_common::maps::Key;

    use super::*;
    use crate::calculator::Removal;

    #[test]
    fn distrusted_memory_ends_on_the_files_and_incomplete() {
        let ended = |witnessed| Life::Ended(Removal { at: Nanos(1), witnessed });
        let mut seen = Observation::polled(Key::new(0, 2), CgroupPath::root(), Readings::default());
        (seen.life, seen.readings.memory) =
            (ended(true), Some(Memory::new(Bytes(1), Source::Ebpf)));
        let memory = Some(Memory::new(Bytes(2), Source::Cgroupfs));

        Lane { distrusts_memory: true, memory, ..Lane::new(&seen) }.finish(&mut seen);

        assert_eq!((seen.life, seen.readings.memory), (ended(false), memory));
    }
}
