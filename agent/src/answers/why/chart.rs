//! The numbers behind a chart, which the terminal and the page each draw in their way.

use cgwarden_common::model::{Bytes, CgroupPath, Millicores};
use serde::{Deserialize, Serialize};

use crate::answers::scene::Scene;
use crate::recording::{Cause, Column, Millis, Period, Point, SeriesId, quota_wait};
use crate::store::{Detail, StoreError};

const COLUMNS: usize = 120;

#[derive(Debug, Serialize, Deserialize)]
pub struct Chart {
    pub title: String,
    pub unit: Unit,
    #[serde(flatten)]
    pub period: Period,
    /// The most in each of equal parts of the period. A gap is null.
    pub values: Vec<Option<u64>>,
    /// The limit in each.
    pub limits: Vec<Option<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Percent,
    Millicores,
    Bytes,
    BytesPerSecond,
}

#[derive(Clone, Copy)]
pub enum Measure {
    Cpu,
    Memory,
    Io,
    Stall(Cause),
}

impl Chart {
    pub fn label(&self, amount: u64) -> String {
        match self.unit {
            Unit::Percent => format!("{amount}%"),
            Unit::Millicores => Millicores(amount).to_string(),
            Unit::Bytes => Bytes(amount).to_string(),
            Unit::BytesPerSecond => format!("{}/s", Bytes(amount)),
        }
    }

    /// What its full height stands for. A limit that is far away would flatten it.
    pub fn top(&self) -> u64 {
        let highest = |all: &[Option<u64>]| all.iter().flatten().copied().max().unwrap_or(0);
        let (value, limit) = (highest(&self.values).max(1), highest(&self.limits));
        match self.unit {
            Unit::Percent => 100,
            _ if limit / 4 <= value => value.max(limit),
            _ => value,
        }
    }
}

impl Measure {
    fn heading(self) -> (&'static str, Unit) {
        match self {
            Self::Cpu => ("CPU", Unit::Millicores),
            Self::Memory => ("memory", Unit::Bytes),
            Self::Io => ("disk traffic", Unit::BytesPerSecond),
            Self::Stall(Cause::CpuQuota) => ("time throttled", Unit::Percent),
            Self::Stall(Cause::CpuContention) => ("time waiting for a CPU", Unit::Percent),
            Self::Stall(Cause::IoWait) => ("time waiting for a disk", Unit::Percent),
            Self::Stall(_) => ("time waiting for memory", Unit::Percent),
        }
    }

    /// The value and the limit.
    fn of(self, point: &Point) -> (Option<u64>, Option<u64>) {
        let (get, span) = (|column| point.values.get(column), point.recorded.0.max(1) as f64);
        match self {
            Self::Cpu => (point.cpu().map(|it| it.0), get(Column::CpuLimit)),
            Self::Memory => (get(Column::Memory), get(Column::MemoryLimit)),
            Self::Io => {
                let moved = get(Column::IoRead)
                    .zip(get(Column::IoWritten))
                    .map(|(read, written)| read as f64 + written as f64);
                (moved.map(|it| (it * 1e9 / span) as u64), None)
            }
            Self::Stall(cause) => {
                let own = (cause == Cause::CpuQuota && get(Column::CpuLimit).is_some())
                    .then(|| quota_wait(point));
                let probed = get(Column::RunQueue).filter(|_| cause == Cause::CpuContention);
                let time = own.or(get(cause.pressure())).or(probed);
                (time.map(|it| (100.0 * it as f64 / span).round().min(100.0) as u64), None)
            }
        }
    }
}

/// A chart for each of `lines` that has any value. Where a kill's `curves` reach, they are used.
pub fn draw(
    scene: &Scene,
    period: Period,
    lines: &[(&CgroupPath, Measure)],
    curves: Option<&[(SeriesId, Point)]>,
) -> Result<Vec<Chart>, StoreError> {
    let is_drawn = |id| scene.path(id).is_some_and(|path| lines.iter().any(|(it, _)| *it == path));
    let lives = scene.series.values().filter(|it| is_drawn(it.id));
    let life = lives
        .map(|it| Period { from: it.from, to: it.to.unwrap_or(period.to) })
        .reduce(Period::join);
    let (Some(life), Some(range)) = (life, scene.recording.range()) else { return Ok(Vec::new()) };
    let period = Period {
        from: period.from.max(life.from).max(range.from),
        to: period.to.min(life.to).min(range.to),
    };
    let blank = |&(cgroup, measure): &(_, Measure)| {
        let ((what, unit), blank) = (measure.heading(), vec![None; COLUMNS]);
        Chart {
            title: format!("{}: {what}", scene.name(cgroup)),
            unit,
            period,
            values: blank.clone(),
            limits: blank,
        }
    };
    let mut charts = Vec::from_iter(lines.iter().map(blank));
    let mut plot = |id, point: &Point| {
        // By its middle, each column belongs to some point, and each point to some column.
        let column = |at: Millis| {
            ((at - period.from) as f64 * COLUMNS as f64 / period.length().max(1) as f64).round()
                as usize
        };
        let first = column(point.period.from).min(COLUMNS - 1);
        let columns = first..column(point.period.to).clamp(first + 1, COLUMNS);
        for (chart, (_, measure)) in
            charts.iter_mut().zip(lines).filter(|(_, it)| scene.path(id) == Some(it.0))
        {
            let (value, limit) = measure.of(point);
            chart.values[columns.clone()].iter_mut().for_each(|it| *it = value.max(*it));
            chart.limits[columns.clone()].fill(limit);
        }
    };
    let curves =
        Vec::from_iter(curves.into_iter().flatten().filter(|it| it.1.period.overlaps(period)));
    let finer = |id| curves.iter().find(|it| it.0 == id).map(|it| it.1.period.from);
    scene.recording.points(period, Detail::Finest, is_drawn, |id, point| {
        if finer(id).is_none_or(|from| point.period.to <= from) {
            plot(id, &point);
        }
    })?;
    curves.iter().for_each(|(id, point)| plot(*id, point));
    charts.retain(|it| it.values.iter().any(Option::is_some));
    Ok(charts)
}
