//! CPU and memory under the names, labels and meanings of the kubelet's cAdvisor.

use std::fmt;

use super::cgroups::{Column, quota};
use super::sheet::{Family, Sheet};
use super::subject::{Subject, Subjects};

/// It alone has the label `cpu`.
const CPU_USAGE: Family = Family("container_cpu_usage_seconds_total", "CPU time used.");

const COLUMNS: &[Column] = &[
    (Family("container_cpu_user_seconds_total", "CPU time in user mode."), |it| {
        Some(it.cpu_split?.user.into())
    }),
    (Family("container_cpu_system_seconds_total", "CPU time in the kernel."), |it| {
        Some(it.cpu_split?.system.into())
    }),
    (Family("container_cpu_cfs_periods_total", "Periods under a quota."), |it| {
        Some(quota(it)?.periods.into())
    }),
    (Family("container_cpu_cfs_throttled_periods_total", "Periods that were throttled."), |it| {
        Some(quota(it)?.throttled_periods.into())
    }),
    (Family("container_cpu_cfs_throttled_seconds_total", "Time throttled."), |it| {
        Some(quota(it)?.throttled.into())
    }),
    (Family("container_memory_usage_bytes", "All memory charged."), |it| {
        Some(it.memory?.usage.into())
    }),
    (Family("container_memory_working_set_bytes", "Usage less inactive file pages."), |it| {
        Some(it.memory?.working_set.into())
    }),
    (Family("container_memory_max_usage_bytes", "The highest usage."), |it| {
        Some(it.memory?.peak.into())
    }),
    (Family("container_memory_rss", "Anonymous memory, in bytes."), |it| {
        Some(it.memory_split?.anon.into())
    }),
    (Family("container_memory_cache", "Page cache, in bytes."), |it| {
        Some(it.memory_split?.file.into())
    }),
    (Family("container_memory_swap", "Swap in use, in bytes."), |it| {
        Some(it.memory_split?.swap.into())
    }),
    (Family("container_spec_memory_limit_bytes", "The memory limit, or 0 for none."), |it| {
        Some(it.memory?.limit?.amount().unwrap_or_default().into())
    }),
];

fn labels<'a>(subject: &'a Subject) -> [(&'static str, &'a str); 6] {
    [
        ("container", subject.container()),
        ("id", &subject.path),
        ("image", subject.of_container(|it| it.names.as_ref()?.image.as_deref())),
        ("name", subject.of_container(|it| it.container_id.as_deref())),
        ("namespace", subject.namespace()),
        ("pod", subject.pod()),
    ]
}

pub fn write(sheet: &mut Sheet, subjects: &Subjects) -> fmt::Result {
    let living = || subjects.living.iter().map(|(it, sample)| (labels(it), &sample.readings));
    let usage = living().map(|([container, id, image, name, namespace, pod], readings)| {
        let labels = [container, ("cpu", "total"), id, image, name, namespace, pod];
        (labels, readings.cpu.map(|cpu| cpu.usage))
    });
    sheet.family(CPU_USAGE, usage)?;
    COLUMNS.iter().try_for_each(|&(family, value)| {
        sheet.family(family, living().map(|(labels, readings)| (labels, value(readings))))
    })
}
