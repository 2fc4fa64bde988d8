//! The node over time: each cgroup's rates between snapshots, and its recent past.

use std::collections::VecDeque;

use cgwarden_common::model::{
    Bytes, CgroupPath, Health, Millicores, Nanos, Pressure, Sample, Snapshot,
};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use crate::answers::replay::{Replay, Replayed, TREND};
use crate::recording::{self, Column};

/// A rate over a shorter time than this says more about the kernel's ticks than about the cgroup.
const SHORTEST_INTERVAL: Nanos = Nanos(50_000_000);

#[derive(Default)]
pub struct Timeline {
    /// In tree order.
    pub cgroups: Vec<Cgroup>,
    /// The sums over the outermost cgroups that have a reading.
    pub total: Trends,
    pub health: Health,
    pub taken_at: Option<Timestamp>,
    monotonic: Nanos,
    /// The recorded past, until there is a snapshot to put it before.
    earlier: Option<Replay>,
}

pub struct Cgroup {
    pub sample: Sample,
    pub parent: Option<usize>,
    pub descendants: usize,
    /// The share of its periods in which it used its quota up.
    pub throttled: Option<f64>,
    pub stalled: Option<Stalled>,
    pub trends: Trends,
    /// The last reading of pressure whose time is known.
    pressure: Option<(Nanos, Pressure)>,
}

/// The shares of the time in which some of a cgroup's tasks waited.
#[derive(Clone, Copy)]
pub struct Stalled {
    pub cpu: f64,
    pub memory: f64,
}

#[derive(Default)]
pub struct Trends {
    pub cpu: Trend,
    pub memory: Trend,
}

/// Recent readings, the oldest first. It starts again after one that is absent.
#[derive(Default)]
pub struct Trend(pub VecDeque<u64>);

impl Trend {
    fn push(&mut self, reading: Option<u64>) {
        let Some(reading) = reading else { return self.0.clear() };
        if self.0.len() >= TREND {
            self.0.pop_front();
        }
        self.0.push_back(reading);
    }

    fn prepend(&mut self, earlier: Vec<u64>) {
        let room = TREND.saturating_sub(self.0.len());
        earlier.into_iter().rev().take(room).for_each(|it| self.0.push_front(it));
    }
}

impl Trends {
    pub fn cpu_now(&self) -> Option<Millicores> {
        self.cpu.0.back().copied().map(Millicores)
    }

    pub fn memory_now(&self) -> Option<Bytes> {
        self.memory.0.back().copied().map(Bytes)
    }
}

/// On v1 an id is unique only within its hierarchy.
fn key(sample: &Sample) -> (u64, CgroupPath) {
    (sample.cgroup_id, sample.cgroup.clone())
}

impl Timeline {
    pub fn absorb(&mut self, snapshot: Snapshot, thorough: bool) {
        let (now, is_first) = (snapshot.monotonic, self.taken_at.is_none());
        let interval = now.saturating_sub(self.monotonic);
        if interval < SHORTEST_INTERVAL && !is_first {
            return;
        }
        let mut known: FxHashMap<_, _> =
            self.cgroups.drain(..).map(|it| (key(&it.sample), it)).collect();
        for sample in snapshot.cgroups {
            let mut cgroup = match known.remove(&key(&sample)) {
                Some(known) => known.advanced(sample, interval),
                None => Cgroup::new(sample),
            };
            if thorough {
                cgroup.weigh_pressure(now);
            }
            self.adopt(cgroup);
        }
        self.total.cpu.push(self.sum(|trends| &trends.cpu, 0));
        self.total.memory.push(self.sum(|trends| &trends.memory, 0));
        (self.health, self.taken_at) = (snapshot.health, Some(snapshot.taken_at));
        self.monotonic = now;
        if let Some(earlier) = self.earlier.take() {
            self.prefill(earlier);
        }
    }

    /// The node at a moment of the recording.
    pub fn of(replay: Replay) -> Self {
        let mut timeline = Self { taken_at: Some(recording::time(replay.at)), ..Self::default() };
        for Replayed { sample, point, cpu_millicores, memory_bytes } in replay.cgroups {
            let stalled = point.share(Column::CpuWait).zip(point.share(Column::MemoryWait));
            timeline.adopt(Cgroup {
                throttled: point.throttled(),
                stalled: stalled.map(|(cpu, memory)| Stalled { cpu, memory }),
                trends: Trends {
                    cpu: Trend(cpu_millicores.into()),
                    memory: Trend(memory_bytes.into()),
                },
                ..Cgroup::new(sample)
            });
        }
        timeline.add_up();
        timeline
    }

