//! The routes that control the node, and the calls to them. A refusal is a successful response.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use cgwarden_common::model::{CgroupPath, Job, Nanos};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::access::{Caller, forbidden};
use super::error::ApiError;
use super::input::{Nothing, Payload, Query};
use super::{Client, ClientError};
use crate::control::{ControlError, Decision, Launch, Outcome, Resize};
use crate::policy::ledger::QueueReport;
use crate::policy::workload::Workload;
use crate::runtime::Agent;
use crate::runtime::{AgentError, ContainerReport, ControlHandle, Kill, Killed, Summary};

type Reply<T> = Result<Json<T>, ApiError>;

/// How much of a command line is kept.
const MAX_COMMAND_BYTES: usize = 4_096;

/// A thread of the daemon's waits it out.
const MAX_MEMBER_GRACE: Nanos = Nanos(60_000_000_000);

const MAX_MEMBER_KILLS: usize = 32;

const ENTER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Finish {
    cgroup: CgroupPath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exit_status: Option<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Enter {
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
        .route("/v1/enter", post(enter))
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

async fn launch(
    State(Agent { control, .. }): State<Agent>,
    Caller(member): Caller,
    Payload(mut request): Payload<Launch>,
) -> Reply<Decision> {
    if let Some(member) = &member {
        request = member.launch(&control, request).await?;
    }
    let (command, user, began) =
        (std::mem::take(&mut request.command), request.user.take(), Instant::now());
    let mut decision = control.launch(request).await?;
    if decision.outcome == Outcome::Applied {
        let (uid, user) = member.map_or((0, user.unwrap_or_else(|| "root".into())), |it| {
            (it.uid, it.account.name.clone())
        });
        let (queue, requested) = (decision.queue.to_string(), decision.to.requests.clone());
        let job = Job {
            user,
            uid,
            queue,
            requested,
            command: shortened(command),
            wait: began.elapsed().into(),
            exit_status: None,
        };
        match control.add_job(decision.cgroup.clone(), job).await {
            Err(error) if uid == 0 => {
                _ = decision
                    .warning
                    .get_or_insert(format!("its record will lack its command: {error}"))
            }
            stored => stored?,
        }
    }
    Ok(Json(decision))
}

fn shortened(mut command: Vec<String>) -> Option<Vec<String>> {
    let mut room = MAX_COMMAND_BYTES;
    command.retain_mut(|word| {
        let has_room = room > 0;
        word.truncate(word.floor_char_boundary(room));
        room = room.saturating_sub(word.len() + 1);
        has_room
    });
    Some(command).filter(|it| !it.is_empty())
}

/// Only root may write to a cgroup's files, so a member's process asks to be moved. It can name no other.
async fn enter(
    State(agent): State<Agent>,
    Caller(member): Caller,
    Payload(request): Payload<Enter>,
) -> Reply<Enter> {
    let member = member.ok_or_else(|| forbidden("root writes to cgroup.procs itself"))?;
    member.require_own(&agent.control, &request.cgroup).await?;
    agent.control.enter(request.cgroup.clone(), member.uid, member.pid).await?;
    Ok(Json(request))
}

/// What a process does to be moved into `cgroup`, between its fork and its exec. So it allocates nothing.
pub fn request_entry(socket: PathBuf, cgroup: &CgroupPath) -> impl Fn() -> io::Result<()> + use<> {
    let body = serde_json::json!(Enter { cgroup: cgroup.clone() }).to_string();
    let request = format!(
        "POST /v1/enter HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    move || {
        let (mut stream, mut status) = (UnixStream::connect(&socket)?, [0; "HTTP/1.0 200".len()]);
        stream.set_read_timeout(Some(ENTER_TIMEOUT))?;
        stream.write_all(request.as_bytes())?;
        stream.read_exact(&mut status)?;
        if status.ends_with(b"200") {
            Ok(())
        } else {
            Err(io::Error::from_raw_os_error(libc::EACCES))
        }
    }
}

/// For an agent that does not measure, and so can only make a dry run of a launch.
async fn dry_run_launch(
    State(control): State<ControlHandle>,
    Payload(request): Payload<Launch>,
) -> Reply<Decision> {
    Ok(Json(control.launch(Launch { dry_run: true, ..request }).await?))
}

async fn finish(
    State(agent): State<Agent>,
    Caller(member): Caller,
    Payload(request): Payload<Finish>,
) -> Reply<Summary> {
    if let Some(member) = member {
        member.require_own(&agent.control, &request.cgroup).await?;
    }
    Ok(Json(agent.control.finish(request.cgroup, request.exit_status, &agent.observer).await?))
}

async fn resize(
    State(control): State<ControlHandle>,
    Caller(member): Caller,
    Payload(mut request): Payload<Resize>,
) -> Reply<Decision> {
    if let Some(member) = member {
        request = member.resize(&control, request).await?;
    }
    Ok(Json(control.resize(request).await?))
}

async fn kill(
    State(control): State<ControlHandle>,
    Caller(member): Caller,
    Payload(request): Payload<Kill>,
) -> Reply<Killed> {
    static TURNS: Semaphore = Semaphore::const_new(MAX_MEMBER_KILLS);
    let Some(member) = member else { return Ok(Json(control.kill(request).await?)) };
    member.require_own(&control, &request.cgroup).await?;
    if request.grace_ns > MAX_MEMBER_GRACE {
        return Err(forbidden(format!(
            "only root may give a grace of more than {MAX_MEMBER_GRACE}"
        )));
    }
    // The turn must last as long as the kill, which goes on when its caller hangs up.
    let turn = TURNS.acquire().await;
    let killed = tokio::spawn(async move { (control.kill(request).await, turn) }).await;
    Ok(Json(killed.map_err(AgentError::from)?.0?))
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

    pub async fn finish(
        &self,
        cgroup: &CgroupPath,
        exit_status: Option<u8>,
    ) -> Result<Summary, ClientError> {
        self.post("/v1/finish", &Finish { cgroup: cgroup.clone(), exit_status }).await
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
