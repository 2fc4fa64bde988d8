//! The routes that control the node, and the calls to them. A refusal is a successful response.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use cgwarden_common::model::CgroupPath;
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::input::{Nothing, Payload, Query};
use super::{Client, ClientError};
use crate::policy::ledger::QueueReport;
use crate::runtime::Agent;
use crate::runtime::manager::{
    ContainerReport, Decision, Launch, ManageError, Manager, Outcome, Resize, Summary,
};

type Reply<T> = Result<Json<T>, ApiError>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Finish {
    cgroup: CgroupPath,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pause {
    pub paused: bool,
}

#[derive(Serialize, Deserialize)]
struct Queues {
    queues: Vec<QueueReport>,
}

#[derive(Serialize, Deserialize)]
struct Containers {
    containers: Vec<ContainerReport>,
}

pub fn routes(agent: &Agent) -> Router<Agent> {
    without_accounting(agent.manager.clone())
        .route("/v1/launch", post(launch))
        .route("/v1/finish", post(finish))
        .route("/v1/containers", get(containers))
}

fn without_accounting<S: Clone + Send + Sync + 'static>(manager: Manager) -> Router<S> {
    Router::new()
        .route("/v1/resize", post(resize))
        .route("/v1/pause", post(pause))
        .route("/v1/queues", get(queues))
        .with_state(manager)
}

async fn launch(State(agent): State<Agent>, Payload(request): Payload<Launch>) -> Reply<Decision> {
    let is_scaled = request.autoscale.is_some();
    let decision = agent.manager.launch(request).await?;
    if is_scaled && decision.outcome == Outcome::Applied {
        let watched = agent.autoscaler.look_after(decision.cgroup.clone()).await;
        watched.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    }
    Ok(Json(decision))
}

/// For an agent that does not measure, and so can only rehearse a launch.
async fn rehearse(
    State(manager): State<Manager>,
    Payload(request): Payload<Launch>,
) -> Reply<Decision> {
    Ok(Json(manager.launch(Launch { dry_run: true, ..request }).await?))
}

async fn finish(State(agent): State<Agent>, Payload(request): Payload<Finish>) -> Reply<Summary> {
    Ok(Json(agent.manager.finish(request.cgroup, &agent.observer).await?))
}

async fn resize(
    State(manager): State<Manager>,
    Payload(request): Payload<Resize>,
) -> Reply<Decision> {
    Ok(Json(manager.resize(request).await?))
}

async fn pause(State(manager): State<Manager>, Payload(request): Payload<Pause>) -> Reply<Pause> {
    manager.set_paused(request.paused).await?;
    Ok(Json(request))
}

async fn queues(State(manager): State<Manager>, _: Query<Nothing>) -> Reply<Queues> {
    Ok(Json(Queues { queues: manager.queues().await? }))
}

async fn containers(State(agent): State<Agent>, _: Query<Nothing>) -> Reply<Containers> {
    Ok(Json(Containers { containers: agent.manager.containers(agent.observer.latest()).await? }))
}

impl From<ManageError> for ApiError {
    fn from(error: ManageError) -> Self {
        let status = match error {
            ManageError::NotRoot => StatusCode::FORBIDDEN,
            ManageError::Mistake(_) | ManageError::Scaling(_) => StatusCode::BAD_REQUEST,
            ManageError::UnknownName(_)
            | ManageError::UnknownPod(_)
            | ManageError::NotLaunched(_)
            | ManageError::Hierarchy(_) => StatusCode::NOT_FOUND,
            ManageError::NoLedger => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl Client {
    /// A client of this process's own manager. It cannot measure, and so loads no BPF.
    pub fn of_manager(manager: Manager) -> Self {
        Self::InProcess(
            without_accounting(manager.clone())
                .route("/v1/launch", post(rehearse).with_state(manager)),
        )
    }

    pub async fn launch(&self, request: &Launch) -> Result<Decision, ClientError> {
        self.post("/v1/launch", request).await
    }

    pub async fn finish(&self, cgroup: &CgroupPath) -> Result<Summary, ClientError> {
        self.post("/v1/finish", &Finish { cgroup: cgroup.clone() }).await
    }

    pub async fn resize(&self, request: &Resize) -> Result<Decision, ClientError> {
        self.post("/v1/resize", request).await
    }

    pub async fn containers(&self) -> Result<Vec<ContainerReport>, ClientError> {
        Ok(self.get::<Containers>("/v1/containers", &()).await?.containers)
    }

    pub async fn queues(&self) -> Result<Vec<QueueReport>, ClientError> {
        Ok(self.get::<Queues>("/v1/queues", &()).await?.queues)
    }

    pub async fn set_paused(&self, paused: bool) -> Result<Pause, ClientError> {
        self.post("/v1/pause", &Pause { paused }).await
    }
}
