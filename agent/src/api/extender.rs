//! A kube-scheduler extender that scores nodes by their headroom.
//!
//! It answers from the reports that it has and never filters, so whatever fails, pods are
//! scheduled as they would be without it.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use cgwarden_common::model::Printable;
use futures_util::StreamExt;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Pod, ResourceRequirements};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::error::ApiError;
use super::survey::{FetchError, Fetcher};
use crate::config::placement::Placement;
use crate::fleet::{Agent, Fleet};
use crate::kernel::host;
use crate::owner::kubernetes::requests_of;
use crate::policy::placement::Steering;

/// How many failing agents the log names at a time.
const MAX_LOGGED_FAILURES: usize = 10;

/// Summing a pod's requests is quadratic in these, and anyone may send one.
const MAX_POD_PARTS: usize = 2_000;

const UID_LENGTH: usize = 36;

#[derive(Clone)]
pub struct Extender {
    steering: Arc<Mutex<Steering>>,
    fetcher: Fetcher,
    timeout: Duration,
}

/// kube-scheduler sends whole nodes in place of their names unless `nodeCacheCapable` is set.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExtenderArgs {
    pod: Pod,
    node_names: Option<Vec<String>>,
    nodes: Option<NodeList>,
}

#[derive(Deserialize)]
struct NodeList {
    items: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    metadata: ObjectMeta,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct HostPriority {
    host: String,
    score: u8,
}

impl Extender {
    pub fn new(config: &Placement) -> Self {
        let steering = Arc::new(Mutex::new(Steering::new(config.settings.max_age)));
        Self { steering, fetcher: Fetcher::default(), timeout: config.timeout }
    }

    pub fn router(&self) -> Router {
        Router::new()
            .route("/prioritize", post(prioritize))
            .route("/healthz", get(async || "ok\n"))
            .with_state(self.clone())
    }

    /// Never returns.
    pub async fn watch(&self, fleet: &Fleet, period: Duration) {
        let (agents, watching) = fleet.watch_agents();
        // The scheduler has the last word, and other schedulers bind pods too.
        let arrivals = fleet.watch_arrivals().for_each(async |pod| {
            if let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) {
                self.steering.lock().expect(
                    &key(&pod),
                    node,
                    &requests_of(&pod),
                    host::monotonic(),
                );
            }
        });
        tokio::join!(watching, arrivals, self.poll(agents, period));
    }

    async fn poll(&self, pods: Store<Pod>, period: Duration) {
        let Ok(()) = pods.wait_until_ready().await else { return };
        let (mut rounds, mut logged) = (interval(period), None);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            let agents: Vec<_> = pods.state().iter().filter_map(|pod| Agent::of(pod)).collect();
            let answers = join_all(agents.iter().map(|agent| self.refresh(agent))).await;
            self.steering.lock().expire(host::monotonic());

            let failures = || {
                agents
                    .iter()
                    .zip(&answers)
                    .filter_map(|(it, answer)| Some((it, answer.as_ref().err()?)))
            };
            let (reporting, all) = (agents.len() - failures().count(), agents.len());
            if logged.replace((reporting, all)) != Some((reporting, all)) {
                tracing::info!("{reporting} of {all} agents report");
                for (agent, why) in failures().take(MAX_LOGGED_FAILURES) {
                    tracing::warn!(node = agent.node, "{}", Printable::from(&*why.to_string()));
                }
            }
        }
    }

    async fn refresh(&self, agent: &Agent) -> Result<(), FetchError> {
        let host =
            agent.host().ok_or(FetchError::Unreachable("its pod has no address yet".into()))?;
        let answer = timeout(self.timeout, self.fetcher.direct(&host, agent.port)).await;
        let report = answer.map_err(|_| FetchError::Timeout(self.timeout))??;
        self.steering.lock().report(agent.node.clone(), report, host::monotonic());
        Ok(())
    }
}

async fn prioritize(
    State(extender): State<Extender>,
    Json(ExtenderArgs { pod, node_names, nodes }): Json<ExtenderArgs>,
) -> Result<Json<Vec<HostPriority>>, ApiError> {
    if parts_of(&pod) > MAX_POD_PARTS {
        let error = format!("the pod has more than {MAX_POD_PARTS} containers and requests");
        return Err(ApiError::new(StatusCode::BAD_REQUEST, error));
    }
    let listed = nodes.into_iter().flat_map(|it| it.items).filter_map(|node| node.metadata.name);
    let names = node_names.unwrap_or_else(|| listed.collect());
    let scores =
        extender.steering.lock().score(&key(&pod), &requests_of(&pod), &names, host::monotonic());
    tracing::debug!(pod = ?pod.name_any(), nodes = ?names, ?scores, "scored");
    let priorities =
        names.into_iter().zip(scores).map(|(host, score)| HostPriority { host, score });
    Ok(Json(priorities.collect()))
}

/// How many containers, statuses and requests it has.
fn parts_of(pod: &Pod) -> usize {
    let specs = pod.spec.iter();
    let containers = specs.flat_map(|it| it.init_containers.iter().flatten().chain(&it.containers));
    let ephemeral = pod.spec.iter().flat_map(|it| it.ephemeral_containers.iter().flatten());
    let statuses = pod.status.iter().flat_map(|it| {
        [&it.init_container_statuses, &it.container_statuses, &it.ephemeral_container_statuses]
    });
    let containers = containers.map(|it| &it.resources).chain(ephemeral.map(|it| &it.resources));
    let resources = containers.chain(statuses.flatten().flatten().map(|it| &it.resources));
    let types = |it: &ResourceRequirements| {
        [&it.requests, &it.limits].into_iter().flatten().flatten().count()
    };
    resources.map(|it| 1 + it.as_ref().map_or(0, types)).sum()
}

/// It is held for a while, so it has the length of a real UID at most.
fn key(pod: &Pod) -> String {
    pod.uid().unwrap_or_else(|| pod.name_any()).chars().take(UID_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_pod_of_too_many_parts_is_refused() {
        for (kind, count, is_scored) in [
            ("containers", MAX_POD_PARTS, true),
            ("containers", MAX_POD_PARTS + 1, false),
            ("ephemeralContainers", MAX_POD_PARTS + 1, false),
        ] {
            let spec = json!({ kind: vec![json!({ "name": "a" }); count] });
            let args = json!({ "Pod": { "spec": spec }, "NodeNames": ["a"] });
            let extender = State(Extender::new(&Placement::default()));

            let scores = prioritize(extender, Json(serde_json::from_value(args).unwrap())).await;

            assert_eq!(scores.is_ok(), is_scored);
        }
    }
}
