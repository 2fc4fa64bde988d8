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
use crate::control::{ControlError, Decision, Launch, Resize};
use crate::policy::ledger::QueueReport;
use crate::policy::workload::Workload;
use crate::runtime::Agent;
use crate::runtime::{AgentError, ContainerReport, ControlHandle, Kill, Killed, Summary};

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
pub struct Containers {
    pub containers: Vec<ContainerReport>,
    /// The rules that select no cgroup.
    #[serde(default)]
    pub unmatched_rules: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Forget {
    name: String,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, Deserialize)]
struct Forgotten {
    workload: Option<Workload>,
}

pub fn routes(agent: &Agent) -> Router<Agent> {
    without_accounting(agent.control.clone())
        .route("/v1/launch", post(launch))
        .route("/v1/finish", post(finish))
        .route("/v1/containers", get(containers))
}

fn without_accounting<S: Clone + Send + Sync + 'static>(control: ControlHandle) -> Router<S> {
    Router::new()
        .route("/v1/resize", post(resize))
        .route("/v1/kill", post(kill))
        .route("/v1/forget", post(forget))
        .route("/v1/pause", post(pause))
        .route("/v1/queues", get(queues))
        .with_state(control)
}

async fn launch(State(agent): State<Agent>, Payload(request): Payload<Launch>) -> Reply<Decision> {
    Ok(Json(agent.control.launch(request).await?))
}

/// For an agent that does not measure, and so can only make a dry run of a launch.
async fn dry_run_launch(
    State(control): State<ControlHandle>,
    Payload(request): Payload<Launch>,
) -> Reply<Decision> {
    Ok(Json(control.launch(Launch { dry_run: true, ..request }).await?))
}

async fn finish(State(agent): State<Agent>, Payload(request): Payload<Finish>) -> Reply<Summary> {
    Ok(Json(agent.control.finish(request.cgroup, &agent.observer).await?))
}

async fn resize(
    State(control): State<ControlHandle>,
    Payload(request): Payload<Resize>,
) -> Reply<Decision> {
    Ok(Json(control.resize(request).await?))
}

async fn kill(
    State(control): State<ControlHandle>,
    Payload(request): Payload<Kill>,
) -> Reply<Killed> {
    Ok(Json(control.kill(request).await?))
}

async fn forget(
    State(control): State<ControlHandle>,
    Payload(request): Payload<Forget>,
) -> Reply<Forgotten> {
    Ok(Json(Forgotten { workload: control.forget(request.name, request.dry_run).await? }))
}

async fn pause(
    State(control): State<ControlHandle>,
    Payload(request): Payload<Pause>,
) -> Reply<Pause> {
    control.set_paused(request.paused).await?;
    Ok(Json(request))
}

async fn queues(State(control): State<ControlHandle>, _: Query<Nothing>) -> Reply<Queues> {
    Ok(Json(Queues { queues: control.query(|it| it.overview().queues).await? }))
}

async fn containers(State(agent): State<Agent>, _: Query<Nothing>) -> Reply<Containers> {
    let snapshot = agent.observer.latest();
    let containers = agent.control.containers(snapshot.clone()).await?;
    let unmatched_rules = agent.control.query(move |it| it.unmatched_rules(&snapshot)).await?;
    Ok(Json(Containers { containers, unmatched_rules }))
}

impl From<AgentError> for ApiError {
    fn from(error: AgentError) -> Self {
        let status = match error {
            AgentError::NotRoot => StatusCode::FORBIDDEN,
            AgentError::Control(ControlError::Mistake(_) | ControlError::Scaling(_))
            | AgentError::AmbiguousWorkload(_) => StatusCode::BAD_REQUEST,
            AgentError::UnknownName(_)
            | AgentError::UnknownPod(_)
            | AgentError::NotLaunched(_)
            | AgentError::Hierarchy(_) => StatusCode::NOT_FOUND,
            AgentError::NoLedger => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl Client {
    /// A client of this process's own controller. It cannot measure, and so loads no BPF.
    pub fn of_control(control: ControlHandle) -> Self {
        Self::InProcess(
            without_accounting(control.clone())
                .route("/v1/launch", post(dry_run_launch).with_state(control)),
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

    pub async fn containers(&self) -> Result<Containers, ClientError> {
        self.get("/v1/containers", &()).await
    }

    pub async fn kill(&self, request: &Kill) -> Result<Killed, ClientError> {
        self.post("/v1/kill", request).await
    }

    pub async fn forget(&self, name: &str, dry_run: bool) -> Result<Option<Workload>, ClientError> {
        let request = Forget { name: name.to_owned(), dry_run };
        Ok(self.post::<Forgotten>("/v1/forget", &request).await?.workload)
    }

    pub async fn queues(&self) -> Result<Vec<QueueReport>, ClientError> {
        Ok(self.get::<Queues>("/v1/queues", &()).await?.queues)
    }

    pub async fn set_paused(&self, paused: bool) -> Result<Pause, ClientError> {
        self.post("/v1/pause", &Pause { paused }).await
    }
}
