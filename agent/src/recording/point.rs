//! A cgroup's readings over one span of time.

use std::collections::BTreeMap;

use cgwarden_common::model::{Millicores, Nanos};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::column::{Column, Merge};
use super::{Millis, Period, length};

/// A value for each column that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Values {
    known: u64,
    amounts: [u64; Column::COUNT],
}

impl Default for Values {
    fn default() -> Self {
        Self { known: 0, amounts: [0; Column::COUNT] }
    }
}

impl Values {
    pub fn get(&self, column: Column) -> Option<u64> {
        (self.known & column.bit() != 0).then(|| self.amounts[column as usize])
    }

    /// For a sum or a comparison, to which an unknown value adds nothing.
    pub fn or_zero(&self, column: Column) -> u64 {
        self.amounts[column as usize]
    }

    pub fn set(&mut self, column: Column, amount: Option<u64>) {
        self.known = self.known & !column.bit() | amount.map_or(0, |_| column.bit());
        self.amounts[column as usize] = amount.unwrap_or(0);
    }

    /// The cgroup was not there.
    pub fn is_empty(&self) -> bool {
        self.known == 0
    }

    /// The split may be a turn old, so the working set has a say too.
    pub fn cache(&self) -> u64 {
        let inactive = self
            .get(Column::WorkingSet)
            .map_or(0, |it| self.or_zero(Column::MemoryMean).saturating_sub(it));
        inactive.max(self.or_zero(Column::Cache))
    }

    /// The memory that it could not give up. The need may be a turn old, so what has been taken since
    /// counts too, unless it is plainly cache.
    pub fn held(&self) -> Option<u64> {
        let lately = self.get(Column::MemoryMean)?.saturating_sub(self.cache());
        Some(lately.max(self.or_zero(Column::Need)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    #[serde(flatten)]
    pub period: Period,
    /// How much of that was recorded.
    #[serde(rename = "recorded_ns")]
    pub recorded: Nanos,
    #[serde(flatten)]
    pub values: Values,
}

impl Point {
    /// For so many passes in a row, each with the same `values`.
    pub fn of(period: Period, passes: usize, mut values: Values) -> Self {
        for (column, _) in Column::specs().filter(|(_, it)| passes > 1 && it.merge == Merge::Sum) {
            let amount = &mut values.amounts[column as usize];
            *amount = amount.saturating_mul(passes as u64);
        }
        Self { period, recorded: length(period.length()), values }
    }

    /// Takes in a point that follows it.
    pub fn merge(&mut self, later: &Self) {
        let (ours, theirs) = (&mut self.values, &later.values);
        let recorded = self.recorded + later.recorded;
        let weight = later.recorded.0 as f64 / recorded.0.max(1) as f64;
        for (column, spec) in Column::specs() {
            let merged = match (spec.merge, ours.get(column), theirs.get(column)) {
                // A point that has only the probe's late word says nothing of limits.
                (Merge::Last, earlier, None) if theirs.known == Column::RunQueue.bit() => earlier,
                (Merge::Last, _, last) => last,
                (Merge::Sum, Some(one), Some(other)) => Some(one.saturating_add(other)),
                (Merge::Mean, Some(one), Some(other)) => {
                    Some((one as f64 + (other as f64 - one as f64) * weight).round() as u64)
                }
                (_, one, other) => one.max(other),
            };
            ours.set(column, merged);
        }
        (self.period, self.recorded) = (self.period.join(later.period), recorded);
    }

    pub fn merge_into(&self, sum: &mut Option<Self>) {
        match sum {
            Some(sum) => sum.merge(self),
            None => *sum = Some(*self),
        }
    }

    pub fn cpu(&self) -> Option<Millicores> {
        Nanos(self.values.get(Column::CpuTime)?).per(self.recorded)
    }

    /// The part of its time that a column of time has counted, from 0 to 1.
    pub fn share(&self, column: Column) -> Option<f64> {
        Some((self.values.get(column)? as f64 / self.recorded.0.max(1) as f64).min(1.0))
    }

    /// The part of its periods in which it has used up its quota, if it has one.
    pub fn throttled(&self) -> Option<f64> {
        self.values.get(Column::CpuLimit)?;
        let [throttled, all] =
            [Column::ThrottledPeriods, Column::Periods].map(|it| self.values.or_zero(it) as f64);
        Some((throttled / all.max(1.0)).min(1.0))
    }
}

/// Points, merged into steps that begin at whole multiples of their length.
#[derive(Default)]
pub struct Steps {
    pub points: Vec<Point>,
    last: Option<Millis>,
}

impl Steps {
    /// Without a `step`, each point stays as it is.
    pub fn push(&mut self, point: Point, step: Option<Millis>) {
        let number =
            step.map(|it| point.period.from.midpoint(point.period.to).div_euclid(it.max(1)));
        match self.points.last_mut() {
            Some(open) if number.is_some() && number == self.last => open.merge(&point),
            _ => self.points.push(point),
        }
        self.last = number;
    }
}

impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (column, spec) in Column::specs() {
            self.get(column).map_or(Ok(()), |amount| map.serialize_entry(spec.name, &amount))?;
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (found, mut values) =
            (BTreeMap::<String, u64>::deserialize(deserializer)?, Self::default());
        Column::specs()
            .for_each(|(column, spec)| values.set(column, found.get(spec.name).copied()));
        Ok(values)
    }
}
