//! Resizing a container through `pods/resize`. Accepted is not applied, so it is confirmed in the
//! pod's status and in the cgroup.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cgwarden_common::model::{Amount, Limit, Resource, Resources, Size};
use k8s_openapi::api::core::v1 as api;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout_at};

use super::{CallError, Cluster, call};
use crate::kernel::cgroupfs::Control;
use crate::policy::pod::{Container, Hitch, Kind, Pod, PodRefusal};

/// How often the watch's copy of the pod, and the cgroup, are looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

const FIRST_RETRY: Duration = Duration::from_millis(250);

/// The time at the end that is kept for taking a request back.
const REVERT_TIME: Duration = Duration::from_secs(3);

/// A resize of one container of a pod.
#[derive(Debug, Serialize, Deserialize)]
pub struct PodChange {
    uid: String,
    container: String,
    running_id: Option<String>,
    /// What its spec said when this was planned.
    asked: Size,
    from: Size,
    to: Size,
    types: BTreeSet<Resource>,
}

impl PodChange {
    pub fn plan(
        cluster: &Cluster,
        uid: &str,
        container: &str,
        change: &Size,
    ) -> Result<Self, PodRefusal> {
        let (pod, container) = find(cluster, uid, container)?;
        Ok(Self {
            uid: uid.to_owned(),
            from: pod.size_of(&container).clone(),
            to: pod.resized(&container, change)?,
            types: change.types(),
            asked: container.size,
            container: container.name,
            running_id: container.running_id,
        })
    }

    /// The new size of the types that it changes.
    pub fn changed(&self) -> Size {
        self.to.only(&self.types)
    }

    /// Blocks until about `deadline`. A request that fails is taken back, unless that could kill.
    pub fn apply(
        &self,
        cluster: &Cluster,
        controls: &[(Resource, Control)],
        deadline: Instant,
    ) -> Result<(), PodRefusal> {
        let left = deadline.saturating_duration_since(Instant::now());
        let confirm_by = deadline - REVERT_TIME.min(left / 2);
        let attempt = async {
            match self.request(cluster, &self.asked, &self.to, confirm_by).await {
                Err(refusal @ PodRefusal::Unapplied(_)) => {
                    return Err(PodRefusal::StillAsked(refusal.into()));
                }
                requested => requested?,
            }
            let Err(refusal) = self.confirm(cluster, controls, confirm_by).await else {
                return Ok(());
            };
            let [from, to] = [&self.from, &self.to].map(|it| it.limits.get(&Resource::Memory));
            let may_have_grown = matches!(refusal, PodRefusal::Unapplied(_)) && to > from;
            let is_gone = matches!(refusal, PodRefusal::Overtaken | PodRefusal::Unknown);
            let is_undone = is_gone
                || !may_have_grown
                    && self.request(cluster, &self.to, &self.from, deadline).await.is_ok();
            Err(if is_undone { refusal } else { PodRefusal::StillAsked(refusal.into()) })
        };
        let cut_short = || Err(PodRefusal::Unanswered("the daemon is stopping".to_owned()));
        cluster.block_on(attempt).unwrap_or_else(cut_short)
    }

    /// Changes the spec, and waits until the watch shows that. The patch carries the pod's version,
    /// so a decision on a spec that has since changed fails.
    async fn request(
        &self,
        cluster: &Cluster,
        from: &Size,
        to: &Size,
        deadline: Instant,
    ) -> Result<(), PodRefusal> {
        let (mut delay, mut is_accepted, mut unanswered) = (FIRST_RETRY, false, 0);
        let mut failure = "it did not answer in time".to_owned();
        let attempts = async {
            loop {
                let (pod, container) = find(cluster, &self.uid, &self.container)?;
                if container.size == *to {
                    return Ok(());
                } else if container.size != *from {
                    return Err(PodRefusal::Overtaken);
                } else if is_accepted {
                    sleep(POLL_INTERVAL).await;
                    continue;
                }
                unanswered += 1;
                let answer = self.patch(cluster, &pod, &container, to).await;
                unanswered -= u32::from(!answer.as_ref().is_err_and(CallError::is_unanswered));
                match answer {
                    Ok(()) => is_accepted = true,
                    // The kubelet's reports change the version too.
                    Err(error) if error.is_passing() || error.code == CallError::CONFLICT => {
                        failure = error.message;
                        sleep(delay).await;
                        delay *= 2;
                    }
                    Err(error) => return Err(PodRefusal::Api(error.message)),
                }
            }
        };
        match timeout_at(deadline.into(), attempts).await {
            Ok(outcome) => outcome,
            Err(_) if is_accepted => Err(PodRefusal::Unapplied(String::new())),
            Err(_) if unanswered > 0 => Err(PodRefusal::Unanswered(failure)),
            Err(_) => Err(PodRefusal::Api(failure)),
        }
    }

