//! Each workload's history of need, from the node's own recording and records.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Identity, Nanos, Record, Sample};
use indexmap::IndexMap;
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::containers::{self, Kind, Seen};
use super::{AnswerError, Kept};
use crate::policy::advice::{DAYS, Day, History, usual_rate};
use crate::policy::names::closest;
use crate::policy::workload::Workload;
use crate::recording::{DAY, Millis, Period, Point, SECOND, SeriesId, demand, length, time};
use crate::store::{AgentKill, Recording};
use crate::words;

/// Each takes some kilobytes of the daemon, and cgroups that have only their paths for names are one each.
const MAX_WORKLOADS: usize = 5_000;

/// Which workloads. With neither list, all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    #[serde(rename = "name")]
    pub names: Vec<String>,
    #[serde(rename = "cgroup")]
    pub cgroups: Vec<CgroupPath>,
}

#[derive(Default)]
struct Gathered {
    history: History,
    /// The busiest replica's rate in each minute of the latest days that have been read, and the age of the last.
    minutes: BTreeMap<Millis, Option<u64>>,
    age: usize,
    /// The time of the size that it has.
    sized_at: Millis,
    is_selected: bool,
}

pub fn histories(
    recording: &Recording,
    selection: &Selection,
) -> Result<BTreeMap<Workload, History>, AnswerError> {
    // A state folder may be read long after its daemon has stopped.
    let latest_record = recording.store().map(|it| it.latest_end()).transpose()?.flatten();
    let end = recording.range().map(|it| it.to);
    let Some(now) = end.max(latest_record.map(Timestamp::as_millisecond)) else {
        return Err(AnswerError::Empty);
    };
    // Side by side, as a tree's many large nodes would leave the heap full of holes.
    let (mut all, mut lives) = (IndexMap::<_, Gathered>::new(), FxHashMap::default());
    let (mut found, mut selected) = (FxHashSet::default(), 0);
    let mut kills = FxHashMap::<_, Vec<_>>::default();
    for kill in recording.store().map_or(Ok(Vec::new()), |it| it.agent_kills())? {
        kills.entry(kill.cgroup.clone()).or_default().push(kill);
    }
    containers::walk(
        recording,
        Period::before(now + 1, DAYS as Millis * DAY),
        |id, sample, kind, seen| {
            let Kind::Workload(workload) = kind else { return Ok(()) };
            if !all.contains_key(workload) {
                // One that is not selected may yet be, by another replica, and is kept while there is room.
                let is_selected =
                    selection.is_all() || !selection.fits(workload, sample).is_empty();
                selected += usize::from(is_selected);
                if selected > MAX_WORKLOADS {
                    return Err(AnswerError::TooManyWorkloads(MAX_WORKLOADS));
                }
                if !is_selected && all.len() > MAX_WORKLOADS {
                    return Ok(());
                }
                all.insert(workload.clone(), Gathered::default());
            }
            let gathered = &mut all[workload];
            let has_series = lives.contains_key(&id);
            if !has_series {
                let fits = selection.fits(workload, sample);
                gathered.is_selected |= !fits.is_empty() || selection.is_all();
                found.extend(fits);
            }
            if let Some(kills) = kills.get_mut(&sample.cgroup) {
                gathered.take_kills(kills, &seen, now);
            }
            match seen {
                Seen::Minute(series, point) => {
                    if !has_series {
                        lives.insert(id, workload.clone());
                    }
                    gathered.add_minute(point, now);
                    gathered.history.replicas +=
                        u64::from(series.to.is_none() && Some(point.period.to) == end);
                }
                Seen::Ended(record) => gathered.add_record(record, has_series, now),
            }
            Ok(())
        },
    )?;
    for checkpoint in recording.store().map_or(Ok(Vec::new()), |it| it.checkpoints())? {
        let workload = lives.get(&SeriesId::of(&checkpoint.boot_id, &checkpoint.sample));
        if let Some(Gathered { history, .. }) = workload.and_then(|it| all.get_mut(it)) {
            history.since_start =
                history.since_start.max(demand::since_start(&checkpoint.sample, time(now)));
        }
    }
    if let Some((_, name)) = selection.all().enumerate().find(|(place, _)| !found.contains(place)) {
        return Err(AnswerError::Unknown { name, kept: Kept::of(recording) });
    }
    let selected = all.into_iter().filter(|(_, it)| it.is_selected);
    Ok(selected.map(|(workload, it)| (workload.clone(), it.finish(&workload, now))).collect())
}

