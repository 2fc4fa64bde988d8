//! The agents of a whole cluster, and the pods that are on their way to its nodes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures_util::{Stream, StreamExt};
use hyper::{Request, Response};
use k8s_openapi::api::core::v1::{Container, Node, Pod, PodSpec, PodStatus};
use kube::api::{ListParams, ObjectMeta};
use kube::client::Body;
use kube::config::{InferConfigError, KubeConfigOptions, KubeconfigError};
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Config, ResourceExt};
use tokio::task::{JoinError, spawn_blocking};

/// How the chart marks the agents' pods, and names their port.
pub const AGENT_LABELS: &str = "app.kubernetes.io/name=cgwarden,app.kubernetes.io/component=agent";
const PORT: &str = "metrics";

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error("cannot find a cluster: {0}")]
    NoCluster(Box<InferConfigError>),
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(Box<KubeconfigError>),
    #[error("cannot {aim}: {}", in_brief(cause))]
    Api { aim: &'static str, cause: Box<kube::Error> },
    #[error("the namespace {0} has no agent on a schedulable node")]
    NoAgents(String),
    #[error("the work was cut short: {0}")]
    Interrupted(#[from] JoinError),
}

fn failed_to(aim: &'static str) -> impl FnOnce(kube::Error) -> FleetError {
    move |error| FleetError::Api { aim, cause: error.into() }
}

fn in_brief(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => crate::words::root_cause(other),
    }
}

/// The pods that wait for a node, without those that a gate holds back.
#[derive(Debug, Default)]
pub struct Backlog {
    pub all: u64,
    /// Those for which the scheduler has found none.
    pub stuck: u64,
}

#[derive(Debug)]
pub struct Agent {
    pub node: String,
    pod: String,
    ip: Option<IpAddr>,
    pub port: u16,
}

impl Agent {
    /// One that is being replaced is left out, so that no node has two.
    pub fn of(pod: &Pod) -> Option<Self> {
        let spec = pod.spec.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
        let mut ports = spec.containers.iter().flat_map(|it| it.ports.iter().flatten());
        let port = ports.find(|port| port.name.as_deref() == Some(PORT))?;
        Some(Self {
            node: spec.node_name.clone()?,
            pod: pod.name_any(),
            ip: pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            port: port.container_port.try_into().ok()?,
        })
    }

    /// Drops the bulk of what [`Self::of`] does not read. The extender holds a pod for each node.
    fn strip(pod: &mut Pod) {
        let Pod { metadata, spec, status } = std::mem::take(pod);
        let ports = |it: Container| Container { ports: it.ports, ..Container::default() };
        pod.metadata = ObjectMeta { managed_fields: None, annotations: None, ..metadata };
        pod.spec = spec.map(|it| PodSpec {
            node_name: it.node_name,
            containers: it.containers.into_iter().map(ports).collect(),
            ..PodSpec::default()
        });
        pod.status = status.map(|it| PodStatus { pod_ip: it.pod_ip, ..PodStatus::default() });
    }

    /// Its address as a URL has it, once it has one.
    pub fn host(&self) -> Option<String> {
        self.ip.map(|ip| if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() })
    }
}

/// Only pods in one namespace count as agents. Anyone can put the labels on a pod elsewhere.
pub struct Fleet {
    client: Client,
    namespace: String,
}

impl Fleet {
    /// The cluster that this runs in, or the kubeconfig's current one.
    pub async fn local(namespace: Option<&str>) -> Result<Self, FleetError> {
        let config = Config::infer().await.map_err(|error| FleetError::NoCluster(error.into()))?;
        let namespace = namespace.unwrap_or(&config.default_namespace).to_owned();
        Self::connect(config, namespace).await
    }

    pub async fn of_context(context: &str, namespace: &str) -> Result<Self, FleetError> {
        let options = KubeConfigOptions { context: Some(context.to_owned()), ..Default::default() };
        let config = Config::from_kubeconfig(&options).await;
        let mut config = config.map_err(|error| FleetError::Kubeconfig(error.into()))?;
        // The proxy answers 503 for an agent that is down, and a retry would use up the deadline.
        config.default_retry = false;
        Self::connect(config, namespace.to_owned()).await
    }

