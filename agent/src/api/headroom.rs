//! `/v1/headroom`, and the call to it.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cgwarden_common::model::Resources;
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::input::Query;
use super::{Client, ClientError};
use crate::policy::Catalog;
use crate::policy::headroom::{AskError, Headroom, ask_of};
use crate::runtime::Agent;

pub const ROUTE: &str = "/v1/headroom";

/// A size to count in place of the node's profiles.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HeadroomQuery {
    pub profile: Option<String>,
    /// Requests, as in `cpu=500m,memory=2Gi`, over those of the profile.
    pub set: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HeadroomReport {
    #[serde(flatten)]
    pub headroom: Headroom,
    /// How many more fit, by the name of each profile or by the requests that were asked about.
    pub fits: BTreeMap<String, u64>,
}

impl HeadroomReport {
    /// With a count for each profile that requests anything.
    pub fn new(headroom: Headroom, catalog: &Catalog) -> Self {
        let count = |name: &str| {
            let ask =
                ask_of(catalog, Some(name), &Resources::default(), &headroom.capacity).ok()?;
            Some((name.to_owned(), headroom.fits(&ask)))
        };
        Self { fits: catalog.profile_names().filter_map(count).collect(), headroom }
    }
}

pub async fn report(
    State(agent): State<Agent>,
    Query(HeadroomQuery { profile, set }): Query<HeadroomQuery>,
) -> Result<Json<HeadroomReport>, ApiError> {
    let headroom = agent.headroom.report().await?;
    let catalog = &agent.control.setup().config.borrow().catalog;
    if profile.is_none() && set.is_none() {
        return Ok(Json(HeadroomReport::new(headroom, catalog)));
    }
    let overrides = set.as_deref().unwrap_or("").parse().map_err(AskError::from);
    let ask = overrides.and_then(|it| ask_of(catalog, profile.as_deref(), &it, &headroom.capacity));
    let ask = ask.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?;
    let name = profile.filter(|_| set.is_none()).map_or(ask.to_string(), |it| it.trim().to_owned());
    Ok(Json(HeadroomReport { fits: [(name, headroom.fits(&ask))].into(), headroom }))
}

impl Client {
    pub async fn headroom(&self, query: &HeadroomQuery) -> Result<HeadroomReport, ClientError> {
        self.get(ROUTE, query).await
    }
}
