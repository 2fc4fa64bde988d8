//! The node as it was at one moment, with what led up to that.

use cgwarden_common::model::{
    Bandwidth, Bytes, Cpu, Limit, Memory, MemorySplit, Millicores, Nanos, Need, Pressure, Readings,
    Sample, Source,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{AnswerError, Kept, Question};
use crate::recording::{Column, MINUTE, Millis, Period, Point, SECOND, as_time};
use crate::store::{Detail, Recording};
use crate::words;

/// How many points lead up to the moment.
pub const TREND: usize = 120;

#[derive(Debug, Serialize, Deserialize)]
pub struct Replay {
    #[serde(with = "as_time")]
    pub at: Millis,
    /// The time that a point stands for.
    pub step_ms: Millis,
    pub kept: Kept,
    /// Present if nothing was recorded then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<Period>,
    /// In tree order.
    pub cgroups: Vec<Replayed>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Replayed {
    pub sample: Sample,
    pub point: Point,
    /// The oldest first, since the last gap.
    pub cpu_millicores: Vec<u64>,
    pub memory_bytes: Vec<u64>,
}

/// Without a moment, it is the latest that there is.
pub fn replay(recording: &Recording, question: &Question) -> Result<Replay, AnswerError> {
    let kept = Kept::of(recording);
    let range = kept.range.ok_or(AnswerError::Empty)?;
    let at = question.at.map_or(range.to, |it| it.as_millisecond());
    if !(range.from..=range.to + MINUTE).contains(&at) {
        return Err(AnswerError::OutOfRange(format!("at {}", words::moment(at)), kept));
    }
    let at = at.clamp(range.from + 1, range.to.max(range.from + 1));
    let has_passes = kept.passes.is_some_and(|it| it.contains(at - 1));
    let step_ms = question.step().unwrap_or(0).max(if has_passes { SECOND } else { MINUTE });
    let mut period = Period::before(at, TREND as Millis * step_ms);
    let gap = recording.gaps(period)?.pop();
    if let Some(gap) = gap.filter(|it| it.to >= at) {
        return Ok(Replay { at, step_ms, kept, gap: Some(gap), cgroups: Vec::new() });
    }
    period.from = gap.map_or(period.from, |it| it.to);

    let is_asked = |it: &Sample| {
        question.cgroups.is_empty() || question.cgroups.iter().any(|root| it.cgroup.is_within(root))
    };
    let present = recording
        .series(Period::before(at, 1), None)?
        .into_iter()
        .filter(|it| is_asked(&it.sample));
    let mut all = FxHashMap::from_iter(
        present.map(|it| (it.id, Trend { sample: it.sample, last: None, lines: <_>::default() })),
    );
    let ids = FxHashSet::from_iter(all.keys().copied());
    let detail = if step_ms < MINUTE { Detail::Finest } else { Detail::Minutes };
    recording.points(
        period,
        detail,
        |id| ids.contains(&id),
        |id, point| {
            if let Some(trend) = all.get_mut(&id) {
                trend.push(point, step_ms);
            }
        },
    )?;
    let mut cgroups = Vec::from_iter(all.into_values().filter_map(Trend::finish));
    cgroups.sort_by(|one, other| one.sample.cgroup.cmp(&other.sample.cgroup));
    Ok(Replay { at, step_ms, kept, gap: None, cgroups })
}

struct Trend {
    sample: Sample,
    last: Option<Point>,
    lines: [Vec<u64>; 2],
}

impl Trend {
    fn push(&mut self, point: Point, step: Millis) {
        match &mut self.last {
            Some(open) if open.period.length() < step * 3 / 4 => open.merge(&point),
            _ => {
                self.draw_last();
                self.last = Some(point);
            }
        }
    }

    fn draw_last(&mut self) {
        let Some(point) = &self.last else { return };
        let [cpu, memory] = &mut self.lines;
        cpu.extend(point.cpu().map(|it| it.0));
        memory.extend(point.values.get(Column::MemoryMean));
    }

    fn finish(mut self) -> Option<Replayed> {
        self.draw_last();
        let (point, [cpu_millicores, memory_bytes]) = (self.last?, self.lines);
        let mut sample = Sample { readings: readings(&point), ..self.sample };
        // The live view has no such reading for the root, and adds up the others.
        if sample.cgroup.is_root() {
            (sample.readings.memory, sample.readings.pressure) = (None, None);
            return Some(Replayed { sample, point, cpu_millicores, memory_bytes: Vec::new() });
        }
        Some(Replayed { sample, point, cpu_millicores, memory_bytes })
    }
}

/// Its counters, but for the CPU time, have only what they gained within the point.
fn readings(point: &Point) -> Readings {
    let (get, source) = (|column| point.values.get(column), Source::Recording);
    let (bytes, time) = (|column| get(column).map(Bytes), |column| get(column).map(Nanos));
    let mut readings = Readings::default();
    readings.cpu =
        time(Column::CpuTotal).map(|it| Cpu { rate: point.cpu(), ..Cpu::new(it, source) });
    readings.bandwidth = get(Column::Periods).map(|periods| Bandwidth {
        limit: get(Column::CpuLimit).map(Millicores).map_or(Limit::Unlimited, Limit::At),
        periods,
        throttled_periods: point.values.or_zero(Column::ThrottledPeriods),
        throttled: time(Column::Throttled).unwrap_or_default(),
        source,
    });
    readings.memory = bytes(Column::MemoryMean).map(|usage| Memory {
        working_set: bytes(Column::WorkingSet),
        window_peak: bytes(Column::Memory),
        limit: Some(bytes(Column::MemoryLimit).map_or(Limit::Unlimited, Limit::At)),
        oom_kills: get(Column::OomKills),
        ..Memory::new(usage, source)
    });
    readings.pressure = time(Column::CpuWait).map(|cpu_some| Pressure {
        cpu_some,
        cpu_full: None,
        memory_some: time(Column::MemoryWait).unwrap_or_default(),
        memory_full: time(Column::MemoryStall).unwrap_or_default(),
        io_some: time(Column::IoWait),
        io_full: time(Column::IoStall),
        source,
    });
    readings.need = bytes(Column::Need).map(|now| Need {
        now,
        hot: Bytes(0),
        peak: now,
        peak_error: Bytes(0),
        age: Nanos(0),
        source,
    });
    readings.memory_split = bytes(Column::Anon).map(|anon| {
        let shmem = bytes(Column::Shmem).unwrap_or_default();
        MemorySplit {
            anon,
            file: shmem + bytes(Column::Cache).unwrap_or_default(),
            shmem,
            swap: bytes(Column::Swap),
            kernel: bytes(Column::Kernel),
            socket: None,
            mapped: None,
            reclaimable: bytes(Column::Cache),
            unreclaimable: None,
            refaulted: bytes(Column::Refaulted),
            source,
        }
    });
    readings
}
