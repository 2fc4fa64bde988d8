//! The agent's own kills for memory, which the kernel's count of OOM kills leaves out.

use cgwarden_common::model::{Bytes, CgroupPath};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Store, StoreError, StoredEvent};

/// A kill by enforcement, or of a borrower.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentKill {
    pub cgroup: CgroupPath,
    pub at: Timestamp,
    pub reason: String,
    /// What the container held. Absent if it was killed for its virtual memory.
    #[serde(rename = "usage_bytes", default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Bytes>,
}

impl AgentKill {
    fn of(StoredEvent { kind, cgroup, at, reason, readings, .. }: StoredEvent) -> Option<Self> {
        // Under `elastic`, the other figure is the parent's. A `kill` by a person has neither.
        let usage = readings["own_usage_bytes"].as_u64().or(readings["usage_bytes"].as_u64())?;
        let usage = (readings["memory"] != "virtual").then_some(Bytes(usage));
        (kind == "killed").then_some(Self { cgroup: cgroup?, at, reason, usage })
    }
}

impl Store {
    /// The latest first.
    pub fn agent_kills(&self) -> Result<Vec<AgentKill>, StoreError> {
        Ok(self.events_of_ends()?.into_iter().filter_map(AgentKill::of).collect())
    }
}
