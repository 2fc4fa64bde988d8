//! What Docker and Podman have said of their containers.

use std::collections::BTreeMap;
use std::sync::Arc;

use cgwarden_common::model::{EngineNames, Identity};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EngineContainers {
    pub by_id: BTreeMap<String, Arc<EngineNames>>,
}

impl EngineContainers {
    /// The identity with its engine's names, if those are news.
    pub fn name(&self, identity: &Identity) -> Option<Identity> {
        let names = self.by_id.get(identity.in_engine()?.1)?;
        (identity.engine.as_ref() != Some(names)).then(|| {
            let mut named = identity.clone();
            (named.name, named.engine) = (names.container_name.clone(), Some((**names).clone()));
            named
        })
    }
}
