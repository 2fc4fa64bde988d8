//! CPU and memory under the names, labels and meanings of the kubelet's cAdvisor.

use std::fmt;

use cgwarden_common::model::{Bandwidth, Cpu, CpuSplit, Field, Memory, MemorySplit, Readings};

use super::cgroups::series_value;
use super::labelled::{CgroupLabels, ExportedCgroups};
use super::sheet::{Family, Sheet};

/// It alone has the label `cpu`.
const CPU_USAGE: Family = Family("container_cpu_usage_seconds_total", "CPU time used.");

/// It alone has a series for a limit that is lifted.
const MEMORY_LIMIT: Family =
    Family("container_spec_memory_limit_bytes", "The memory limit, or 0 for none.");

/// What cAdvisor calls our readings.
const ALIASES: &[(Field, Family)] = &[
    (CpuSplit::USER, Family("container_cpu_user_seconds_total", "CPU time in user mode.")),
    (CpuSplit::SYSTEM, Family("container_cpu_system_seconds_total", "CPU time in the kernel.")),
    (Bandwidth::PERIODS, Family("container_cpu_cfs_periods_total", "Periods under a quota.")),
    (
        Bandwidth::THROTTLED_PERIODS,
        Family("container_cpu_cfs_throttled_periods_total", "Periods that were throttled."),
    ),
    (Bandwidth::THROTTLED, Family("container_cpu_cfs_throttled_seconds_total", "Time throttled.")),
    (Memory::USAGE, Family("container_memory_usage_bytes", "All memory charged.")),
    (
        Memory::WORKING_SET,
        Family("container_memory_working_set_bytes", "Usage less inactive file pages."),
    ),
    (Memory::PEAK, Family("container_memory_max_usage_bytes", "The highest usage.")),
    (MemorySplit::ANON, Family("container_memory_rss", "Anonymous memory, in bytes.")),
    (MemorySplit::FILE, Family("container_memory_cache", "Page cache, in bytes.")),
    (MemorySplit::SWAP, Family("container_memory_swap", "Swap in use, in bytes.")),
];

fn labels<'a>(cgroup: &'a CgroupLabels) -> [(&'static str, &'a str); 6] {
    [
        ("container", cgroup.container()),
        ("id", &cgroup.path),
        ("image", cgroup.of_container(cgwarden_common::model::Identity::image)),
        ("name", cgroup.of_container(|it| it.container_id.as_deref())),
        ("namespace", cgroup.namespace()),
        ("pod", cgroup.pod()),
    ]
}

pub fn write(sheet: &mut Sheet, cgroups: &ExportedCgroups) -> fmt::Result {
    let living = || cgroups.living.iter().map(|(it, sample)| (labels(it), &sample.readings));
    let usage = living().map(|([container, id, image, name, namespace, pod], readings)| {
        let labels = [container, ("cpu", "total"), id, image, name, namespace, pod];
        (labels, Cpu::USAGE.get(readings))
    });
    sheet.family(CPU_USAGE, usage)?;
    for (field, family) in ALIASES {
        sheet.family(
            *family,
            living().map(|(labels, readings)| (labels, series_value(field, readings))),
        )?;
    }
    let limit = |readings: &Readings| Some(readings.memory?.limit?.amount().unwrap_or_default());
    sheet.family(MEMORY_LIMIT, living().map(|(labels, readings)| (labels, limit(readings))))
}
