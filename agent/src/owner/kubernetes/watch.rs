//! Follows the node's pods and its allocatable resources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1 as api;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use tokio::sync::watch::{Receiver, Sender};

use super::{call, convert, namespaces};
use crate::config::Config;
use crate::policy::Backoff;
use crate::policy::pod::{Pod, Pods};

/// For how long a deleted pod is remembered, so that its last records and events get its name.
const KEPT_FOR: Duration = Duration::from_secs(300);

/// How many of a container's runs are remembered. The status tells of only two.
const RUNS: usize = 8;

/// A watch that has died in silence is found out only at its end, and until then no pod is rescued.
const WATCH_SECONDS: u32 = 60;

/// A node's status changes all the time and its allocatable hardly ever, so it is not watched.
const NODE_INTERVAL: Duration = Duration::from_secs(300);
const AFTER_FAILURE: Backoff = Backoff::seconds(2, NODE_INTERVAL.as_secs());

pub fn start(client: &Client, node: &str, config: Receiver<Arc<Config>>) -> Receiver<Arc<Pods>> {
    let publisher = Sender::new(Arc::default());
    tokio::spawn(follow_pods(Api::all(client.clone()), node.to_owned(), publisher.clone()));
    tokio::spawn(follow_node(Api::all(client.clone()), node.to_owned(), publisher.clone()));
    tokio::spawn(namespaces::follow(Api::all(client.clone()), config, publisher.clone()));
    publisher.subscribe()
}

async fn follow_pods(pods: Api<api::Pod>, node: String, publisher: Sender<Arc<Pods>>) {
    let own = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
    let own = own.timeout(WATCH_SECONDS);
    let watch = |config| watcher::watcher(pods.clone(), config).default_backoff().boxed();
    // A list in pages would walk all the cluster's pods, and a node may have thousands that have finished.
    let mut events = watch(own.clone().streaming_lists());
    let (mut book, mut is_away) = (Bookkeeping::default(), false);
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                is_away &= matches!(event, Event::Init);
                publisher.send_modify(|pods| book.enter(Arc::make_mut(pods), event));
            }
            Err(error) if lacks_streaming(&error) => events = watch(own.clone().any_semantic()),
            Err(error) => {
                publisher.send_modify(|it| Arc::make_mut(it).failed_at = Some(Instant::now()));
                if !std::mem::replace(&mut is_away, true) {
                    tracing::warn!("accounting goes on, but the pods cannot be watched: {error}");
                }
            }
        }
    }
}

/// Lists are streamed by default only from Kubernetes 1.34.
fn lacks_streaming(error: &watcher::Error) -> bool {
    use watcher::Error::{WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => {
            status.code == 422 || status.message.contains("RequestWatchProgress")
        }
        _ => false,
    }
}

async fn follow_node(nodes: Api<api::Node>, name: String, publisher: Sender<Arc<Pods>>) {
    let mut rest = None;
    loop {
        let node = call(nodes.get(&name)).await;
        rest = node.is_err().then(|| AFTER_FAILURE.after(rest));
        match node {
            Ok(node) => publisher.send_modify(|pods| {
                let pods = Arc::make_mut(pods);
                pods.allocatable = convert::allocatable(&node);
                pods.max_pods = convert::max_pods(&node);
            }),
            Err(error) => tracing::warn!("cannot read the node {name}: {error}"),
        }
        tokio::time::sleep(rest.unwrap_or(NODE_INTERVAL)).await;
    }
}

#[derive(Default)]
struct Bookkeeping {
    /// The pods that the listing under way has not reached yet.
    unlisted: BTreeSet<String>,
    deleted_at: BTreeMap<String, Instant>,
}

impl Bookkeeping {
    fn enter(&mut self, pods: &mut Pods, event: Event<api::Pod>) {
        match event {
            Event::Init => self.unlisted = pods.by_uid.keys().cloned().collect(),
            Event::InitApply(pod) | Event::Apply(pod) => drop(self.update(pods, &pod)),
            Event::Delete(pod) => {
                let uid = self.update(pods, &pod);
                self.mark_deleted(pods, uid);
            }
            Event::InitDone => {
                pods.is_listed = true;
                std::mem::take(&mut self.unlisted)
                    .into_iter()
                    .for_each(|uid| self.mark_deleted(pods, uid));
            }
        }
        for (uid, _) in self.deleted_at.extract_if(.., |_, at| at.elapsed() > KEPT_FOR) {
            pods.by_uid.remove(&uid);
        }
    }

    fn update(&mut self, pods: &mut Pods, pod: &api::Pod) -> String {
        let (uid, mut pod) = convert::pod(pod);
        // Any pod can claim to be a mirror, but none can displace one that is there.
        let is_taken = |it: &Arc<Pod>| (&it.namespace, &it.name) != (&pod.namespace, &pod.name);
        let uid = if pods.by_uid.get(&uid).is_some_and(is_taken) { pod.uid.clone() } else { uid };
        let known = pods.by_uid.get(&uid);
        for container in &mut pod.containers {
            let earlier = known.and_then(|known| known.container(&container.name));
            for id in earlier.into_iter().flat_map(|earlier| &earlier.ids) {
                if container.ids.len() < RUNS && !container.ids.contains(id) {
                    container.ids.push(id.clone());
                }
            }
        }
        self.unlisted.remove(&uid);
        // The mirror of a static pod comes back.
        self.deleted_at.remove(&uid);
        pods.by_uid.insert(uid.clone(), Arc::new(pod));
        uid
    }

    fn mark_deleted(&mut self, pods: &mut Pods, uid: String) {
        if let Some(pod) = pods.by_uid.get_mut(&uid) {
            *pod = Arc::new(Pod { is_over: true, ..Pod::clone(pod) });
            self.deleted_at.entry(uid).or_insert_with(Instant::now);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn running(uid: &str, id: &str) -> api::Pod {
        let status = json!({ "name": "app", "containerID": format!("containerd://{id}") });
        let pod = json!({
            "metadata": { "uid": uid },
            "spec": { "containers": [{ "name": "app" }] },
            "status": { "containerStatuses": [status] },
        });
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn a_pod_that_copies_a_mirror_s_hash_does_not_take_its_place() {
        let (mut book, mut pods) = (Bookkeeping::default(), Pods::default());
        for name in ["etcd", "impostor"] {
            let annotations = json!({ "kubernetes.io/config.mirror": "abc" });
            let pod =
                json!({ "metadata": { "uid": name, "name": name, "annotations": annotations } });
            book.enter(&mut pods, Event::Apply(serde_json::from_value(pod).unwrap()));
        }
        assert_eq!((&*pods.by_uid["abc"].name, pods.by_uid.len()), ("etcd", 2));
    }

    #[test]
    fn earlier_runs_and_pods_that_went_during_an_outage_keep_their_names() {
        let (mut book, mut pods) = (Bookkeeping::default(), Pods::default());
        let before = [Event::Apply(running("gone", "1")), Event::Apply(running("kept", "2"))];
        let relisted = [Event::Init, Event::InitApply(running("kept", "3")), Event::InitDone];
        before.into_iter().chain(relisted).for_each(|event| book.enter(&mut pods, event));

        let [gone, kept] = ["gone", "kept"].map(|uid| &pods.by_uid[uid]);
        assert!(gone.is_over && !kept.is_over);
        assert_eq!(kept.containers[0].ids, ["3", "2"]);
    }
}
