//! The size in which headroom is counted.

use cgwarden_common::model::{Limit, Resource, ResourceError, Resources, Size};

use crate::policy::{Catalog, CatalogError};

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error(transparent)]
    Amounts(#[from] ResourceError),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error("the size requests nothing. Give a --profile that does, or --set cpu=1,memory=1Gi")]
    Empty,
}

/// What `run` would request with the same `--profile` and `--set`.
pub fn ask_of(
    catalog: &Catalog,
    profile: Option<&str>,
    overrides: &Resources,
    capacity: &Resources,
) -> Result<Resources, AskError> {
    let base = match profile {
        Some(name) => catalog.profile(name, capacity)?,
        None => catalog.default_profile(),
    };
    let overrides = Size::exactly(overrides.iter().map(|(of, it)| (of, Limit::At(it))).collect());
    let ask = catalog.normalise(&base.with(&overrides))?.resolved().requests;
    let takes_room =
        ask.iter().any(|(of, amount)| amount > 0 && !matches!(of, Resource::Pids | Resource::Swap));
    if takes_room { Ok(ask) } else { Err(AskError::Empty) }
}
