//! Who had grown most when the OOM killer struck.

use cgwarden_common::model::{Bytes, CgroupPath};

use super::{DAY, MINUTE, Millis, shares};

/// How far back growth is looked for: a spike shows in the first, and a slow leak only in the last.
const HORIZONS: [Millis; 3] = [MINUTE, 30 * MINUTE, DAY];

/// The nearest horizon is taken within which this part of the limit was filled.
const EXPLAINS: f64 = 0.25;

/// Less than this part within the farthest is no reason to blame anyone for growing.
const MATTERS: f64 = 0.05;

/// The least that a cgroup has held, for each horizon: in its last whole span, and in the present one.
pub struct Floors([[u64; 2]; HORIZONS.len()]);

/// When those two spans began, which is the same for all cgroups.
pub struct Spans([[Millis; 2]; HORIZONS.len()]);

impl Floors {
    pub fn new(held: u64) -> Self {
        Self([[held; 2]; _])
    }

    pub fn note(&mut self, held: u64) {
        self.0.iter_mut().for_each(|[_, present]| *present = held.min(*present));
    }
}

impl Spans {
    pub fn new(now: Millis) -> Self {
        Self([[now; 2]; _])
    }

    /// Ends the spans that are over. Each cgroup comes with what it holds now.
    pub fn advance<'a>(&mut self, now: Millis, all: impl Iterator<Item = (&'a mut Floors, u64)>) {
        let is_over: [bool; HORIZONS.len()] =
            std::array::from_fn(|it| now >= self.0[it][1] + HORIZONS[it]);
        let over = || (0..HORIZONS.len()).filter(|it| is_over[*it]);
        over().for_each(|it| self.0[it] = [self.0[it][1], now]);
        for (Floors(floors), held) in all {
            over().for_each(|it| floors[it] = [floors[it][1], held]);
        }
    }

    /// Since when, and by how much each of `cgroups` has grown by itself, to the level beside it. If none
    /// has grown much, this is what each holds.
    pub fn growth(
        &self,
        cgroups: &[(&CgroupPath, &Floors, u64)],
        limit: Bytes,
    ) -> (Option<Millis>, Vec<(CgroupPath, u64)>) {
        let within = |horizon: usize| {
            let grown = cgroups.iter().map(|&(path, Floors(floors), level)| {
                let [earlier, present] = floors[horizon];
                (path.clone(), level.saturating_sub(earlier.min(present)))
            });
            (Some(self.0[horizon][0]), shares::own(grown))
        };
        let fills = |part: f64| {
            move |(_, grown): &(_, Vec<(_, u64)>)| {
                grown.iter().map(|(_, it)| *it as f64).sum::<f64>() >= part * limit.0 as f64
            }
        };
        let held =
            || (None, shares::own(cgroups.iter().map(|&(path, _, level)| (path.clone(), level))));
        let nearest = (0..HORIZONS.len()).map(within).find(fills(EXPLAINS));
        nearest
            .or_else(|| Some(within(HORIZONS.len() - 1)).filter(fills(MATTERS)))
            .unwrap_or_else(held)
    }
}