    async fn connect(config: Config, namespace: String) -> Result<Self, FleetError> {
        // This runs the kubeconfig's credential plugin, and waits for it.
        let client =
            spawn_blocking(|| Client::try_from(config).map_err(failed_to("log in"))).await??;
        Ok(Self { client, namespace })
    }

    /// Those on nodes that are not cordoned, by the name of the node.
    pub async fn agents(&self) -> Result<Vec<Agent>, FleetError> {
        let (pods, nodes) = (self.pods(), Api::<Node>::all(self.client.clone()));
        let [labelled, cordoned] =
            [cached().labels(AGENT_LABELS), cached().fields("spec.unschedulable=true")];
        let (pods, cordoned) = tokio::join!(pods.list(&labelled), nodes.list_metadata(&cordoned));
        let pods = pods.map_err(failed_to("list the agents"))?;
        let cordoned = cordoned.map_err(failed_to("list the nodes"))?;
        let mut passed: BTreeSet<_> = cordoned.iter().map(ResourceExt::name_any).collect();
        let agents = pods.iter().filter_map(Agent::of);
        let mut agents: Vec<_> = agents.filter(|it| passed.insert(it.node.clone())).collect();
        agents.sort_by(|a, b| a.node.cmp(&b.node));
        if agents.is_empty() {
            Err(FleetError::NoAgents(self.namespace.clone()))
        } else {
            Ok(agents)
        }
    }

    pub async fn unscheduled(&self) -> Result<Backlog, FleetError> {
        let waiting = cached().fields("status.phase=Pending,spec.nodeName=");
        let pods = Api::<Pod>::all(self.client.clone()).list(&waiting).await;
        let mut backlog = Backlog::default();
        for pod in pods.map_err(failed_to("list the pending pods"))? {
            let conditions = pod.status.and_then(|it| it.conditions).unwrap_or_default();
            let verdict = conditions.iter().find(|it| it.type_ == "PodScheduled");
            let reason = verdict.and_then(|it| it.reason.as_deref());
            backlog.all += u64::from(reason != Some("SchedulingGated"));
            backlog.stuck += u64::from(reason == Some("Unschedulable"));
        }
        Ok(backlog)
    }

    pub async fn proxy(&self, agent: &Agent, route: &str) -> Result<Response<Body>, FleetError> {
        let (namespace, Agent { pod, port, .. }) = (&self.namespace, agent);
        let url = format!("/api/v1/namespaces/{namespace}/pods/{pod}:{port}/proxy{route}");
        let response = match Request::get(url).body(Body::empty()) {
            Ok(request) => self.client.send(request).await,
            Err(error) => Err(kube::Error::HttpError(error)),
        };
        response.map_err(failed_to("reach it"))
    }

    /// The agents' pods, and the work that keeps them up to date.
    pub fn watch_agents(&self) -> (Store<Pod>, impl Future<Output = ()> + use<>) {
        let (store, writer) = reflector::store();
        let events = watcher(self.pods(), watcher::Config::default().labels(AGENT_LABELS));
        let events = events.modify(Agent::strip).reflect(writer);
        (store, despite_errors(events, "the agents").for_each(async |_| {}))
    }

    /// Each pod that has been given a node and does not run yet, whenever it changes.
    pub fn watch_arrivals(&self) -> impl Stream<Item = Pod> + use<> {
        let bound = watcher::Config::default().fields("status.phase=Pending,spec.nodeName!=");
        despite_errors(watcher(Api::all(self.client.clone()), bound), "the pods that are starting")
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

/// From the API server's cache, which spares etcd.
fn cached() -> ListParams {
    ListParams::default().match_any()
}

fn despite_errors(
    events: impl Stream<Item = watcher::Result<watcher::Event<Pod>>>,
    what: &'static str,
) -> impl Stream<Item = Pod> {
    events.default_backoff().applied_objects().filter_map(move |pod| {
        std::future::ready(
            pod.inspect_err(|error| tracing::warn!("cannot watch {what}: {error}")).ok(),
        )
    })
}
