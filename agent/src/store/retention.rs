//! How much of the past is kept. The daemon notes its setting here, so that a command with another
//! configuration deletes nothing that the daemon would keep.

use super::{Store, StoreError};

pub(super) const SCHEMA: &str = "
    CREATE TABLE retention (
        id      INTEGER PRIMARY KEY CHECK (id = 1),
        records INTEGER NOT NULL,
        events  INTEGER NOT NULL
    ) STRICT";

/// Resizes wait for the same writer, so a retention that is lowered takes effect in steps of this.
pub(super) const MAX_EXPIRED: u32 = 5_000;

/// How many of the latest are kept. Their age does not count, lest a wrong clock delete them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub records: u32,
    pub events: u32,
}

impl Default for Retention {
    fn default() -> Self {
        Self { records: 100_000, events: 100_000 }
    }
}

impl Store {
    pub(super) fn retention(&self) -> Result<Retention, StoreError> {
        let mut noted = self.query("SELECT records, events FROM retention", [], |row| {
            Ok(Retention { records: row.get(0)?, events: row.get(1)? })
        })?;
        Ok(noted.pop().unwrap_or_default())
    }

    pub fn set_retention(
        &self,
        Retention { records, events }: Retention,
    ) -> Result<(), StoreError> {
        self.execute("INSERT OR REPLACE INTO retention VALUES (1, ?, ?)", [records, events])
    }
}
