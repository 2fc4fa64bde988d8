//! The program that counts CPU time at each context switch: attaching it, and what it costs.

use aya::maps::{MapData, MapError, PerCpuArray};
use aya::programs::links::FdLink;
use cgwarden_common::maps::HookWork;
use cgwarden_common::model::Nanos;

use super::error::Attempt;
use super::{BpfError, Programs, load};
use crate::kernel::host;

pub const HOOK: &str = "sched_stat_runtime";

/// What samples memory in its place.
pub const TICK: &str = "hrtimer_expire_entry";

const CALLS: u64 = 64;
const BATCHES: usize = 7;
const ROUNDS: usize = 3;
const MAX_ROUNDS: usize = 15;

pub struct Hook {
    pub(super) work: PerCpuArray<MapData, [u64; 2]>,
    /// That of the hook, or else that of the tick.
    pub(super) link: Option<(bool, FdLink)>,
}

impl Programs {
    pub fn is_hook_attached(&self) -> bool {
        matches!(self.hook.link, Some((true, _)))
    }

    /// The one is attached before the other goes, so that memory is sampled throughout.
    pub fn set_hook(&mut self, is_attached: bool) -> Result<(), BpfError> {
        let link = match self.hook.link {
            Some((was_attached, _)) if was_attached == is_attached => return Ok(()),
            _ if is_attached => load::attach_typed(&mut self.ebpf, HOOK)?,
            _ => load::attach(&mut self.ebpf, (TICK, TICK))?,
        };
        self.hook.link = Some((is_attached, link));
        Ok(())
    }

    /// What it has done on each CPU.
    pub fn hook_work(&self) -> Result<Vec<HookWork>, BpfError> {
        read_work(&self.hook.work).attempting("read the hook's counters")
    }

    /// What one run adds, without a sample of memory. Most of that is the kernel's way into any program,
    /// which no program can time. But asking for one's own CPU time fires the tracepoint, so that is timed
    /// with and without the hook. It is left attached.
    pub fn time_hook(&mut self) -> Result<Nanos, BpfError> {
        usual_gain(|| {
            self.set_hook(false)?;
            let without = quickest_batch();
            self.set_hook(true)?;
            Ok(Nanos(quickest_batch().saturating_sub(without).0 / CALLS))
        })
    }
}

pub(super) fn read_work(map: &PerCpuArray<MapData, [u64; 2]>) -> Result<Vec<HookWork>, MapError> {
    Ok(map.get(&0, 0)?.iter().copied().map(bytemuck::cast).collect())
}

/// The median of a few rounds, or zero if too few show a gain. On a busy machine noise can hide so small a
/// time, and such a round is repeated.
fn usual_gain(mut round: impl FnMut() -> Result<Nanos, BpfError>) -> Result<Nanos, BpfError> {
    let shown = (0..MAX_ROUNDS).map(|_| round()).filter(|it| !matches!(it, Ok(Nanos(0))));
    let mut gains = shown.take(ROUNDS).collect::<Result<Vec<_>, _>>()?;
    gains.sort_unstable();
    Ok(if gains.len() == ROUNDS { gains[ROUNDS / 2] } else { Nanos(0) })
}

fn quickest_batch() -> Nanos {
    let batch = |_| {
        let began = host::thread_cpu_time();
        (0..CALLS).fold(began, |_, _| host::thread_cpu_time()).saturating_sub(began)
    };
    (0..BATCHES).map(batch).min().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_that_noise_has_hidden_is_repeated_but_not_for_ever() {
        let usual = |gains: &[u64]| {
            let mut gains = gains.iter().copied();
            usual_gain(|| Ok(Nanos(gains.next().unwrap_or(0)))).unwrap().0
        };

        assert_eq!(usual(&[0, 0, 900, 0, 120, 140, 1]), 140);
        assert_eq!(usual(&[0, 0, 0, 0, 9_000]), 0);
    }
}
