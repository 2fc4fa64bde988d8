//! Switches for the whole node. A flag is set while it has a row.

use super::{Store, StoreError};

pub(super) const SCHEMA: &str = "CREATE TABLE flags (name TEXT PRIMARY KEY) STRICT";

impl Store {
    pub fn is_paused(&self) -> Result<bool, StoreError> {
        Ok(!self.query("SELECT 1 FROM flags WHERE name = 'paused'", [], |_| Ok(()))?.is_empty())
    }

    pub fn set_paused(&self, paused: bool) -> Result<(), StoreError> {
        if paused {
            self.execute("INSERT OR IGNORE INTO flags VALUES ('paused')", [])
        } else {
            self.execute("DELETE FROM flags WHERE name = 'paused'", [])
        }
    }
}
