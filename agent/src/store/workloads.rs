//! What is remembered of each workload. It lasts through reboots.

use std::collections::BTreeMap;

use cgwarden_common::model::{Bytes, Limits, Resources, Size};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::unreadable::or_warn;
use super::{Json, Store, StoreError};
use crate::control::Learnt;
use crate::policy::workload::Workload;

pub(super) const SCHEMA: &str = "
    CREATE TABLE workloads (
        workload TEXT PRIMARY KEY,
        learnt   TEXT NOT NULL
    ) STRICT";

/// A field may be added if it has a default.
#[derive(Serialize, Deserialize)]
struct LearntRow {
    first: Size,
    left: Limits,
    own: Resources,
    later: Resources,
    start_bytes: Bytes,
    turn: u64,
}

impl Store {
    /// A row that cannot be read is logged and left out, so its workload is learnt again.
    pub fn workloads(&self) -> Result<BTreeMap<Workload, Learnt>, StoreError> {
        let rows = self.query("SELECT workload, learnt, rowid FROM workloads", [], |row| {
            Ok(or_warn("workloads", row.get(2)?, <(String, Json<LearntRow>)>::try_from(row)))
        })?;
        let each = rows.into_iter().flatten().map(|(name, Json(row))| {
            let LearntRow { first, left, own, later, start_bytes, turn } = row;
            (Workload(name), Learnt { first, left, own, later, start: start_bytes, turn })
        });
        Ok(each.collect())
    }

    pub fn save_workload(
        &self,
        workload: &Workload,
        learnt: Option<Learnt>,
    ) -> Result<(), StoreError> {
        let Some(Learnt { first, left, own, later, start, turn }) = learnt else {
            return self.execute("DELETE FROM workloads WHERE workload = ?", [&workload.0]);
        };
        let row = LearntRow { first, left, own, later, start_bytes: start, turn };
        self.execute(
            "INSERT OR REPLACE INTO workloads VALUES (?, ?)",
            params![workload.0, Json(row)],
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_learnt_outlasts_a_reboot_until_it_is_forgotten() {
        let dir = tempfile::tempdir().unwrap();
        let open = |boot| Store::open(dir.path(), boot).unwrap();
        let (workload, limits) = (Workload("docker/it's".into()), "cpu=max,memory=64Mi");
        let first = Size::exactly(limits.parse().unwrap());
        let learnt = Learnt { first, start: Bytes(7), turn: 3, ..Learnt::default() };
        open("first").save_workload(&workload, Some(learnt.clone())).unwrap();

        open("second").forget_other_boots().unwrap();
        assert_eq!(open("second").workloads().unwrap(), [(workload.clone(), learnt)].into());

        open("second").save_workload(&workload, None).unwrap();
        assert_eq!(open("third").workloads().unwrap(), [].into());
    }
}
