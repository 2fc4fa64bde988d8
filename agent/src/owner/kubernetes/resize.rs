//! Resizing a container through `pods/resize`. Accepted is not applied, so it is confirmed in the
//! cgroups of the container and its pod, and in the pod's status.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cgwarden_common::model::{Bytes, Limit, Nanos, Resource, Resources, Size};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout_at};

use super::{CallError, Cluster, Lane};
use crate::kernel::cgroupfs::Control;
use crate::policy::pod::{Container, Pod, PodRefusal, ResizeCondition};

/// How often the watch's copy of the pod, and the cgroup, are looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(2);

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
    #[serde(default)]
    pub tolerance: Option<Nanos>,
}

/// The files that show a resize.
pub struct Files {
    /// Those of the types that it changes.
    pub changed: Vec<(Resource, Control)>,
    pub memory: Option<Control>,
    pub pod_memory: Option<Control>,
}

impl Files {
    /// Whether the container is held back by a brake, and so waits for a rescue.
    fn is_braked(&self) -> bool {
        let usage_and_brake = |it: &Control| Some((it.memory_usage().ok()?, it.high()?));
        self.memory
            .as_ref()
            .and_then(usage_and_brake)
            .is_some_and(|(usage, high)| usage > Bytes(high))
    }
}

impl PodChange {
    pub fn plan(
        uid: &str,
        pod: &Pod,
        container: Container,
        change: &Size,
    ) -> Result<Self, PodRefusal> {
        Ok(Self {
            uid: uid.to_owned(),
            from: pod.size_of(&container).clone(),
            to: pod.resized(&container, change)?,
            types: change.types(),
            tolerance: container.tolerance,
            asked: container.size,
            container: container.name,
            running_id: container.running_id,
        })
    }

    /// The new size of the types that it changes.
    pub fn changed(&self) -> Size {
        self.to.only(&self.types)
    }

    fn memory_limits(&self) -> [Option<Limit<u64>>; 2] {
        [&self.from, &self.to].map(|it| it.limits.get(&Resource::Memory))
    }

    pub fn grows_memory(&self) -> bool {
        let [from, to] = self.memory_limits();
        to > from
    }

    pub fn rise_of_requests(&self) -> Resources {
        self.rise(|size, of| size.requests.get(of))
    }

    pub fn rise_of_limits(&self) -> Resources {
        self.rise(|size, of| size.limits.get(of)?.amount())
    }

    fn rise(&self, amount: fn(&Size, &Resource) -> Option<u64>) -> Resources {
        let rise = |of: &Resource| {
            Some((of.clone(), amount(&self.to, of)?.checked_sub(amount(&self.from, of)?)?))
        };
        self.types.iter().filter_map(rise).collect()
    }

    pub fn changed_requests(&self) -> impl Iterator<Item = &Resource> {
        self.types.iter().filter(|of| self.from.requests.get(of) != self.to.requests.get(of))
    }

    /// The memory limit that it leaves to the pod's own cgroup, if it moves that. Any other resize that
    /// is under way counts as `pending` says.
    pub fn pod_limit(&self, cluster: &Cluster, pending: fn(u64, u64) -> u64) -> Option<u64> {
        let ([from, to], (pod, _)) =
            (self.memory_limits(), find(cluster, &self.uid, &self.container).ok()?);
        let with = |size: fn(&Container) -> &Size| {
            let mut pod = Pod::clone(&pod);
            for it in &mut pod.containers {
                it.size =
                    if it.name == self.container { self.to.clone() } else { size(it).clone() };
            }
            pod.memory_limit()
        };
        let actual = with(|it| it.actual.as_ref().unwrap_or(&it.size))?;
        (from != to).then_some(pending(with(|it| &it.size)?, actual))
    }

