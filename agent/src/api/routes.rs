//! The routes.

use std::sync::Arc;

use axum::extract::State;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use cgwarden_common::model::{CgroupPath, Snapshot};
use serde::{Deserialize, Serialize};

use super::access::{Caller, admit};
use super::error::ApiError;
use super::input::{Nothing, Query};
use crate::runtime::{About, Agent, Rights};

/// The whole API.
pub fn router(agent: Agent) -> Router {
    Router::new()
        .route("/v1/agent", get(about))
        .route("/v1/snapshot", get(snapshot))
        .merge(super::control::routes(&agent))
        .merge(super::history::routes(agent.control.archive()))
        .merge(super::recording::routes(
            agent.control.archive(),
            agent.control.setup().tape.clone(),
            agent.control.setup().cluster.clone(),
        ))
        .with_state(agent.clone())
        .merge(super::public(agent.clone()))
        .layer(from_fn_with_state(agent.control, admit))
}

async fn about(
    State(agent): State<Agent>,
    Caller(member): Caller,
    _: Query<Nothing>,
) -> Json<About> {
    let caller = Some(Rights { is_root: member.is_none(), prefix: member.map(|it| it.prefix()) });
    Json(About { problems: agent.control.problems(), caller, ..agent.about })
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SnapshotQuery {
    /// Only these cgroups and their descendants.
    #[serde(rename = "cgroup")]
    pub cgroups: Vec<CgroupPath>,
    /// Measure now, in place of serving the last pass.
    pub fresh: bool,
}

async fn snapshot(
    State(Agent { observer, .. }): State<Agent>,
    Query(query): Query<SnapshotQuery>,
) -> Result<Json<Arc<Snapshot>>, ApiError> {
    let snapshot = match (query.fresh, query.cgroups.is_empty()) {
        (false, _) => observer.latest(),
        (true, true) => observer.fresh().await?,
        (true, false) => observer.fresh_within(&query.cgroups).await?,
    };
    Ok(Json(if query.cgroups.is_empty() {
        snapshot
    } else {
        Arc::new(snapshot.select(&query.cgroups))
    }))
}
