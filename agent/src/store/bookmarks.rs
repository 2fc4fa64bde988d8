//! How far each follower of the events has got.

use rusqlite::params;

use super::{Store, StoreError};

pub(super) const SCHEMA: &str =
    "CREATE TABLE bookmarks (follower TEXT PRIMARY KEY, sequence INTEGER NOT NULL) STRICT";

impl Store {
    pub fn bookmark(&self, follower: &str) -> Result<Option<u64>, StoreError> {
        let sql = "SELECT sequence FROM bookmarks WHERE follower = ?";
        Ok(self.query(sql, [follower], |row| row.get(0))?.pop().map(i64::cast_unsigned))
    }

    pub fn set_bookmark(&self, follower: &str, sequence: u64) -> Result<(), StoreError> {
        let sql = "INSERT OR REPLACE INTO bookmarks VALUES (?, ?)";
        self.execute(sql, params![follower, sequence.cast_signed()])
    }
}
