//! Who has used how much.
//!
//! A container's CPU time is the difference between two of its totals, so what it used while no daemon
//! was recording counts too.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use cgwarden_common::model::{CgroupPath, Job, Nanos, Record, Resource, Sample};
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::containers::{self, Kind, Seen};
use super::{AnswerError, Kept};
use crate::recording::{
    Column, DAY, MINUTE, Millis, Period, Point, Series, SeriesId, demand, length,
};
use crate::store::Recording;

const USUAL_PERIOD: Millis = 7 * DAY;

/// Each takes about a kilobyte of the daemon's memory while it answers.
const MAX_ROWS: usize = 20_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum By {
    #[default]
    Workload,
    Queue,
    User,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UsageQuery {
    #[serde(rename = "cgroup")]
    pub cgroups: Vec<CgroupPath>,
    pub by: By,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    #[serde(flatten)]
    pub period: Period,
    /// The most CPU time first.
    pub rows: Vec<Row>,
    /// What the cgroups that were asked about have used outside any container.
    pub other_cpu_usage_ns: Nanos,
    pub gaps: Vec<Period>,
    pub kept: Kept,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    /// Absent for the containers that have no workload, queue or user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(flatten)]
    pub used: Used,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Used {
    pub containers: u64,
    pub cpu_usage_ns: Nanos,
    /// What was requested, and what was used meanwhile.
    pub cpu_requested_ns: Nanos,
    pub cpu_usage_under_request_ns: Nanos,
    pub memory_byte_seconds: u64,
    pub memory_requested_byte_seconds: u64,
    pub memory_under_request_byte_seconds: u64,
}

/// One cgroup within the period.
struct Life {
    kind: Kind,
    /// Whether it was asked about, and is within no other that was.
    is_outermost: bool,
    queue: Option<String>,
    user: Option<String>,
    /// Its CPU time as the period began, and at its latest.
    totals: Option<[u64; 2]>,
    used: Used,
    unrequested_cpu: Span,
    unrequested_memory: Span,
}

#[derive(Default)]
struct Sums {
    by_name: HashMap<Option<String>, Used>,
    /// The CPU time of the cgroups that were asked about.
    whole: Nanos,
}

/// Some time, and what was used of one resource in it: nanoseconds of CPU, or byte-seconds.
#[derive(Clone, Copy, Default)]
struct Span {
    time: Nanos,
    used: u64,
}

pub fn usage(recording: &Recording, query: &UsageQuery) -> Result<Usage, AnswerError> {
    let kept = Kept::of(recording);
    let to = query.until.unwrap_or_else(Timestamp::now).as_millisecond();
    let mut period =
        Period { from: query.since.map_or(to - USUAL_PERIOD, Timestamp::as_millisecond), to };
    if period.from >= period.to {
        return Err(AnswerError::Invalid("the period must begin before it ends"));
    }
    // There is no total to start from within a gap.
    let gaps = recording.gaps(period)?;
    if let Some(gap) = gaps.first().filter(|it| it.from <= period.from) {
        period.from = gap.from - MINUTE;
    }

    let everything = [CgroupPath::root()];
    let roots = if query.cgroups.is_empty() { &everything[..] } else { &query.cgroups };
    let (mut lives, mut sums) = (FxHashMap::<SeriesId, Life>::default(), Sums::default());
    containers::walk(recording, period, |id, sample, kind, seen| {
        if let Entry::Vacant(entry) = lives.entry(id) {
            let is_named = roots.contains(&sample.cgroup);
            let is_below =
                roots.iter().any(|it| *it != sample.cgroup && sample.cgroup.is_within(it));
            if is_named || is_below && *kind != Kind::Other {
                entry.insert(Life::new(kind.clone(), is_named && !is_below));
            }
        }
        let Entry::Occupied(mut life) = lives.entry(id) else { return Ok(()) };
        match seen {
            Seen::Minute(series, point) => life.get_mut().add_minute(series, point, period, kept),
            // Nothing follows a record, and there may be a million of them.
            Seen::Ended(record) => {
                life.get_mut().add_record(record, period);
                sums.add(life.remove(), query.by)?;
            }
        }
        Ok(())
    })?;
    for (boot_id, sample, job) in recording.store().map_or(Ok(Vec::new()), |it| it.jobs())? {
        if let Some(life) = lives.get_mut(&SeriesId::of(&boot_id, &sample)) {
            life.add_job(&job);
        }
    }

    lives.into_values().try_for_each(|life| sums.add(life, query.by))?;
    let Sums { by_name, whole } = sums;
    let mut rows = Vec::from_iter(by_name.into_iter().map(|(name, used)| Row { name, used }));
    rows.sort_unstable_by(|one, other| one.rank().cmp(&other.rank()));
    let other_cpu_usage_ns = whole.saturating_sub(rows.iter().map(|it| it.used.cpu_usage_ns).sum());
    Ok(Usage { period, rows, other_cpu_usage_ns, gaps, kept })
}

fn byte_seconds(bytes: u64, time: Nanos) -> u64 {
    (bytes as f64 * time.0 as f64 / 1e9) as u64
}

impl Row {
    fn rank(&self) -> (Reverse<Nanos>, Option<&str>) {
        (Reverse(self.used.cpu_usage_ns), self.name.as_deref())
    }
}

impl Sums {
    fn add(&mut self, life: Life, by: By) -> Result<(), AnswerError> {
        let cpu_usage_ns = Nanos(life.totals.map_or(0, |[first, last]| last.saturating_sub(first)));
        if life.is_outermost {
            self.whole += cpu_usage_ns;
        }
        let name = match (life.kind, by) {
            (Kind::Other, _) => return Ok(()),
            (Kind::Workload(workload), By::Workload) => Some(workload.0),
            (Kind::Nameless, By::Workload) => None,
            (_, By::Queue) => life.queue,
            (_, By::User) => life.user,
        };
        if life.totals.is_some() || life.used.memory_byte_seconds > 0 {
            self.by_name.entry(name).or_default().add(&Used {
                containers: 1,
                cpu_usage_ns,
                ..life.used
            });
        }
        if self.by_name.len() > MAX_ROWS {
            return Err(AnswerError::TooManyWorkloads(MAX_ROWS));
        }
        Ok(())
    }
}

impl Used {
    pub fn add(&mut self, other: &Self) {
        self.containers += other.containers;
        self.cpu_usage_ns += other.cpu_usage_ns;
        self.cpu_requested_ns += other.cpu_requested_ns;
        self.cpu_usage_under_request_ns += other.cpu_usage_under_request_ns;
        for (sum, more) in [
            (&mut self.memory_byte_seconds, other.memory_byte_seconds),
            (&mut self.memory_requested_byte_seconds, other.memory_requested_byte_seconds),
            (&mut self.memory_under_request_byte_seconds, other.memory_under_request_byte_seconds),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

impl Span {
    fn add(&mut self, other: Self) {
        self.time += other.time;
        self.used = self.used.saturating_add(other.used);
    }
}

impl Life {
    fn new(kind: Kind, is_outermost: bool) -> Self {
        Self {
            kind,
            is_outermost,
            queue: None,
            user: None,
            totals: None,
            used: Used::default(),
            unrequested_cpu: Span::default(),
            unrequested_memory: Span::default(),
        }
    }

    fn add_cpu(&mut self, span: Span, request: Option<u64>) {
        let Some(millicores) = request else { return self.unrequested_cpu.add(span) };
        self.used.cpu_requested_ns += Nanos((millicores as f64 * span.time.0 as f64 / 1e3) as u64);
        self.used.cpu_usage_under_request_ns += Nanos(span.used);
    }

    fn add_memory(&mut self, span: Span, request: Option<u64>) {
        let Some(bytes) = request else { return self.unrequested_memory.add(span) };
        self.used.add(&Used {
            memory_requested_byte_seconds: byte_seconds(bytes, span.time),
            memory_under_request_byte_seconds: span.used,
            ..Used::default()
        });
    }

    fn add_minute(&mut self, series: &Series, point: &Point, period: Period, kept: Kept) {
        let (get, cpu) = (|column| point.values.get(column), point.values.or_zero(Column::CpuTime));
        if let Some(total) = get(Column::CpuTotal) {
            // One that was first seen after the recording had begun was made in the gap before that.
            let is_new = match series.sample.started_at {
                Some(start) => start.as_millisecond() >= period.from,
                None => {
                    series.from > period.from && kept.range.is_some_and(|it| series.from > it.from)
                }
            };
            let first =
                self.totals.map_or(if is_new { 0 } else { total.saturating_sub(cpu) }, |it| it[0]);
            self.totals = Some([first, total]);
        }
        let memory = byte_seconds(point.values.or_zero(Column::MemoryMean), point.recorded);
        self.used.add(&Used { memory_byte_seconds: memory, ..Used::default() });
        self.add_cpu(Span { time: point.recorded, used: cpu }, get(Column::CpuRequest));
        self.add_memory(Span { time: point.recorded, used: memory }, get(Column::MemoryRequest));
        if series.queue.is_some() {
            self.queue.clone_from(&series.queue);
        }
    }

    fn add_record(&mut self, record: &Record, period: Period) {
        let Sample { readings, started_at, .. } = &record.last;
        let (total, ended) = (readings.cpu.map(|it| it.usage.0), record.ended_at.as_millisecond());
        match (&mut self.totals, started_at.map(Timestamp::as_millisecond)) {
            (Some([_, last]), _) if ended <= period.to => *last = total.unwrap_or(0).max(*last),
            // With no series, its use is taken to be even over its life, and its memory to be its peak need.
            (None, Some(began)) => {
                let time = length(ended.min(period.to) - began.max(period.from));
                let is_within = period.contains(began) && period.contains(ended);
                let part = if is_within {
                    1.0
                } else {
                    time.0 as f64 / length(ended - began).0.max(1) as f64
                };
                let cpu = total.map(|it| (it as f64 * part) as u64).filter(|_| part > 0.0);
                let memory = byte_seconds(readings.need.map_or(0, |it| it.peak.0), time);
                let requests = demand::size_of_record(record).requests;
                self.totals = cpu.map(|it| [0, it]);
                self.used.add(&Used { memory_byte_seconds: memory, ..Used::default() });
                self.add_cpu(Span { time, used: cpu.unwrap_or(0) }, requests.get(&Resource::Cpu));
                self.add_memory(Span { time, used: memory }, requests.get(&Resource::Memory));
            }
            _ => {}
        }
        if let Some(job) = &record.job {
            self.add_job(job);
        }
    }

    /// The recording learns of a request some seconds late, and a job has had its own from the start.
    fn add_job(&mut self, job: &Job) {
        self.user = Some(job.user.clone());
        self.queue.get_or_insert_with(|| job.queue.clone());
        let cpu = std::mem::take(&mut self.unrequested_cpu);
        self.add_cpu(cpu, job.requested.get(&Resource::Cpu));
        let memory = std::mem::take(&mut self.unrequested_memory);
        self.add_memory(memory, job.requested.get(&Resource::Memory));
    }
}
