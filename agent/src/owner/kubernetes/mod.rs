//! The API server: where pods get their names, and the only way in which they change.

mod allowance;
mod convert;
mod events;
mod hpa;
mod namespaces;
mod owner;
mod patch;
mod quota;
mod resize;
mod watch;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::Size;
use k8s_openapi::api::apps::v1::DaemonSet;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until};

pub use self::convert::{pod as read_pod, requests_of};
pub use self::events::PodEvent;
pub use self::hpa::hpa_targets;
pub(super) use self::owner::Kubernetes;
pub use self::patch::resize_patch;
use crate::config::Config;
use crate::policy::pod::Pods;

/// Each lane has its own turns, so that a call for more memory waits for no other kind.
#[derive(Clone, Copy)]
enum Lane {
    Rescue,
    Resize,
    Event,
}

impl Lane {
    /// The least time between two calls.
    fn interval(self) -> Duration {
        Duration::from_millis(match self {
            Self::Rescue => 20,
            Self::Resize | Self::Event => 200,
        })
    }
}

/// How long any call but a watch may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// For the call made on the way out, which is short because the next agent waits for this one to end.
const EXIT_CALL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("cannot find the API server. Run in a pod, or set KUBECONFIG: {0}")]
    Config(#[from] kube::config::InferConfigError),
    #[error("cannot make a client for the API server: {0}")]
    Client(#[from] kube::Error),
}

/// The cluster, as one node sees it.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    node: String,
    pods: Receiver<Arc<Pods>>,
    runtime: Handle,
    /// By the pod's UID and the container's name.
    first_sizes: Arc<parking_lot::Mutex<BTreeMap<(String, String), Size>>>,
    /// By lane.
    next_turns: Arc<[Mutex<Instant>; 3]>,
}

impl Cluster {
    /// Begins to follow `node` and its pods. The API server need not answer yet.
    pub async fn join(node: String, config: Receiver<Arc<Config>>) -> Result<Self, JoinError> {
        let mut settings = kube::Config::infer().await?;
        // The client's own retries would bypass the lanes' rate limits.
        settings.default_retry = false;
        let client = kube::Client::try_from(settings)?;
        let pods = watch::start(&client, &node, config);
        let next_turns = Arc::new(std::array::from_fn(|_| Mutex::new(Instant::now())));
        Ok(Self {
            client,
            node,
            pods,
            runtime: Handle::current(),
            first_sizes: Arc::default(),
            next_turns,
        })
    }

    async fn call_in<T>(
        &self,
        lane: Lane,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, CallError> {
        {
            let mut next_turn = self.next_turns[lane as usize].lock().await;
            sleep_until(*next_turn).await;
            *next_turn = Instant::now() + lane.interval();
        }
        call(request).await
    }

    /// Whether a DaemonSet of the agent's own namespace has been deleted. An uninstall takes the right to
    /// ask along with it.
    pub async fn lacks_daemonset(&self, name: &str) -> bool {
        let all = kube::Api::<DaemonSet>::default_namespaced(self.client.clone());
        match tokio::time::timeout(EXIT_CALL_TIMEOUT, call(all.get_metadata(name))).await {
            Ok(Ok(found)) => found.metadata.deletion_timestamp.is_some(),
            Ok(Err(error)) if matches!(error.code, Some(401 | 403 | 404)) => {
                tracing::info!("its DaemonSet seems to have been deleted: {error}");
                true
            }
            _ => false,
        }
    }

    /// Changes whenever a pod does. While the API server is away, the last word stands.
    pub fn pods(&self) -> Receiver<Arc<Pods>> {
        self.pods.clone()
    }

    /// Runs `work` from a thread that may block. It comes to nothing once the daemon is ending,
    /// when the timers in it would panic.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut pods = self.pods();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = pods.wait_for(|_| false) => None,
                done = work => Some(done),
            }
        })
    }

    pub fn latest(&self) -> Arc<Pods> {
        self.pods.borrow().clone()
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.node).finish()
    }
}

/// How a call failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    /// The HTTP status, if there was an answer.
    code: Option<u16>,
    message: String,
}

impl CallError {
    const CONFLICT: Option<u16> = Some(409);

    pub fn is_unanswered(&self) -> bool {
        self.code.is_none()
    }

    /// Whether the API server has weighed the change, and admits no such thing.
    fn is_denial(&self) -> bool {
        matches!(self.code, Some(400 | 403 | 422))
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, None | Some(401 | 429 | 500..))
    }
}

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    let (code, message) = match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => (Some(status.code), status.message),
        Ok(Err(error)) => (None, error.to_string()),
        Err(_) => (None, "it did not answer in time".to_owned()),
    };
    Err(CallError { code, message })
}
