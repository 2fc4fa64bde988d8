//! What held each cgroup up during one turn, or one minute.
//!
//! Pressure says only which resource was waited for. It also counts throttling as a wait for the CPU, and
//! thrashing as one for the disk, and it covers descendants. So each wait is judged beside those of the
//! cgroups above and below.

use std::fmt;

use cgwarden_common::model::{CgroupPath, Nanos};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::point::Values;
use super::{Column, Point};

/// Less than this part of the time is the ordinary cost of sharing a node.
const HARMFUL: f64 = 0.15;

/// A brake is no such cost.
const HARMFUL_BRAKE: f64 = 0.05;

/// Reclaim that drops nothing which is needed again counts only from this part.
const HARMFUL_RECLAIM: f64 = 0.5;

/// Reading back less than this many bytes a second is no thrashing.
const MIN_REFAULT_RATE: f64 = (256 << 10) as f64;

/// A cache that is read back whole within this time is thrashing, though a fast disk leaves little
/// pressure, and cgroup v1 counts none. It ranks as a wait for this part of the time.
const TURNOVER: Nanos = Nanos(10_000_000_000);
const TURNOVER_COST: f64 = 0.5;

/// A cgroup's wait is its descendants', unless it is so many times theirs.
const OWN_WAIT: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    OomKill,
    CpuQuota,
    CpuContention,
    MemoryThrashing,
    MemoryBrake,
    IoWait,
}

impl Cause {
    /// The pressure that it shows in.
    pub fn pressure(self) -> Column {
        match self {
            Self::CpuQuota | Self::CpuContention => Column::CpuWait,
            Self::OomKill | Self::MemoryThrashing | Self::MemoryBrake => Column::MemoryWait,
            Self::IoWait => Column::IoWait,
        }
    }

    /// What a cgroup did, as in "it ... half of the time".
    pub fn verb(self) -> &'static str {
        match self {
            Self::OomKill => "was out of memory",
            Self::CpuQuota => "was throttled",
            Self::CpuContention => "waited for a CPU",
            Self::MemoryThrashing => "was short of memory",
            Self::MemoryBrake => "was held back at memory.high",
            Self::IoWait => "waited for a disk",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy)]
pub struct Stall<'a> {
    pub cgroup: &'a CgroupPath,
    pub point: &'a Point,
    pub cause: Cause,
    /// What it was seen to wait.
    pub time: Nanos,
    /// What it is ranked by. That is more for thrashing that shows in no pressure.
    pub cost: Nanos,
}

/// What a cgroup and those above and below it have met.
#[derive(Clone, Copy, Default)]
struct Bounds {
    throttled: u64,
    has_passed_high: bool,
    has_brake: bool,
}

/// Whether a cgroup with these values can have a stall, or explain another's.
pub fn is_notable(values: &Values) -> bool {
    let any = [Column::Throttled, Column::HighEvents, Column::Refaulted];
    let is_high = |(_, peak): &(_, Column)| values.or_zero(*peak) as f64 >= 100.0 * HARMFUL;
    let is_only_probed =
        values.get(Column::CpuWait).is_none() && values.or_zero(Column::RunQueue) > 0;
    any.iter().any(|it| values.or_zero(*it) > 0)
        || Column::PRESSURES.iter().any(is_high)
        || is_only_probed
}

/// The time that its own quota has cost it. The kernel's figure is a sum over the CPUs.
pub fn quota_wait(point: &Point) -> u64 {
    let [throttled, periods, time] = [Column::ThrottledPeriods, Column::Periods, Column::Throttled]
        .map(|it| point.values.or_zero(it));
    let most = point.recorded.0 as f64 * (throttled as f64 / periods.max(1) as f64).min(1.0);
    time.min(most as u64)
}

