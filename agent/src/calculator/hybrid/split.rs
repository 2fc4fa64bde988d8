//! Keeps the split into anon and file fresh for the cgroups that ask: `memory.stat` gives an anchor
//! on each turn of the slow lane, and the `memcg` tracepoints give the change since.

use cgwarden_common::maps::{Key, Split};
use cgwarden_common::model::{Bytes, CgroupPath, MemorySplit, Notice, Source};
use rustc_hash::FxHashMap;

use crate::calculator::digest::Digest;
use crate::calculator::{Ebpf, Life, Pass};
use crate::kernel::bpf::BpfError;
use crate::kernel::cgroupfs::{Hierarchies, Meter};
use crate::kernel::host;
use crate::policy::Pattern;

pub struct Splits {
    patterns: Vec<Pattern>,
    /// Every cgroup with the memory controller.
    states: FxHashMap<Key, State>,
    /// How many have asked and found no room.
    refused: u64,
    refusals: Digest,
}

enum State {
    Ignored,
    Unanchored,
    /// What the file said, and the counters just after.
    Anchored(MemorySplit, Split),
}

impl Splits {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        Self { patterns, states: FxHashMap::default(), refused: 0, refusals: Digest::default() }
    }

    /// Forgets what was followed in programs that have gone.
    pub fn restart(&mut self) {
        self.states.clear();
    }

    /// Only the outermost match is followed, as only it is sized by a rule.
    fn asks(&self, cgroup: &CgroupPath) -> bool {
        let matches = |path: &CgroupPath| self.patterns.iter().any(|pattern| pattern.matches(path));
        matches(cgroup) && !cgroup.ancestors().skip(1).any(|ancestor| matches(&ancestor))
    }

    pub fn refresh(
        &mut self,
        ebpf: &mut Ebpf,
        hierarchies: &Hierarchies,
        pass: &mut Pass,
        reanchor: bool,
    ) -> Result<(), BpfError> {
        if self.patterns.is_empty() || !ebpf.features().memcg_tracepoints {
            return Ok(());
        }
        let programs = ebpf.programs();
        for seen in &pass.observations {
            if seen.life != Life::Live {
                if self
                    .states
                    .remove(&seen.key)
                    .is_some_and(|state| !matches!(state, State::Ignored))
                {
                    programs.forget_split(seen.key);
                }
                continue;
            }
            if seen.readings.memory.is_some() && !self.states.contains_key(&seen.key) {
                let asks = self.asks(&seen.path);
                let is_followed = asks && programs.follow_split(seen.key);
                self.refused += u64::from(asks && !is_followed);
                self.states
                    .insert(seen.key, if is_followed { State::Unanchored } else { State::Ignored });
            }
            if matches!(
                (self.states.get(&seen.key), reanchor),
                (Some(State::Unanchored), _) | (Some(State::Anchored(..)), true)
            ) {
                let anchor = Meter::new(&hierarchies.accounted()[seen.key.slot()], &seen.path)
                    .memory_split();
                // What changes between these two reads is lost until the next anchor.
                if let Some((anchor, counters)) = anchor.zip(programs.split(seen.key)) {
                    self.states.insert(seen.key, State::Anchored(anchor, counters));
                }
            }
        }
        pass.notices.extend(self.refusals.news(self.refused).map(|count| {
            let reason = format!("there is no room to follow the split of {count} cgroups, so it comes from memory.stat");
            Notice::Degraded { cgroup: None, reason }
        }));

        let mut fresh = FxHashMap::default();
        programs.splits(|key, counters| {
            if let Some(State::Anchored(anchor, then)) = self.states.get(&key) {
                fresh.insert(key, advance(anchor, then, &counters));
            }
        })?;
        for seen in &mut pass.observations {
            seen.readings.memory_split = fresh.remove(&seen.key).or(seen.readings.memory_split);
        }
        Ok(())
    }
}

fn advance(anchor: &MemorySplit, then: &Split, now: &Split) -> MemorySplit {
    let moved = |amount: Bytes, item: usize| {
        let pages = now[item].wrapping_sub(then[item]).cast_signed();
        let change = host::pages(pages.unsigned_abs());
        if pages < 0 { amount.saturating_sub(change) } else { amount + change }
    };
    let mut split = *anchor;
    split.anon = moved(anchor.anon, 0);
    split.file = moved(anchor.file, 1);
    split.shmem = moved(anchor.shmem, 2);
    split.swap = anchor.swap.map(|swap| moved(swap, 3));
    split.source = Source::Ebpf;
    split
}
