//! The two things that the agent writes to a pod: a container's size, and what that was at first.

use cgwarden_common::model::{Amount, Resources, Size};
use k8s_openapi::api::core::v1 as api;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{CallError, Cluster, Lane};
use crate::policy::pod::{Container, FirstSize, Kind, Pod};

/// The strategic merge patch that gives `container` the size `to`.
pub fn resize_patch(container: &Container, to: &Size) -> Value {
    let list = if container.kind == Kind::Sidecar { "initContainers" } else { "containers" };
    let resources = json!({
        "requests": differences(&container.size.requests, &to.requests),
        "limits": differences(&container.size.limits, &to.limits),
    });
    json!({ "spec": { list: [{ "name": container.name, "resources": resources }] } })
}

/// The quantities of `to` that are not those of `from`.
fn differences<A: Amount + PartialEq>(from: &Resources<A>, to: &Resources<A>) -> Value {
    let changed = to.iter().filter(|(of, amount)| from.get(of) != Some(*amount));
    changed.map(|(of, amount)| (of.to_string(), amount.spell(&of))).collect()
}

fn params(dry_run: bool) -> PatchParams {
    PatchParams { field_manager: Some("cgwarden".into()), dry_run, ..PatchParams::default() }
}

impl Cluster {
    fn pods_beside(&self, pod: &Pod) -> Api<api::Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace)
    }

    /// The patch carries the pod's version, so a decision on a spec that has since changed fails.
    pub(super) async fn resize(
        &self,
        lane: Lane,
        (pod, container): (&Pod, &Container),
        to: &Size,
    ) -> Result<(), CallError> {
        let mut patch = resize_patch(container, to);
        patch["metadata"] = json!({ "resourceVersion": pod.resource_version });
        let (pods, patch) = (self.pods_beside(pod), Patch::Strategic(patch));
        self.call_in(lane, pods.patch_resize(&pod.name, &params(false), &patch)).await.map(drop)
    }

    /// Whether that would be admitted. It changes nothing.
    pub(super) async fn admits(
        &self,
        lane: Lane,
        (pod, container): (&Pod, &Container),
        to: &Size,
    ) -> Result<bool, CallError> {
        let (pods, patch) = (self.pods_beside(pod), Patch::Strategic(resize_patch(container, to)));
        match self.call_in(lane, pods.patch_resize(&pod.name, &params(true), &patch)).await {
            Err(error) if error.is_denial() => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// The size that `container` had when this was first asked. A note that fails is made at its next resize.
    pub(super) fn first_size(&self, pod: &Pod, container: &Container) -> Size {
        let (mut sizes, pods) = (self.first_sizes.lock(), self.latest());
        sizes.retain(|(uid, _), _| pods.by_uid.contains_key(uid));
        let first = sizes.entry((pod.uid.clone(), container.name.clone()));
        first.or_insert_with(|| container.size.clone()).clone()
    }

    /// Has that noted in its pod, unless a size is. Nothing waits for that.
    pub(super) fn note_first_size(&self, pod: &Pod, container: &Container, first: Size) {
        let key = FirstSize::annotation(&container.name);
        let Some(key) = key.filter(|_| FirstSize::of(pod, container).is_none()) else { return };
        let annotations = json!({ key: FirstSize(first).to_string() });
        let patch =
            Patch::Merge(json!({ "metadata": { "uid": pod.uid, "annotations": annotations } }));
        let (cluster, pods, name) = (self.clone(), self.pods_beside(pod), pod.name.clone());
        self.runtime.spawn(async move {
            let noted =
                cluster.call_in(Lane::Resize, pods.patch(&name, &params(false), &patch)).await;
            if let Err(error) = noted {
                tracing::warn!("the first size of the pod {name} is not noted in it: {error}");
            }
        });
    }
}