    /// Blocks until about `deadline`. A request that fails is taken back, unless that could kill.
    pub fn apply(
        &self,
        cluster: &Cluster,
        files: &Files,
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
            let Err(refusal) = self.confirm(cluster, files, confirm_by).await else {
                return Ok(());
            };
            let may_have_grown = matches!(refusal, PodRefusal::Unapplied(_)) && self.grows_memory();
            let is_gone = matches!(refusal, PodRefusal::Overtaken | PodRefusal::Unknown);
            let is_undone = is_gone
                || !may_have_grown
                    && self.request(cluster, &self.to, &self.from, deadline).await.is_ok();
            Err(if is_undone { refusal } else { PodRefusal::StillAsked(refusal.into()) })
        };
        let cut_short = || Err(PodRefusal::Unanswered("the daemon is stopping".to_owned()));
        cluster.block_on(attempt).unwrap_or_else(cut_short)
    }

    /// Changes the spec, and waits until the watch shows that.
    async fn request(
        &self,
        cluster: &Cluster,
        from: &Size,
        to: &Size,
        deadline: Instant,
    ) -> Result<(), PodRefusal> {
        let (mut delay, mut is_accepted, mut unanswered) = (FIRST_RETRY, false, 0);
        let mut failure = "it did not answer in time".to_owned();
        let lane = if self.grows_memory() { Lane::Rescue } else { Lane::Resize };
        let mut outdated = None;
        let attempts = async {
            loop {
                let (pod, container) = find(cluster, &self.uid, &self.container)?;
                if container.size == *to {
                    return Ok(());
                } else if container.size != *from {
                    return Err(PodRefusal::Overtaken);
                } else if is_accepted || outdated.as_ref() == Some(&pod.resource_version) {
                    sleep(POLL_INTERVAL).await;
                    continue;
                }
                unanswered += 1;
                let first = cluster.first_size(&pod, &container);
                let answer = cluster.resize(lane, (&pod, &container), to).await;
                unanswered -= u32::from(!answer.as_ref().is_err_and(CallError::is_unanswered));
                match answer {
                    Ok(()) => {
                        is_accepted = true;
                        cluster.note_first_size(&pod, &container, first);
                    }
                    // The kubelet's reports change the version too.
                    Err(error) if error.code == CallError::CONFLICT => {
                        (failure, outdated) = (error.message, Some(pod.resource_version.clone()));
                    }
                    Err(error) if error.is_denial() => {
                        return Err(cluster
                            .explain_denial(lane, (&pod, &container), to, error.message)
                            .await);
                    }
                    Err(error) if error.is_transient() => {
                        failure = error.message;
                        sleep(delay).await;
                        delay = LAST_RETRY.min(delay * 2);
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

    async fn confirm(
        &self,
        cluster: &Cluster,
        files: &Files,
        deadline: Instant,
    ) -> Result<(), PodRefusal> {
        loop {
            let (pod, container) = find(cluster, &self.uid, &self.container)?;
            if self.is_applied(cluster, &container, files) {
                return Ok(());
            }
            match pod.resize_condition.clone() {
                _ if container.size != self.to => return Err(PodRefusal::Overtaken),
                Some(ResizeCondition::Infeasible(why)) => return Err(PodRefusal::Infeasible(why)),
                Some(ResizeCondition::Deferred(why))
                    if !self.grows_memory() && files.is_braked() =>
                {
                    return Err(PodRefusal::Deferred(why));
                }
                _ if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
                Some(ResizeCondition::Deferred(why)) => return Err(PodRefusal::Deferred(why)),
                Some(ResizeCondition::InProgress(why)) if !why.is_empty() => {
                    return Err(PodRefusal::Unapplied(format!(": {why}")));
                }
                _ => return Err(PodRefusal::Unapplied(String::new())),
            }
        }
    }

    /// Only what was changed is compared, since the status may show more than the spec has.
    fn is_applied(&self, cluster: &Cluster, container: &Container, files: &Files) -> bool {
        let is_reported = container.actual.as_ref().is_some_and(|it| {
            self.types.iter().all(|of| {
                let wanted = self.to.limits.get(of);
                it.requests.get(of) == self.to.requests.get(of)
                    && (wanted.is_none() || it.limits.get(of) == wanted)
            })
        });
        // The cgroup of an earlier run shows nothing any more.
        if container.running_id != self.running_id {
            return is_reported;
        }
        // The status comes a second or so after the files, which a workload that is held back would feel.
        let files_tell_all = self.grows_memory()
            && self.types.len() == 1
            && self.changed_requests().next().is_none();
        let pod_follows = || {
            let wanted = self.pod_limit(cluster, u64::min).zip(files.pod_memory.as_ref());
            wanted.is_none_or(|(it, pod)| {
                pod.limit().is_ok_and(|found| found >= pod.rounded(Limit::At(it)))
            })
        };
        (is_reported || files_tell_all)
            && files.changed.iter().all(|(of, it)| self.holds(of, it))
            && pod_follows()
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
