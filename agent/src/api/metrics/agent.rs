//! The series of the agent itself: its health, its events and its cost.

use std::fmt;

use cgwarden_common::model::{Health, SelfCheck};

use super::Scrape;
use super::sheet::{Family, Sheet};
use crate::calculator::Kind;
use crate::event::EventKind;
use crate::kernel::host;

pub fn write(sheet: &mut Sheet, scrape: &Scrape, exported: usize) -> fmt::Result {
    let Scrape { snapshot, control, calculator, .. } = scrape;
    let in_force = if snapshot.health.fallback.is_some() { Kind::Cgroupfs } else { *calculator };
    let labels = [
        ("version", env!("CARGO_PKG_VERSION").to_owned()),
        ("configured_calculator", calculator.to_string()),
        ("calculator", in_force.to_string()),
    ];
    sheet.family(
        Family("cgwarden_agent_info", "What runs, and how it measures."),
        [(labels, true)],
    )?;
    sheet.single(
        Family("cgwarden_agent_last_pass_timestamp_seconds", "When these readings were taken."),
        snapshot.taken_at,
    )?;
    let cgroups = snapshot.cgroups.len();
    sheet.single(Family("cgwarden_agent_cgroups", "Cgroups that are accounted."), cgroups)?;
    sheet.single(
        Family("cgwarden_agent_omitted_cgroups", "Those that have no series, for max_cgroups."),
        cgroups - exported,
    )?;
    health(sheet, &snapshot.health)?;

    sheet.single(
        Family("cgwarden_agent_in_control", "Whether it can limit and resize."),
        control.is_some() && !scrape.is_dry_run,
    )?;
    sheet.single(
        Family("cgwarden_agent_config_refused", "Whether the last reload failed."),
        scrape.is_config_refused,
    )?;
    sheet.single(
        Family("cgwarden_agent_paused", "Whether control is paused."),
        control.as_ref().map(|it| it.paused),
    )?;
    sheet.single(
        Family("cgwarden_managed_containers", "Containers that have been given a size."),
        control.as_ref().map(|it| it.containers),
    )?;
    sheet.family(
        Family("cgwarden_events_total", "Resizes, refusals, kills and all other events."),
        EventKind::tally().map(|(kind, count)| ([("kind", kind.to_string())], count)),
    )?;

    sheet.single(
        Family("cgwarden_agent_cpu_seconds_total", "The CPU time of its process."),
        host::own_cpu_time(),
    )?;
    sheet.single(
        Family("cgwarden_agent_resident_memory_bytes", "The resident set of its process."),
        host::own_resident_set(),
    )
}

fn health(sheet: &mut Sheet, health: &Health) -> fmt::Result {
    sheet.single(
        Family("cgwarden_agent_drain_seconds", "How long the last pass took."),
        health.drain_time,
    )?;
    for (name, help, value) in [
        (
            "cgwarden_agent_lost_events_total",
            "Events for which the ring buffer had no room.",
            Some(health.lost_events),
        ),
        (
            "cgwarden_agent_map_full_total",
            "Cgroups that found the maps full.",
            Some(health.map_full),
        ),
        ("cgwarden_agent_map_entries", "Cgroups in the maps.", health.map_entries),
        ("cgwarden_agent_map_capacity", "How many the maps can hold.", health.map_capacity),
        (
            "cgwarden_agent_cgroups_on_files",
            "Cgroups for which the files stand in for eBPF.",
            Some(health.cgroups_on_files),
        ),
        (
            "cgwarden_agent_cgroups_unlisted",
            "Cgroups that are too deep or too many, and count only towards their ancestors.",
            Some(health.cgroups_unlisted),
        ),
    ] {
        sheet.single(Family(name, help), value)?;
    }

    let hook = health.hook;
    sheet.single(
        Family("cgwarden_agent_hook_attached", "Whether a program runs at each context switch."),
        hook.map(|it| it.attached),
    )?;
    sheet.single(
        Family("cgwarden_agent_hook_changes_total", "How often that has changed."),
        hook.map(|it| it.changes),
    )?;
    sheet.single(
        Family(
            "cgwarden_agent_hook_cost_ratio",
            "The share of the busiest CPU that it takes, or would.",
        ),
        hook.and_then(|it| it.cost),
    )?;

    let checks = || {
        health.self_check.into_iter().flat_map(|it| {
            let SelfCheck { cgroupfs_checks, cgroupfs_drift, procfs_checks, procfs_drift, .. } = it;
            [("cgroupfs", cgroupfs_checks, cgroupfs_drift), ("procfs", procfs_checks, procfs_drift)]
        })
    };
    sheet.family(
        Family("cgwarden_agent_self_checks_total", "Checks of eBPF against another source."),
        checks().map(|(source, count, _)| ([("source", source)], count)),
    )?;
    sheet.family(
        Family("cgwarden_agent_self_check_drift_seconds", "The largest gap in CPU time found."),
        checks().map(|(source, _, drift)| ([("source", source)], drift)),
    )
}
