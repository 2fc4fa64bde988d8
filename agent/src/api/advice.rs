//! The routes that say what size to give and who used what, and the calls to them.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::input::Query;
use super::recording::Sources;
use super::{Client, ClientError};
use crate::answers::history::{Selection, histories};
use crate::answers::usage::{Usage, UsageQuery};
use crate::owner::kubernetes::hpa_targets;
use crate::policy::advice::{self, Advice};

#[derive(Serialize, Deserialize)]
struct Recommendations {
    workloads: Vec<Advice>,
}

pub async fn recommend(
    State(sources): State<Sources>,
    Query(selection): Query<Selection>,
) -> Result<Response, ApiError> {
    let (cluster, mut hpas) = (sources.cluster.clone(), BTreeMap::new());
    let mut workloads = Vec::new();
    for (workload, mut history) in
        sources.read(move |recording| histories(recording, &selection)).await?
    {
        if let Some(pod) = workload.as_pod() {
            if !hpas.contains_key(pod.namespace) {
                let found = match &cluster {
                    Some(cluster) => cluster
                        .hpas(pod.namespace)
                        .await
                        .map_err(|it| format!("they cannot be listed: {it}")),
                    None => Err("only a daemon with --node can ask".to_owned()),
                };
                hpas.insert(pod.namespace.to_owned(), found);
            }
            let owner = format!("{}/{}", pod.kind, pod.name);
            history.hpas = Some(
                hpas[pod.namespace]
                    .as_ref()
                    .map(|all| hpa_targets(all, &owner))
                    .map_err(Clone::clone),
            );
        }
        workloads.extend(history.advise(workload));
    }
    advice::sort(&mut workloads);
    Ok(Json(Recommendations { workloads }).into_response())
}

impl Client {
    pub async fn recommend(&self, selection: &Selection) -> Result<Vec<Advice>, ClientError> {
        Ok(self.get::<Recommendations>("/v1/recommend", selection).await?.workloads)
    }

    pub async fn usage(&self, query: &UsageQuery) -> Result<Usage, ClientError> {
        self.get("/v1/usage", query).await
    }
}
