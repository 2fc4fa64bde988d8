//! From the kernel's pages and raw counters to the resource model.

use cgwarden_common::maps::{Key, Reading, Victim, has};
use cgwarden_common::model::{
    Arrivals, Bandwidth, Cpu, Limit, Memory, MemoryAtKill, Nanos, Notice, OomKill, Source, Trigger,
};
use jiff::Timestamp;

use super::tree::{Tree, TreeEntry};
use crate::calculator::{Life, Observation};
use crate::kernel::bpf::{Event, until_nul};
use crate::kernel::cgroupfs::{Controller, Hierarchy};
use crate::kernel::host::{memory_limit, pages};

pub fn fill(
    Observation { readings, life, .. }: &mut Observation,
    entry: &TreeEntry,
    of: &Hierarchy,
) {
    let (reading, counts_time) = (&entry.reading, of.has(Controller::CpuAcct));
    // The root has the controllers, but nothing is charged to them or limited by them.
    let has = |part| reading.flags & part != 0 && reading.parent != reading.key;
    readings.cpu = cpu(entry).filter(|_| counts_time);
    readings.memory = has(has::MEMORY).then(|| memory(reading));
    readings.bandwidth = has(has::BANDWIDTH).then(|| bandwidth(reading));
    // It went before it had both an account and a seed, so its CPU time will never be known.
    if let Life::Ended(removal) = life {
        removal.witnessed &= readings.cpu.is_some() || !counts_time;
    }
}

fn cpu(entry: &TreeEntry) -> Option<Cpu> {
    let (seed, total) = (entry.seed?, entry.total);
    Some(Cpu {
        seed: Some(seed),
        arrivals: total
            .sees_all_arrivals
            .then_some(Arrivals { forks: total.forks, moves: total.moves }),
        ..Cpu::new(seed + total.time + entry.caught_up, Source::Ebpf)
    })
}

fn memory(reading: &Reading) -> Memory {
    let usage = pages(reading.usage_pages);
    let inactive_file = pages(reading.inactive_file_pages.try_into().unwrap_or(0));
    Memory {
        usage,
        working_set: Some(usage.saturating_sub(inactive_file)),
        peak: Some(pages(reading.watermark_pages).max(usage)),
        window_peak: Some(pages(reading.peak_pages).max(usage)),
        limit: Some(memory_limit(pages(reading.max_pages))),
        oom_kills: Some(reading.oom_kills),
        source: Source::Ebpf,
    }
}

fn bandwidth(reading: &Reading) -> Bandwidth {
    if reading.flags & has::THROTTLING == 0 {
        let (limit, throttled, source) = (Limit::Unlimited, Nanos(0), Source::Ebpf);
        return Bandwidth { limit, periods: 0, throttled_periods: 0, throttled, source };
    }
    let quota = Some(Nanos(reading.quota_ns)).filter(|quota| quota.0 != u64::MAX);
    Bandwidth {
        limit: quota
            .and_then(|quota| quota.per(Nanos(reading.period_ns)))
            .map_or(Limit::Unlimited, Limit::At),
        periods: reading.periods.into(),
        throttled_periods: reading.throttled_periods.into(),
        throttled: Nanos(reading.throttled_ns),
        source: Source::Ebpf,
    }
}

fn command(name: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(name)).into_owned()
}

fn memory_at_kill(victim: &Victim) -> MemoryAtKill {
    let [inactive_anon, active_anon, inactive_file, active_file, locked] =
        victim.list_pages.map(|it| pages(it.try_into().unwrap_or(0)));
    let (usage, anon) = (pages(victim.usage_pages), inactive_anon + active_anon);
    let cache = inactive_file + active_file;
    MemoryAtKill { usage, anon, cache, locked, kernel: usage.saturating_sub(anon + cache + locked) }
}

/// The notice for an event, unless it concerns a cgroup that is out of scope.
pub fn notice(event: &Event, at: Timestamp, tree: &Tree) -> Option<Notice> {
    match event {
        Event::Reclaim(reclaim) => {
            let (cgroup, usage) = (tree.listed_under(reclaim.key)?, pages(reclaim.usage_pages));
            // A cgroup whose cache fills its limit reclaims all day, which is no event.
            tracing::debug!(cgroup = cgroup.to_string(), "the kernel is reclaiming at {usage}");
            None
        }
        Event::Victim(victim) => Some(Notice::OomKill(Box::new(OomKill {
            at,
            cgroup: tree.listed_under(victim.key)?,
            pid: victim.pid.try_into().ok()?,
            command: command(&victim.comm),
            limit: (victim.limiting != Key::NONE).then(|| pages(victim.limit_pages)),
            limiting_cgroup: tree.path(victim.limiting),
            trigger: victim.trigger_pid.try_into().ok().map(|pid| Trigger {
                cgroup: tree.listed_under(victim.trigger),
                pid,
                command: command(&victim.trigger_comm),
            }),
            memory: Some(memory_at_kill(victim)),
            growth: None,
        }))),
        Event::Created(_) | Event::Removed(_) | Event::Renamed(_) => None,
    }
}
