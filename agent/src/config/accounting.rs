//! The `[accounting]` table.

use cgwarden_common::model::Resource;

use super::entry::Entry;
use crate::policy::accounting::{Accounting, MOST_CGROUPS};

pub fn read(table: Entry) -> Accounting {
    let [
        calculator,
        interval,
        detail_interval,
        peak_window,
        max_cgroups,
        map_capacity,
        ring_size,
        fresh_split,
        hook_budget,
        pin,
    ] = table.fields([
        "calculator",
        "interval",
        "detail_interval",
        "peak_window",
        "max_cgroups",
        "map_capacity",
        "ring_size",
        "fresh_split",
        "hook_budget",
        "pin",
    ]);
    let usual = Accounting::default();
    let ring_bytes = ring_size.bounded(4096..=1 << 28, |text| Resource::Memory.parse_amount(text));
    let patterns = fresh_split.items("['/batch/*']");
    Accounting {
        calculator: calculator.choice().unwrap_or(usual.calculator),
        interval: interval.interval().unwrap_or(usual.interval),
        detail_interval: detail_interval.interval().unwrap_or(usual.detail_interval),
        peak_window: peak_window.duration().unwrap_or(usual.peak_window),
        max_cgroups: max_cgroups.bounded(1..=MOST_CGROUPS, str::parse).unwrap_or(usual.max_cgroups),
        map_capacity: map_capacity.bounded(1..=MOST_CGROUPS, str::parse),
        ring_bytes: ring_bytes.unwrap_or(usual.ring_bytes),
        fresh_split: patterns.into_iter().filter_map(|item| item.read(str::parse)).collect(),
        hook_budget: hook_budget.read(str::parse).unwrap_or(usual.hook_budget),
        pin: pin.flag().unwrap_or(usual.pin),
        ..usual
    }
}
