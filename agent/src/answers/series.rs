//! A cgroup's recorded readings.

use cgwarden_common::model::{CgroupPath, Millicores};
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::scene::Scene;
use super::{AnswerError, Kept, Question};
use crate::recording::{MINUTE, Millis, Period, Point, Series, Steps, time};
use crate::store::{Detail, Recording, Unreadable};

/// About how many rows are read at once.
const PAGE: i64 = 2_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub points: Vec<Row>,
    /// The whole of what was asked for, as far as it is kept.
    #[serde(flatten)]
    pub period: Period,
    /// The `since` with which to ask for the rest, if there is any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<Timestamp>,
    pub gaps: Vec<Period>,
    pub kept: Kept,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<Unreadable>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub cgroup: CgroupPath,
    #[serde(rename = "cpu_millicores", skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Millicores>,
    #[serde(flatten)]
    pub point: Point,
}

/// A point belongs to the page that has its middle, and a page ends between two steps.
pub fn page(recording: &Recording, question: &Question) -> Result<Page, AnswerError> {
    let scene = Scene::new(recording, question)?;
    let (period, step, kept) = (scene.period, question.step(), Kept::of(recording));
    let unit = step.unwrap_or(0).max(MINUTE);
    let mut end = (period.from + PAGE * unit).div_euclid(unit) * unit;
    // Passes are many, so they get pages of their own.
    if let Some(passes) = kept.passes.filter(|_| step.is_none_or(|it| it < MINUTE)) {
        let step = step.unwrap_or(1);
        end = end.min((passes.from.max(period.from) + 30 * MINUTE).div_euclid(step) * step);
    }
    let part = Period { from: period.from, to: end.min(period.to) };

    let mut all = FxHashMap::<_, Steps>::default();
    let is_own = |id| scene.path(id).is_some_and(|it| scene.roots.contains(it));
    recording.points(part, Detail::Finest, is_own, |id, point| {
        // Its first and last minutes reach beyond its life.
        let Series { from, to, .. } = scene.series[&id];
        let middle = point.period.from.midpoint(point.period.to);
        if (part.from..part.to).contains(&middle.min(to.unwrap_or(Millis::MAX) - 1).max(from)) {
            all.entry(id).or_default().push(point, step);
        }
    })?;
    let mut points = Vec::new();
    for (id, steps) in all {
        let cgroup = &scene.series[&id].sample.cgroup;
        points.extend(steps.points.into_iter().map(|point| Row {
            cgroup: cgroup.clone(),
            cpu: point.cpu(),
            point,
        }));
    }
    points.sort_by(|one, other| {
        (one.point.period, &one.cgroup).cmp(&(other.point.period, &other.cgroup))
    });
    let next = (part.to < period.to).then(|| time(part.to));
    let gaps = recording.gaps(period)?;
    Ok(Page { points, period, next, gaps, kept, unreadable: recording.unreadable() })
}
