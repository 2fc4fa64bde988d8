//! What a point or a record says of the size that a workload needs.

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Nanos, Record, Resource, Sample, Size};
use jiff::Timestamp;

use super::{Column, DAY, Point, is_notable, stalls};
use crate::policy::advice::{DAYS, Day, ONE_CORE};
use crate::words;

/// A quota that runs out in fewer of the periods has hidden no demand.
const THROTTLED: f64 = 0.05;

/// Until a new cgroup's split is read, all its cache is in its working set. The first need then covers that
/// time, so the working set stands in only where none has come for this long.
const NO_SPLIT: Nanos = Nanos(30_000_000_000);

pub fn of_point(point: &Point) -> Day {
    let (values, get) = (&point.values, |column| point.values.get(column));
    let (peak, kills) = (get(Column::Memory), values.or_zero(Column::OomKills));
    let uncached = peak.map(|it| it.saturating_sub(values.cache()));
    let need = get(Column::Need).or(get(Column::WorkingSet).filter(|_| point.recorded >= NO_SPLIT));
    let with_mapped = need.map(|it| it.saturating_add(values.or_zero(Column::Mapped))).min(peak);
    let is_held_back = || {
        let root = CgroupPath::root();
        is_notable(values)
            && stalls(&[(&root, point)]).iter().any(|it| it.cause.pressure() == Column::MemoryWait)
    };
    let killed_at = (kills > 0)
        .then(|| at_kill(peak, get(Column::MemoryLimit)).or(need.max(uncached)))
        .flatten();
    Day {
        observed: point.recorded,
        need: need.max(killed_at),
        reach: with_mapped.max(get(Column::WorkingSet)).max(uncached),
        cpu: point.cpu().map(|it| it.0),
        cpu_peak: get(Column::CpuPeak),
        memory_cut_off: killed_at.or(peak.filter(|_| is_held_back())),
        cpu_cut_off: get(Column::CpuLimit).filter(|_| point.throttled() >= Some(THROTTLED)),
        kills,
    }
}

/// Its own limit, if it had reached that.
fn at_kill(peak: Option<u64>, limit: Option<u64>) -> Option<u64> {
    limit.filter(|it| peak >= Some(it - it / 10))
}

/// A record has only its mean rate. Within its life it may have kept whole cores busy.
pub fn of_record(record: &Record) -> Day {
    let (readings, life) = (&record.last.readings, words::lifetime(record));
    let memory = readings.memory;
    // The files of older kernels have no peak. What a job has left behind says nothing of what it needed.
    let with_peak = memory.filter(|it| it.peak.is_some());
    let need = with_peak.and(readings.need);
    let kills = memory.and_then(|it| it.oom_kills).unwrap_or(0);
    let [peak, limit] = [memory.and_then(|it| it.peak), memory.and_then(|it| it.limit?.amount())]
        .map(|it| it.map(|it| it.0));
    let killed_at =
        (kills > 0).then(|| at_kill(peak, limit).or(readings.need.map(|it| it.peak.0))).flatten();
    let cpu = readings.cpu.zip(life).and_then(|(cpu, life)| cpu.usage.per(life)).map(|it| it.0);
    let throttled =
        readings.bandwidth.filter(|it| it.throttled_periods as f64 > THROTTLED * it.periods as f64);
    Day {
        observed: life.unwrap_or(Nanos(1)),
        need: need.map(|it| it.peak.0).max(killed_at),
        reach: need
            .map(|it| (it.peak + it.peak_error).0)
            .max(with_peak.and_then(|it| Some(it.working_set?.0))),
        cpu,
        cpu_peak: cpu.map(|it| if it < ONE_CORE / 10 { it } else { it.next_multiple_of(ONE_CORE) }),
        memory_cut_off: killed_at,
        cpu_cut_off: throttled.and_then(|it| Some(it.limit.amount()?.0)),
        kills,
    }
}

/// A kill by the agent, at `usage` and around the time of `day`.
pub fn of_agent_kill(usage: Bytes, day: &Day) -> Day {
    let level = day.need.max(Some(usage.0));
    Day { need: level, memory_cut_off: level, kills: 1, ..Day::default() }
}

/// The kernel's high-water mark, for one whose start was not seen or is too long ago.
pub fn since_start(sample: &Sample, now: Timestamp) -> Option<u64> {
    let is_recent = |it: Timestamp| now.as_millisecond() - it.as_millisecond() < DAYS as i64 * DAY;
    sample
        .readings
        .memory?
        .peak
        .filter(|_| !sample.started_at.is_some_and(is_recent))
        .map(|it| it.0)
}

/// A limit is lifted, and not unknown, if the controller's other readings are there.
pub fn size_of(point: &Point) -> Size {
    let columns = [
        (Resource::Cpu, Column::CpuRequest, Column::CpuLimit, Column::CpuTime),
        (Resource::Memory, Column::MemoryRequest, Column::MemoryLimit, Column::Memory),
    ];
    let known = || columns.iter().filter(|it| point.values.get(it.3).is_some());
    let limit = |column| point.values.get(column).map_or(Limit::Unlimited, Limit::At);
    Size {
        requests: known().filter_map(|it| Some((it.0.clone(), point.values.get(it.1)?))).collect(),
        limits: known().map(|it| (it.0.clone(), limit(it.2))).collect(),
    }
}

pub fn size_of_record(Record { last, job, .. }: &Record) -> Size {
    let cpu = last.readings.bandwidth.map(|it| (Resource::Cpu, it.limit.amount().map(|it| it.0)));
    let memory = last
        .readings
        .memory
        .and_then(|it| it.limit)
        .map(|it| (Resource::Memory, it.amount().map(|it| it.0)));
    let limits =
        cpu.into_iter().chain(memory).map(|(of, it)| (of, it.map_or(Limit::Unlimited, Limit::At)));
    let of_pod = || last.identity.as_ref()?.requests.clone();
    Size {
        requests: job.as_ref().map(|it| it.requested.clone()).or_else(of_pod).unwrap_or_default(),
        limits: limits.collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::recording::{Period, Values};

    #[test]
    fn a_working_set_is_no_need_while_the_first_split_is_still_to_come() {
        let need = |seconds: i64| {
            let (mut values, period) = (Values::default(), Period { from: 0, to: 1_000 * seconds });
            values.set(Column::WorkingSet, Some(1 << 30));
            of_point(&Point { period, recorded: crate::recording::length(period.to), values }).need
        };
        assert_eq!([need(8), need(60)], [None, Some(1 << 30)]);
    }

    #[test]
    fn a_record_shows_a_need_only_if_it_has_a_peak() {
        let needs = [json!(900), json!(null)].map(|peak| {
            let record = json!({
                "cgroup": "/a", "cgroup_id": 1, "boot_id": "boot", "incomplete": false,
                "ended_at": Timestamp::UNIX_EPOCH, "oom_victims": [],
                "memory_bytes": 7, "working_set_bytes": 7, "memory_peak_bytes": peak, "memory_source": "cgroupfs",
                "memory_need_bytes": 5, "memory_hot_cache_bytes": 0, "memory_need_peak_bytes": 800,
                "memory_need_peak_error_bytes": 9, "memory_split_age_ns": 0, "memory_need_source": "cgroupfs",
            });
            let day = of_record(&serde_json::from_value(record).unwrap());
            (day.need, day.reach)
        });
        assert_eq!(needs, [(Some(800), Some(809)), (None, None)]);
    }
}
