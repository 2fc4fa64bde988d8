//! Running the programs that are attached to nothing.

use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::util;
use cgwarden_common::maps::{Key, SWEEP_CHUNK, sweep};

use super::error::Attempt;
use super::{BpfError, Programs, Row};

/// How often a sweep starts over when the cgroup at which it paused is freed.
const ATTEMPTS: u32 = 8;

/// The most per-CPU counters that one run reads, as it runs with preemption off.
const MAX_COUNTERS: usize = 8192;

/// What to sweep, and what to read there.
#[derive(Clone, Copy)]
pub struct Sweep {
    pub slot: usize,
    /// A cgroup that has an account, or [`Key::NONE`] for the whole hierarchy.
    pub top: Key,
    pub with_names: bool,
    pub with_v1_totals: bool,
}

impl Programs {
    fn run(&self, name: &str, arguments: &[u64], cpu: Option<u32>) -> Result<u32, BpfError> {
        const ACTION: &str = "run a program";
        let program: &RawTracePoint =
            self.ebpf.program(name).attempting(ACTION)?.try_into().attempting(ACTION)?;
        let args = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        Ok(program.test_run(RawTracePointRunOptions { args, cpu }).attempting(ACTION)?.return_value)
    }

    /// Gives `each` a row for every cgroup, parents first, some perhaps twice.
    pub fn sweep(&mut self, of: Sweep, mut each: impl FnMut(Row)) -> Result<(), BpfError> {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let flags = flag(of.with_names, sweep::NAMES) | flag(of.with_v1_totals, sweep::V1_TOTALS);
        let steps = match of.with_v1_totals {
            true => (MAX_COUNTERS / self.known_cpus.len().max(1)).max(1) as u64,
            false => SWEEP_CHUNK.into(),
        };
        for _ in 0..ATTEMPTS {
            let mut run = [of.slot as u64, flags | sweep::RESTART, bytemuck::cast(of.top), steps];
            loop {
                let outcome = self.run("sweep", &run, None)?;
                while let Some(bytes) = self.readings.next() {
                    Row::decode(&bytes).map(&mut each);
                }
                match outcome {
                    sweep::DONE => return Ok(()),
                    sweep::MORE => run[1] = flags,
                    _ => break,
                }
            }
        }
        Err(BpfError::SweepLost)
    }

    /// Brings the total of a removed cgroup in the journal up to date.
    pub fn complete_removal(&self, key: Key) -> Result<(), BpfError> {
        self.run("complete_ending", &[bytemuck::cast(key)], None).map(drop)
    }

    /// Lets the programs read the counters of each CPU that is online. A new one adds itself, perhaps in the
    /// place that another was taking at that moment, so all are then added again.
    pub fn find_cpus(&mut self) {
        if !self.features.totals || self.known_cpus.len() >= self.cpus {
            return;
        }
        let online = util::online_cpus().unwrap_or_default();
        if online.iter().all(|cpu| self.known_cpus.contains(cpu)) {
            return;
        }
        for cpu in online {
            if self.run("find_cpu_offset", &[], Some(cpu)).is_ok() {
                self.known_cpus.insert(cpu);
            }
        }
    }
}
