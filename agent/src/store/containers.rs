//! The managed containers.

use std::collections::BTreeSet;

use cgwarden_common::model::{CgroupPath, Resource, Size};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{Json, Store, StoreError, StoredPath};
use crate::policy::Spec;

pub(super) const SCHEMA: &str = "
    CREATE TABLE containers (
        cgroup    TEXT PRIMARY KEY,
        boot_id   TEXT NOT NULL,
        container TEXT NOT NULL
    ) STRICT";

/// Who chose a container's size. A later one here overrules an earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Rule,
    /// An annotation of its pod.
    Annotation,
    /// The autoscaler has moved on from one of those sizes.
    Autoscale,
    Run,
    Resize,
}

/// What is kept of a cgroup that the agent manages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// Its id in any one hierarchy. A container of `run` has none until it is made.
    pub cgroup_id: Option<u64>,
    pub origin: Origin,
    /// The process id of the `run` that made it, if one did.
    pub launcher: Option<u32>,
    /// What the kernel has been seen to have.
    pub spec: Spec,
    /// The version of the request that gave it that, or 0 before the first.
    pub version: u64,
    /// What it had before.
    pub previous: Option<Spec>,
    /// A request that has been acknowledged, and not yet applied.
    pub pending: Option<Request>,
}

/// A request for an absolute target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub version: u64,
    pub target: Spec,
    /// What was asked for by name.
    pub named: Size,
    /// The types that it changes.
    pub types: BTreeSet<Resource>,
    pub priority: i32,
    pub origin: Origin,
    /// Who asked, for people.
    pub cause: String,
}

impl Request {
    /// What it makes of a container that has `spec`, in which a rescue may since have changed a type
    /// that this request says nothing about.
    pub fn onto(&self, spec: &Spec) -> Spec {
        let others = spec.size.only(&(&spec.size.types() - &self.types));
        Spec { size: others.with(&self.target.size.only(&self.types)), ..self.target.clone() }
    }
}

impl Store {
    /// The containers of this boot.
    pub fn containers(&self) -> Result<Vec<(CgroupPath, Container)>, StoreError> {
        self.query(
            "SELECT cgroup, container FROM containers WHERE boot_id = ?",
            [&self.boot_id],
            |row| Ok((row.get::<_, StoredPath>(0)?.0, row.get::<_, Json<_>>(1)?.0)),
        )
    }

    /// Stores a container, or forgets it if there is none.
    pub fn save(
        &self,
        cgroup: &CgroupPath,
        container: Option<&Container>,
    ) -> Result<(), StoreError> {
        let cgroup = StoredPath(cgroup.clone());
        match container {
            Some(container) => self.execute(
                "INSERT OR REPLACE INTO containers VALUES (?, ?, ?)",
                params![cgroup, self.boot_id, Json(container)],
            ),
            None => self.execute("DELETE FROM containers WHERE cgroup = ?", [cgroup]),
        }
    }

    /// The containers and intents of other boots mean nothing now.
    pub fn forget_other_boots(&self) -> Result<(), StoreError> {
        self.execute("DELETE FROM containers WHERE boot_id != ?", [&self.boot_id])?;
        self.execute("DELETE FROM journal WHERE boot_id != ?", [&self.boot_id])
    }
}