    /// Puts the recorded past before what has been seen.
    pub fn prefill(&mut self, replay: Replay) {
        if self.taken_at.is_none() {
            self.earlier = Some(replay);
            return;
        }
        let mut recorded =
            FxHashMap::from_iter(replay.cgroups.into_iter().map(|it| (key(&it.sample), it)));
        for Cgroup { sample, trends, .. } in &mut self.cgroups {
            if let Some(earlier) = recorded.remove(&key(sample)) {
                trends.cpu.prepend(earlier.cpu_millicores);
                trends.memory.prepend(earlier.memory_bytes);
            }
        }
        self.add_up();
    }

    fn add_up(&mut self) {
        let whole = |of: fn(&Trends) -> &Trend| {
            Trend((0..TREND).rev().filter_map(|back| self.sum(of, back)).collect())
        };
        self.total = Trends { cpu: whole(|it| &it.cpu), memory: whole(|it| &it.memory) };
    }

    /// A cgroup's index, then its parent's, and so on.
    pub fn lineage(&self, index: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(index, |&index| self.cgroups[index].parent)
    }

    /// In tree order a parent is the cgroup before, or an ancestor of that one.
    fn adopt(&mut self, cgroup: Cgroup) {
        let holds = |&it: &usize| cgroup.sample.cgroup.is_within(&self.cgroups[it].sample.cgroup);
        let parent = self.lineage(self.cgroups.len().checked_sub(1)).find(holds);
        let mut ancestor = parent;
        while let Some(index) = ancestor {
            self.cgroups[index].descendants += 1;
            ancestor = self.cgroups[index].parent;
        }
        self.cgroups.push(Cgroup { parent, descendants: 0, ..cgroup });
    }

    /// As it was so many readings `back`.
    fn sum(&self, of: impl Fn(&Trends) -> &Trend, back: usize) -> Option<u64> {
        let reading =
            |index: usize| of(&self.cgroups[index].trends).0.iter().nth_back(back).copied();
        let is_outermost = |&index: &usize| {
            self.lineage(self.cgroups[index].parent).all(|it| reading(it).is_none())
        };
        (0..self.cgroups.len()).filter(is_outermost).filter_map(reading).reduce(u64::saturating_add)
    }
}

impl Cgroup {
    /// Until it has been seen twice, its rate is the agent's.
    fn new(sample: Sample) -> Self {
        let mut trends = Trends::default();
        trends.cpu.push(sample.readings.cpu.and_then(|cpu| Some(cpu.rate?.0)));
        trends.memory.push(sample.readings.memory.map(|memory| memory.usage.0));
        let (parent, throttled, stalled, pressure) = (None, None, None, None);
        Self { sample, parent, descendants: 0, throttled, stalled, trends, pressure }
    }

    fn advanced(mut self, sample: Sample, interval: Nanos) -> Self {
        let (before, now) = (self.sample.readings, sample.readings);
        let used = now.cpu.zip(before.cpu).map(|(now, then)| now.usage.saturating_sub(then.usage));
        self.trends.cpu.push(used.and_then(|used| Some(used.per(interval)?.0)));
        self.trends.memory.push(now.memory.map(|memory| memory.usage.0));
        let limited = now.bandwidth.filter(|it| it.limit.amount().is_some());
        self.throttled = limited.zip(before.bandwidth).map(|(now, then)| {
            let throttled = now.throttled_periods.saturating_sub(then.throttled_periods);
            share(throttled, now.periods.saturating_sub(then.periods))
        });
        Self { sample, ..self }
    }

    fn weigh_pressure(&mut self, at: Nanos) {
        let now = self.sample.readings.pressure.map(|pressure| (at, pressure));
        self.stalled = now.zip(self.pressure).map(|((at, now), (since, then))| {
            let of_time = |waited: Nanos| share(waited.0, at.saturating_sub(since).0);
            Stalled {
                cpu: of_time(now.cpu_some.saturating_sub(then.cpu_some)),
                memory: of_time(now.memory_some.saturating_sub(then.memory_some)),
            }
        });
        self.pressure = now;
    }
}

impl Stalled {
    pub fn worse(self) -> f64 {
        self.cpu.max(self.memory)
    }
}

/// From 0 to 1.
pub fn share(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64).min(1.0)
}
