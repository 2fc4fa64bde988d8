//! The series of the node's headroom.

use std::fmt;

use cgwarden_common::model::Resources;

use super::sheet::{Family, Sheet, in_base_units};
use crate::api::HeadroomReport;
use crate::policy::headroom::Headroom;

type Column = (Family, fn(&Headroom) -> &Resources);

const AMOUNTS: [Column; 3] = [
    (Family("cgwarden_headroom_capacity", "What the node has."), |it| &it.capacity),
    (Family("cgwarden_headroom_unallocated", "What nobody has requested."), |it| &it.unallocated),
    (Family("cgwarden_headroom_unused", "What recent peaks have left."), |it| &it.unused),
];
const MARGIN: Family = Family(
    "cgwarden_headroom_eviction_margin_bytes",
    "How far the working set is from filling memory.",
);
const PRESSURE: Family = Family(
    "cgwarden_headroom_pressure_ratio",
    "The part of the last ten seconds in which some task stalled.",
);
const PENDING: Family =
    Family("cgwarden_headroom_pending_requests", "Requests that wait for room.");
const CORES: Family = Family("cgwarden_headroom_active_cores", "The cores that take new work.");
const FITS: Family = Family("cgwarden_headroom_fits", "How many more of a profile fit.");
const AGE: Family = Family("cgwarden_headroom_age_seconds", "How long ago use was measured.");

pub fn write(sheet: &mut Sheet, report: &HeadroomReport) -> fmt::Result {
    let HeadroomReport { headroom: node, fits } = report;
    for (family, amounts) in AMOUNTS {
        let series = amounts(node).iter();
        sheet.family(
            family,
            series.map(|(of, it)| ([("resource", of.to_string())], in_base_units(&of, it))),
        )?;
    }
    sheet.single(MARGIN, node.eviction_margin)?;
    let pressures = [("cpu", node.cpu_pressure), ("memory", node.memory_pressure)];
    sheet.family(PRESSURE, pressures.map(|(of, ratio)| ([("resource", of)], ratio)))?;
    sheet.single(PENDING, u64::from(node.pending))?;
    sheet.single(CORES, node.active_cores)?;
    sheet.family(FITS, fits.iter().map(|(name, &count)| ([("profile", name.as_str())], count)))?;
    sheet.single(AGE, node.age)
}
