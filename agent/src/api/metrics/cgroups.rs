//! The series of each cgroup.

use std::fmt;

use cgwarden_common::model::{Bandwidth, Limit, Readings};
use rustc_hash::FxHashMap;

use super::sheet::{Family, Sheet, Value};
use super::subject::Subjects;
use crate::runtime::OomCount;

/// A family, and how to find a cgroup's value in it.
pub type Column = (Family, fn(&Readings) -> Option<Value>);

const COLUMNS: &[Column] = &[
    (Family("cgwarden_cpu_usage_seconds_total", "CPU time since the cgroup was made."), |it| {
        Some(it.cpu?.usage.into())
    }),
    (Family("cgwarden_cpu_limit_cores", "The cgroup's own CPU quota, if it has one."), |it| {
        Some(it.bandwidth?.limit.amount().into())
    }),
    (Family("cgwarden_cpu_periods_total", "Periods in which it ran under a quota."), |it| {
        Some(quota(it)?.periods.into())
    }),
    (Family("cgwarden_cpu_throttled_periods_total", "Periods in which it used that up."), |it| {
        Some(quota(it)?.throttled_periods.into())
    }),
    (Family("cgwarden_cpu_throttled_seconds_total", "Time throttled, summed over CPUs."), |it| {
        Some(quota(it)?.throttled.into())
    }),
    (Family("cgwarden_cpu_waiting_seconds_total", "Time when some task waited for a CPU."), |it| {
        Some(it.pressure?.cpu_some.into())
    }),
    (Family("cgwarden_memory_usage_bytes", "Memory charged, with cache and the kernel's."), |it| {
        Some(it.memory?.usage.into())
    }),
    (Family("cgwarden_memory_working_set_bytes", "Usage less inactive file pages."), |it| {
        Some(it.memory?.working_set.into())
    }),
    (Family("cgwarden_memory_anon_bytes", "Heaps and stacks."), |it| {
        Some(it.memory_split?.anon.into())
    }),
    (Family("cgwarden_memory_peak_bytes", "The highest usage since it was made."), |it| {
        Some(it.memory?.peak.into())
    }),
    (Family("cgwarden_memory_window_peak_bytes", "The highest usage in the peak window."), |it| {
        Some(it.memory?.window_peak.into())
    }),
    (Family("cgwarden_memory_limit_bytes", "Its own memory limit, if it has one."), |it| {
        Some(it.memory?.limit?.amount().into())
    }),
    (Family("cgwarden_memory_waiting_seconds_total", "Time when some task lacked memory."), |it| {
        Some(it.pressure?.memory_some.into())
    }),
    (Family("cgwarden_memory_stalled_seconds_total", "Time when all tasks lacked memory."), |it| {
        Some(it.pressure?.memory_full.into())
    }),
];

const OOM_KILLS: Family = Family(
    "cgwarden_oom_kills_total",
    "Processes killed by the OOM killer since the agent started. It outlives the cgroup.",
);

/// Most cgroups have never had a quota, and are spared its series.
pub fn quota(readings: &Readings) -> Option<Bandwidth> {
    readings.bandwidth.filter(|it| it.limit != Limit::Unlimited || it.periods > 0)
}

pub fn write(sheet: &mut Sheet, subjects: &Subjects, ooms: &[OomCount]) -> fmt::Result {
    let living = || subjects.living.iter();
    for &(family, value) in COLUMNS {
        sheet
            .family(family, living().map(|(it, sample)| (it.labels(), value(&sample.readings))))?;
    }

    // A count is there before the first kill, or `increase` could not see that.
    let counted =
        living().filter(|(_, it)| it.readings.memory.and_then(|it| it.oom_kills).is_some());
    let mut kills: FxHashMap<_, u64> = counted.map(|(it, _)| (it.lasting_labels(), 0)).collect();
    let struck: Vec<_> =
        ooms.iter().map(|it| (subjects.subject(&it.cgroup, it.identity.as_deref()), it)).collect();
    for (subject, count) in &struck {
        *kills.entry(subject.lasting_labels()).or_default() += count.kills;
    }
    sheet.family(OOM_KILLS, kills)
}
