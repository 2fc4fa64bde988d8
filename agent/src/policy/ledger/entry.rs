//! One container's line in the ledger.

use std::collections::BTreeMap;

use cgwarden_common::model::Resources;

use crate::policy::queue::QueueName;
use crate::policy::vector::Vector;

#[derive(Clone, Debug)]
pub struct Ask {
    /// Tells this request from the container's others. Later ones have greater versions.
    pub version: u64,
    pub target: Resources,
    /// Within a queue, a smaller number is served first.
    pub priority: i32,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub ask: Ask,
    /// Unique, so it breaks every tie.
    pub arrival: u64,
    /// How many later requests of its queue have been granted while it was the oldest.
    pub overtaken: u32,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub queue: QueueName,
    pub confirmed: Resources,
    /// The targets that have been granted and await confirmation, by version.
    pub grants: BTreeMap<u64, Resources>,
    pub request: Option<Request>,
}

impl Entry {
    pub fn new(queue: QueueName) -> Self {
        Self { queue, confirmed: Resources::default(), grants: BTreeMap::new(), request: None }
    }

    /// Enough for whichever of its sizes the kernel turns out to have.
    pub fn held(&self) -> Resources {
        self.grants.values().fold(self.confirmed.clone(), |held, grant| held.join(grant))
    }

    /// What its pending request needs besides.
    pub fn wanted(&self) -> Resources {
        self.request
            .as_ref()
            .map(|request| request.ask.target.excess_over(&self.held()))
            .unwrap_or_default()
    }
}
