//! What the ledger contributes to the node's headroom.

use std::sync::Arc;

use cgwarden_common::model::Resource;

use super::{ManageError, Manager, Role};
use crate::policy::headroom::Headroom;
use crate::policy::vector::Vector;

impl Manager {
    /// The headroom by requests alone. Anyone may ask a daemon, so that opens no store for it.
    pub async fn allocation(&self) -> Result<Headroom, ManageError> {
        let node = match self.setup.role {
            Role::Command => self.node().await?,
            Role::Daemon | Role::DryRunDaemon => {
                Arc::clone(self.node.get().ok_or(ManageError::NoLedger)?)
            }
        };
        let state = node.state();
        let (capacity, free) = (state.ledger.capacity(), state.ledger.free());
        let (pending, wanted) = state.ledger.backlog();
        let millicores = if state.paused { 0 } else { capacity.amount(&Resource::Cpu) };
        Ok(Headroom {
            capacity: capacity.clone(),
            unallocated: capacity.iter().map(|(of, _)| (of.clone(), free.amount(&of))).collect(),
            pending: pending.try_into().unwrap_or(u32::MAX),
            wanted,
            active_cores: millicores as f64 / 1e3,
            ..Headroom::default()
        })
    }
}
