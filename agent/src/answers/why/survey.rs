//! One pass over the period, which finds when each cgroup was held up, and by what.

use std::collections::BTreeMap;

use cgwarden_common::model::{Bandwidth, CgroupPath, Nanos, Record};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::answers::scene::Scene;
use crate::recording::{Cause, Column, LULL, Period, Point, Stall, Values, is_notable, stalls};
use crate::store::{Detail, StoreError};

/// A stall that costs less is not worth a reader's attention, unless that was most of a short life.
const MIN_COST: Nanos = Nanos(3_000_000_000);

/// A brake stops a program dead, and may be our own doing.
const MIN_BRAKE_COST: Nanos = Nanos(1_000_000_000);

#[derive(Default)]
pub struct Survey {
    /// The costliest first.
    pub troubles: Vec<Trouble>,
    /// When a cgroup's count of OOM kills has risen.
    pub kills: Vec<(CgroupPath, Period)>,
}

/// All that one cause has done to one cgroup.
pub struct Trouble {
    pub cgroup: CgroupPath,
    pub cause: Cause,
    pub worst: Episode,
    pub count: usize,
    pub total: Nanos,
    cost: Nanos,
}

#[derive(Clone, Copy)]
pub struct Episode {
    pub period: Period,
    pub stalled: Nanos,
    cost: Nanos,
}

#[derive(Default)]
struct Episodes {
    open: FxHashMap<(CgroupPath, Cause), Episode>,
    closed: BTreeMap<(CgroupPath, Cause), Trouble>,
}

pub fn of(scene: &Scene) -> Result<Survey, StoreError> {
    let (mut survey, mut episodes) = (Survey::default(), Episodes::default());
    // A quota or a brake above it holds it up too.
    let has_a_part =
        |path: &CgroupPath| scene.covers(path) || scene.roots.iter().any(|it| it.is_within(path));
    let wanted = FxHashSet::from_iter(
        scene.series.values().filter(|it| has_a_part(&it.sample.cgroup)).map(|it| it.id),
    );
    let matters = |values: &Values| is_notable(values) || values.or_zero(Column::OomKills) > 0;
    for part in scene.recording.parts(scene.period, Detail::Finest) {
        let (part, mut turns) = (part?, BTreeMap::<_, Vec<_>>::new());
        for entry in part.entries().iter().filter(|it| wanted.contains(&it.id)) {
            if entry.runs(part.frames()).any(|(_, values)| matters(&values)) {
                let path = &scene.series[&entry.id].sample.cgroup;
                for (turn, point) in part.turns(entry).filter(|(_, it)| matters(&it.values)) {
                    turns.entry(turn).or_default().push((path, point));
                }
            }
        }
        for cgroups in turns.values() {
            let cgroups = Vec::from_iter(cgroups.iter().map(|(path, point)| (*path, point)));
            stalls(&cgroups)
                .iter()
                .filter(|it| scene.covers(it.cgroup))
                .for_each(|it| episodes.add(it));
            let struck = cgroups
                .iter()
                .filter(|(path, it)| it.values.or_zero(Column::OomKills) > 0 && scene.covers(path));
            survey.kills.extend(struck.map(|(path, it)| ((*path).clone(), it.period)));
        }
    }
    for (key, episode) in std::mem::take(&mut episodes.open) {
        episodes.close(key, episode);
    }
    survey.troubles = innermost(episodes.closed.into_values().collect());
    survey.troubles.extend(scene.record.as_ref().and_then(of_record));
    survey.troubles.sort_by_key(|it| std::cmp::Reverse(it.cost));
    Ok(survey)
}

impl Episodes {
    fn add(&mut self, stall: &Stall<'_>) {
        let (key, period) = ((stall.cgroup.clone(), stall.cause), stall.point.period);
        let new = Episode { period, stalled: stall.time, cost: stall.cost };
        match self.open.get_mut(&key) {
            Some(open) if period.from - open.period.to <= LULL => {
                open.period = open.period.join(period);
                open.stalled += stall.time;
                open.cost += stall.cost;
            }
            _ => {
                if let Some(earlier) = self.open.insert(key.clone(), new) {
                    self.close(key, earlier);
                }
            }
        }
    }

    fn close(&mut self, (cgroup, cause): (CgroupPath, Cause), episode: Episode) {
        if episode.cost < if cause == Cause::MemoryBrake { MIN_BRAKE_COST } else { MIN_COST } {
            return;
        }
        let new = Trouble {
            cgroup: cgroup.clone(),
            cause,
            worst: episode,
            count: 0,
            total: Nanos(0),
            cost: Nanos(0),
        };
        let trouble = self.closed.entry((cgroup, cause)).or_insert(new);
        trouble.count += 1;
        trouble.total += episode.stalled;
        trouble.cost += episode.cost;
        if episode.cost >= trouble.worst.cost {
            trouble.worst = episode;
        }
    }
}

/// Leaves out what is only the edge of a descendant's trouble. They must be in tree order.
fn innermost(mut all: Vec<Trouble>) -> Vec<Trouble> {
    let is_an_edge = |(place, it): (usize, &Trouble)| {
        let mut below = all[place..].iter().take_while(|other| other.cgroup.is_within(&it.cgroup));
        below.any(|other| {
            other.cgroup != it.cgroup
                && other.cause.pressure() == it.cause.pressure()
                && other.cost >= it.cost
                && other.worst.period.widened(LULL).overlaps(it.worst.period)
        })
    };
    let mut edges = Vec::from_iter(all.iter().enumerate().map(is_an_edge)).into_iter();
    all.retain(|_| edges.next() == Some(false));
    all
}

/// A whole life as one point. Of all the causes, a record can show only this.
pub fn point_of(record: &Record) -> Option<Point> {
    let Bandwidth { limit, periods, throttled_periods, throttled, .. } =
        record.last.readings.bandwidth?;
    let period = Period {
        from: record.last.started_at?.as_millisecond(),
        to: record.ended_at.as_millisecond(),
    };
    let mut values = Values::default();
    values.set(Column::CpuLimit, limit.amount().map(|it| it.0));
    values.set(Column::Periods, Some(periods));
    values.set(Column::ThrottledPeriods, Some(throttled_periods));
    values.set(Column::Throttled, Some(throttled.0));
    Some(Point::of(period, 1, values))
}

fn of_record(record: &Record) -> Option<Trouble> {
    let (cgroup, point) = (record.last.cgroup.clone(), point_of(record)?);
    let Stall { cause, time, cost, .. } = stalls(&[(&cgroup, &point)]).pop()?;
    let worst = Episode { period: point.period, stalled: time, cost };
    (time >= MIN_COST || time + time >= point.recorded).then_some(Trouble {
        cgroup,
        cause,
        worst,
        count: 1,
        total: time,
        cost,
    })
}