impl Selection {
    fn is_all(&self) -> bool {
        self.names.is_empty() && self.cgroups.is_empty()
    }

    fn all(&self) -> impl Iterator<Item = String> {
        self.names.iter().cloned().chain(self.cgroups.iter().map(ToString::to_string))
    }

    /// The places in [`Self::all`] of those that mean this container. A pod stands for its containers.
    fn fits(&self, workload: &Workload, sample: &Sample) -> Vec<usize> {
        let is_called = |name: &String| {
            let is_its = |it: &Identity| !closest(name, [((), it)]).is_empty();
            let is_in_pod = |it: &Identity| {
                it.name.strip_prefix(name).is_some_and(|rest| rest.starts_with('/'))
            };
            workload.is_meant_by(name)
                || sample.identity.as_deref().is_some_and(|it| is_its(it) || is_in_pod(it))
        };
        let fits = self
            .names
            .iter()
            .map(is_called)
            .chain(self.cgroups.iter().map(|it| sample.cgroup.is_within(it)));
        fits.enumerate().filter_map(|(place, fits)| fits.then_some(place)).collect()
    }
}

fn age(at: Millis, now: Millis) -> usize {
    (((now - at).max(0) / DAY) as usize).min(DAYS - 1)
}

impl Gathered {
    fn add_minute(&mut self, point: &Point, now: Millis) {
        let (day, age) = (demand::of_point(point), age(point.period.to, now));
        // Replicas come one after the other within a block, so the day before stays open too.
        if age < self.age || self.minutes.is_empty() {
            self.close_days(now, age + 2);
            self.age = age;
        }
        let is_new = !self.minutes.contains_key(&point.period.to);
        let rate = self.minutes.entry(point.period.to).or_default();
        *rate = day.cpu.max(*rate);
        let observed = if is_new { day.observed } else { Nanos(0) };
        self.history.days[age].absorb(&Day { cpu: None, observed, ..day });
        if point.period.to >= self.sized_at && !demand::size_of(point).is_empty() {
            (self.history.current, self.sized_at) = (demand::size_of(point), point.period.to);
        }
    }

    /// Turns the minutes of the days of this age and older into their rates.
    fn close_days(&mut self, now: Millis, youngest: usize) {
        for (old, day) in self.history.days.iter_mut().enumerate().skip(youngest) {
            let minutes = self.minutes.extract_if(.., |at, _| age(*at, now) == old);
            day.cpu =
                day.cpu.max(usual_rate(&mut Vec::from_iter(minutes.filter_map(|(_, rate)| rate))));
        }
    }

    fn add_record(&mut self, record: &Record, has_series: bool, now: Millis) {
        let (mut day, ended) = (demand::of_record(record), record.ended_at.as_millisecond());
        let has_failed = record.job.as_ref().is_some_and(|it| it.exit_status != Some(0));
        self.history.runs += u64::from(day.kills == 0 && !record.incomplete && !has_failed);
        if ended >= self.sized_at && self.history.replicas == 0 {
            (self.history.current, self.sized_at) = (demand::size_of_record(record), ended);
        }
        if has_series {
            // Its peak may have come while no daemon was recording, but a long life does not say on which day.
            let is_short = words::lifetime(record).is_some_and(|it| it < length(DAY));
            day = Day { need: day.need.filter(|_| is_short), ..Day::default() };
        }
        self.history.days[age(ended, now)].absorb(&day);
    }

    /// Moves those of a cgroup's kills that fall within `seen` into the history.
    fn take_kills(&mut self, kills: &mut Vec<AgentKill>, seen: &Seen, now: Millis) {
        let (period, day) = match seen {
            Seen::Minute(_, point) => (point.period, demand::of_point(point)),
            Seen::Ended(record) => {
                let from = record.last.started_at.unwrap_or(record.ended_at).as_millisecond();
                // The event is dated after the signal, so the cgroup may have ended first.
                let to = record.ended_at.as_millisecond() + SECOND;
                (Period { from, to }, demand::of_record(record))
            }
        };
        let within = kills.extract_if(.., |it| period.contains(it.at.as_millisecond()));
        for usage in within.filter_map(|it| it.usage) {
            self.history.days[age(period.to, now)].absorb(&demand::of_agent_kill(usage, &day));
        }
    }

    fn finish(mut self, workload: &Workload, now: Millis) -> History {
        self.close_days(now, 0);
        // A server that has been restarted, or has failed to start, has not shown all that it does.
        if !workload.is_job() {
            self.history.runs = 0;
        }
        self.history
    }
}
