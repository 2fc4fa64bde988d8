//! The `[accounting]` table.

use cgwarden_common::model::Resource;
use serde::Deserialize;

use super::Mistake;
use super::scalars::Scalar;
use crate::policy::Pattern;
use crate::policy::accounting::Accounting;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccountingTable {
    calculator: Scalar,
    interval: Scalar,
    detail_interval: Scalar,
    peak_window: Scalar,
    map_entries: Scalar,
    ring_size: Scalar,
    fresh_split: Vec<Pattern>,
}

impl AccountingTable {
    pub fn check(self) -> Result<Accounting, Mistake> {
        let usual = Accounting::default();
        let ring_bytes =
            self.ring_size.bounded(4096..=1 << 28, |text| Resource::Memory.parse_amount(text))?;
        Ok(Accounting {
            calculator: self.calculator.choice()?.unwrap_or(usual.calculator),
            interval: self.interval.duration()?.unwrap_or(usual.interval),
            detail_interval: self.detail_interval.duration()?.unwrap_or(usual.detail_interval),
            peak_window: self.peak_window.duration()?.unwrap_or(usual.peak_window),
            map_entries: self.map_entries.bounded(1..=1 << 20, str::parse)?,
            ring_bytes: ring_bytes.unwrap_or(usual.ring_bytes),
            fresh_split: self.fresh_split,
        })
    }
}
