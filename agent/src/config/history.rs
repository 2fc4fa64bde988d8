//! The `[history]` table.

use std::ops::RangeInclusive;

use super::entry::Entry;
use crate::store::Retention;

/// With fewer, a pod's Events could expire before they are sent. With more, a search takes seconds.
const KEPT: RangeInclusive<u32> = 1_000..=1_000_000;

pub fn read(table: Entry) -> Retention {
    let [records, events] =
        table.fields(["records", "events"]).map(|it| it.bounded(KEPT, str::parse));
    let usual = Retention::default();
    Retention { records: records.unwrap_or(usual.records), events: events.unwrap_or(usual.events) }
}
