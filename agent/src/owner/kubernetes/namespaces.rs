//! Follows the annotations of the cluster's namespaces, with which all their pods opt in.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Error, Event};
use kube::{Api, ResourceExt};
use tokio::sync::watch::{Receiver, Sender};

use super::convert;
use crate::config::Config;
use crate::policy::pod::{Annotations, Pods};

type Annotated = BTreeMap<String, Annotations>;

pub async fn follow(
    namespaces: Api<Namespace>,
    mut config: Receiver<Arc<Config>>,
    publisher: Sender<Arc<Pods>>,
) {
    if config.wait_for(|it| it.pods.control).await.is_err() {
        return;
    }
    let events = watcher::watcher(namespaces, watcher::Config::default().any_semantic());
    let (mut events, mut known) = (pin!(events.default_backoff()), Annotated::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => {
                known.clear();
                continue;
            }
            Ok(Event::InitApply(namespace)) => {
                enter(&mut known, &namespace);
                continue;
            }
            Ok(Event::Apply(namespace)) => enter(&mut known, &namespace),
            Ok(Event::Delete(namespace)) => drop(known.remove(&namespace.name_any())),
            Ok(Event::InitDone) => {}
            // An account that may not list them still serves the pods that opt in themselves.
            Err(Error::InitialListFailed(kube::Error::Api(status)))
                if status.code == 403 && publisher.borrow().namespaces.is_none() =>
            {
                tracing::warn!("no namespace can opt in: {}", status.message);
            }
            Err(_) => continue,
        }
        if publisher.borrow().namespaces.as_ref() != Some(&known) {
            publisher.send_modify(|pods| Arc::make_mut(pods).namespaces = Some(known.clone()));
        }
    }
}

fn enter(known: &mut Annotated, namespace: &Namespace) {
    match convert::annotations(&namespace.metadata) {
        none if none.is_empty() => known.remove(&namespace.name_any()),
        some => known.insert(namespace.name_any(), some),
    };
}