/// The harmful stalls among `cgroups`, which are all over the same time, each at the cgroup that has it.
pub fn stalls<'a>(cgroups: &[(&'a CgroupPath, &'a Point)]) -> Vec<Stall<'a>> {
    let (mut own, mut below) = (FxHashMap::default(), FxHashMap::<_, Bounds>::default());
    for &(path, point) in cgroups {
        let has_passed_high = point.values.or_zero(Column::HighEvents) > 0;
        let has_brake = has_passed_high && point.values.get(Column::Brake).is_some();
        let bounds = Bounds { throttled: quota_wait(point), has_passed_high, has_brake };
        if bounds.throttled > 0 || has_passed_high {
            own.insert(path.clone(), bounds);
            path.ancestors().skip(1).for_each(|it| below.entry(it).or_default().add(&bounds));
        }
    }
    let mut all = Vec::new();
    for &(cgroup, point) in cgroups {
        let mut above = Bounds::default();
        if !own.is_empty() {
            cgroup.ancestors().filter_map(|it| own.get(&it)).for_each(|it| above.add(it));
        }
        let causes = causes(point, above, below.get(cgroup).copied().unwrap_or_default());
        for (cause, time) in causes {
            let is_thrashing = cause == Cause::MemoryThrashing && is_turning_over(point);
            let cost = time.max(if is_thrashing {
                (TURNOVER_COST * point.recorded.0 as f64) as u64
            } else {
                0
            });
            if is_harmful(point, cause, cost) {
                all.push(Stall { cgroup, point, cause, time: Nanos(time), cost: Nanos(cost) });
            }
        }
    }
    innermost(all)
}

impl Bounds {
    fn add(&mut self, other: &Self) {
        self.throttled = self.throttled.saturating_add(other.throttled);
        self.has_passed_high |= other.has_passed_high;
        self.has_brake |= other.has_brake;
    }
}

/// Divides a cgroup's waits among the causes. `above` has its own bounds too.
fn causes(point: &Point, above: Bounds, below: Bounds) -> [(Cause, u64); 4] {
    let (values, span) = (&point.values, point.recorded.0);
    let mut around = above;
    around.add(&below);

    let cpu = values.get(Column::CpuWait).or(values.get(Column::RunQueue)).map(|it| it.min(span));
    let quota = above.throttled.min(cpu.unwrap_or(0).max(quota_wait(point)));
    let contention = cpu.unwrap_or(0).saturating_sub(around.throttled);

    let refaulted = values.or_zero(Column::Refaulted);
    let is_reading_back = is_reading_back(point);
    let is_thrashing = is_reading_back || values.or_zero(Column::Swap) > 0;
    let (mut memory, mut io) = (values.or_zero(Column::MemoryWait), values.or_zero(Column::IoWait));
    let reads_refaults = is_reading_back && refaulted >= values.or_zero(Column::IoRead) / 2;
    if reads_refaults && (memory >= io / 10 || is_turning_over(point)) {
        (memory, io) = (memory.max(io), 0);
    }
    let is_braked = around.has_brake || around.has_passed_high && !is_thrashing;
    if !is_braked && !is_thrashing && point.share(Column::MemoryWait) < Some(HARMFUL_RECLAIM) {
        memory = 0;
    }
    [
        (Cause::CpuQuota, quota.min(span)),
        (Cause::CpuContention, contention),
        (if is_braked { Cause::MemoryBrake } else { Cause::MemoryThrashing }, memory.min(span)),
        (Cause::IoWait, io.min(span)),
    ]
}

fn is_reading_back(point: &Point) -> bool {
    point.values.or_zero(Column::Refaulted) as f64
        >= MIN_REFAULT_RATE * point.recorded.0 as f64 / 1e9
}

fn is_turning_over(point: &Point) -> bool {
    let [refaulted, cache] =
        [Column::Refaulted, Column::Cache].map(|it| point.values.or_zero(it) as f64);
    is_reading_back(point) && refaulted * TURNOVER.0 as f64 >= cache * point.recorded.0 as f64
}

/// Within a minute, the worst turn counts, so that a short stall is not averaged away.
fn is_harmful(point: &Point, cause: Cause, time: u64) -> bool {
    let peak = Column::PRESSURES.iter().find(|(all, _)| *all == cause.pressure());
    let at_worst = peak.map_or(0.0, |&(all, peak)| {
        let part = time as f64 / point.values.or_zero(all).max(time).max(1) as f64;
        part * point.values.or_zero(peak) as f64 / 100.0
    });
    let least = if cause == Cause::MemoryBrake { HARMFUL_BRAKE } else { HARMFUL };
    time > 0 && at_worst.max(time as f64 / point.recorded.0.max(1) as f64) >= least
}

fn innermost(mut all: Vec<Stall<'_>>) -> Vec<Stall<'_>> {
    let mut below = FxHashMap::<_, f64>::default();
    for stall in &all {
        for above in stall.cgroup.ancestors().skip(1) {
            *below.entry((above, stall.cause.pressure() as u8)).or_default() += stall.cost.0 as f64;
        }
    }
    all.retain(|it| {
        let theirs = below.get(&(it.cgroup.clone(), it.cause.pressure() as u8));
        theirs.is_none_or(|theirs| it.cost.0 as f64 > OWN_WAIT * theirs)
    });
    all
}