    async fn patch(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        container: &Container,
        to: &Size,
    ) -> Result<(), CallError> {
        let list = if container.kind == Kind::Sidecar { "initContainers" } else { "containers" };
        let resources = json!({
            "requests": differences(&container.size.requests, &to.requests),
            "limits": differences(&container.size.limits, &to.limits),
        });
        let patch = Patch::Strategic(json!({
            "metadata": { "resourceVersion": pod.resource_version },
            "spec": { list: [{ "name": container.name, "resources": resources }] },
        }));
        let pods: Api<api::Pod> = Api::namespaced(cluster.client.clone(), &pod.namespace);
        let params = PatchParams { field_manager: Some("cgwarden".into()), ..<_>::default() };
        call(pods.patch_resize(&pod.name, &params, &patch)).await.map(drop)
    }

    async fn confirm(
        &self,
        cluster: &Cluster,
        controls: &[(Resource, Control)],
        deadline: Instant,
    ) -> Result<(), PodRefusal> {
        loop {
            let (pod, container) = find(cluster, &self.uid, &self.container)?;
            let is_reported = container.actual.as_ref() == Some(&self.to);
            // The cgroup of an earlier run shows nothing any more.
            let has_restarted = container.running_id != self.running_id;
            if is_reported && (has_restarted || controls.iter().all(|(of, it)| self.holds(of, it)))
            {
                return Ok(());
            }
            match pod.hitch.clone() {
                _ if container.size != self.to => return Err(PodRefusal::Overtaken),
                Some(Hitch::Infeasible(why)) => return Err(PodRefusal::Infeasible(why)),
                _ if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
                Some(Hitch::Deferred(why)) => return Err(PodRefusal::Deferred(why)),
                Some(Hitch::InProgress(why)) if !why.is_empty() => {
                    return Err(PodRefusal::Unapplied(format!(": {why}")));
                }
                _ => return Err(PodRefusal::Unapplied(String::new())),
            }
        }
    }

    /// systemd rounds a quota up to 10m, and a kubelet may be told to set none.
    fn holds(&self, resource: &Resource, control: &Control) -> bool {
        match (resource, self.to.limits.get(resource), control.limit()) {
            (_, None, _) | (Resource::Cpu, _, Ok(Limit::Unlimited)) => true,
            (Resource::Cpu, Some(Limit::At(wanted)), Ok(Limit::At(found))) => {
                found.abs_diff(wanted) < 10
            }
            (_, Some(wanted), found) => found.is_ok_and(|found| found == control.rounded(wanted)),
        }
    }
}

fn find(cluster: &Cluster, uid: &str, name: &str) -> Result<(Arc<Pod>, Container), PodRefusal> {
    let pod = cluster.latest().by_uid.get(uid).filter(|pod| !pod.is_over).cloned();
    let container = pod.as_ref().and_then(|pod| pod.container(name).cloned());
    pod.zip(container).ok_or(PodRefusal::Unknown)
}

/// The quantities of `to` that are not those of `from`.
fn differences<A: Amount + PartialEq>(from: &Resources<A>, to: &Resources<A>) -> Value {
    let changed = to.iter().filter(|(of, amount)| from.get(of) != Some(*amount));
    changed.map(|(of, amount)| (of.to_string(), amount.spell(&of))).collect()
}
