//! eBPF pays a little at each context switch, and polling pays for each cgroup at each pass. This
//! finds which comes to less on this node.

use std::time::Duration;

use cgwarden_common::model::Nanos;

use super::cgroupfs::Cgroupfs;
use super::{Accounting, Calculator, CalculatorError};
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::host;

/// What the hook adds to a context switch, as `docs/performance.md` has it.
const HOOK: Nanos = Nanos(73);

/// The first pass finds the cgroups and opens their files, so the quickest of a few is taken.
const PASSES: usize = 4;

/// The context switches a second from which polling the files costs less than `ebpf`.
pub fn switch_rate(
    ebpf: &mut dyn Calculator,
    hierarchies: &Hierarchies,
    accounting: &Accounting,
) -> Result<u64, CalculatorError> {
    let polling = pass_time(&mut Cgroupfs::new(hierarchies, accounting))?;
    Ok(affordable_switches(polling.saturating_sub(pass_time(ebpf)?), accounting.interval))
}

fn affordable_switches(saved_by_a_pass: Nanos, interval: Duration) -> u64 {
    (saved_by_a_pass.0 as f64 / HOOK.0 as f64 / interval.as_secs_f64()) as u64
}

fn pass_time(calculator: &mut dyn Calculator) -> Result<Nanos, CalculatorError> {
    (0..PASSES).try_fold(Nanos(u64::MAX), |least, _| {
        let before = host::own_cpu_time();
        calculator.pass()?;
        Ok(least.min(host::own_cpu_time().saturating_sub(before)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_interval_favours_polling() {
        let saved = Nanos(50_000 * HOOK.0);
        let rates = [1, 10].map(|every| affordable_switches(saved, Duration::from_secs(every)));
        assert_eq!(rates, [50_000, 5_000]);
    }
}
