//! Giving the containers of pods what their annotations ask for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cgwarden_common::model::{CgroupPath, Limit, Size};
use serde_json::json;
use tokio::task::JoinHandle;

use super::Tenant;
use crate::policy::autoscale::Scaling;
use crate::policy::pod::PodRefusal;
use crate::policy::{AutoPolicy, Backoff, Change, Spec};
use crate::runtime::manager::node::log_unstored;
use crate::runtime::manager::state::{Managed, State};
use crate::runtime::manager::submission::Submission;
use crate::runtime::manager::{Node, Outcome, Role};
use crate::store::{Container, Event, EventKind, Origin};

const CAUSE: &str = "its pod's annotations";

const AFTER_REFUSAL: Backoff = Backoff::seconds(10, 640);

/// What has been done about each container, by its pod's UID and its name. That outlasts the
/// container's restarts, as its size does.
#[derive(Default)]
pub struct Annotations {
    memories: BTreeMap<(String, String), Memory>,
    /// Whether the pods that an earlier daemon may have served have all been seen.
    has_caught_up: bool,
}

struct Memory {
    /// The size that it was first seen with, which is its floor.
    first: Size,
    /// The profile that it has been given. It gets each only once, and moves on from there.
    profile: Option<Size>,
    /// The attempt to give it a profile, which ends with that profile if it succeeds.
    attempt: Option<JoinHandle<Option<Size>>>,
    /// When the last attempt failed, and the rest that follows it.
    failure: Option<(Instant, Duration)>,
    complaint: Option<PodRefusal>,
}

#[derive(Default)]
struct Wanted {
    profile: Option<Size>,
    autoscale: Option<Scaling>,
}

impl Annotations {
    pub async fn follow(&mut self, node: &Arc<Node>) {
        let Some(cluster) = node.setup.cluster.as_ref().filter(|_| !node.state().paused) else {
            return;
        };
        let pods = cluster.latest();
        self.memories.retain(|(uid, _), _| pods.by_uid.get(uid).is_some_and(|pod| !pod.is_over));
        let tenants: Vec<_> = {
            let state = node.state();
            let concerned = state.tenancy.tenants.iter().filter(|(cgroup, tenant)| {
                !tenant.pod.annotations.is_empty() || state.containers.contains_key(cgroup)
            });
            concerned.map(|(cgroup, tenant)| (cgroup.clone(), tenant.clone())).collect()
        };
        for (cgroup, tenant) in tenants {
            self.serve(node, cgroup, tenant).await;
        }
        self.has_caught_up = node.state().knows_pods;
    }

    async fn serve(&mut self, node: &Arc<Node>, cgroup: CgroupPath, tenant: Tenant) {
        let key = (tenant.uid.clone(), tenant.container.name.clone());
        let stored = node.state().containers.get(&cgroup).map(|it| it.stored.clone());
        let is_new = !self.memories.contains_key(&key);
        let memory =
            self.memories.entry(key).or_insert_with(|| Memory::of(&tenant, stored.as_ref()));
        let wanted = node.state().wanted(&tenant, &memory.first);

        let complaint = wanted.as_ref().err().cloned();
        if std::mem::replace(&mut memory.complaint, complaint.clone()) != complaint
            && let Some(why) = complaint
        {
            let reason = format!("{CAUSE}: cannot manage {cgroup}: {why}");
            let cgroup = Some(cgroup.clone());
            node.record(Event { kind: EventKind::Refused, cgroup, reason, readings: json!({}) })
                .await;
        }
        let wanted = wanted.ok().flatten();
        if wanted.is_none() && stored.as_ref().is_none_or(|it| it.origin <= Origin::Autoscale) {
            if stored.is_some_and(|it| it.version > 0) {
                node.release(&cgroup, "no annotation opts it in any more").await;
            }
            return;
        }

        let Wanted { profile, autoscale } = wanted.unwrap_or_default();
        // An earlier daemon has given it its profile, and it may have grown since.
        let is_moving_on = stored.is_some() || tenant.container.has_restarted;
        if is_new && !self.has_caught_up && is_moving_on && tenant.pod.is_edited {
            memory.profile.clone_from(&profile);
        }
        node.adopt(&cgroup, &tenant, AutoPolicy { autoscale, ..AutoPolicy::default() }).await;
        memory.hear_outcome().await;
        match profile {
            None => memory.profile = None,
            Some(size) if memory.is_due(&size) => {
                let is_quiet = memory.failure.is_some();
                memory.attempt =
                    Some(tokio::spawn(give(Arc::clone(node), cgroup, tenant, size, is_quiet)));
            }
            Some(_) => {}
        }
    }
}

/// It does not wait in line, where a pod could hold back every rescue by asking for too much.
async fn give(
    node: Arc<Node>,
    cgroup: CgroupPath,
    tenant: Tenant,
    profile: Size,
    is_quiet: bool,
) -> Option<Size> {
    let change = Change { base: Some(profile.resolved()), ..Change::default() };
    let submission = Submission {
        cgroup_id: Some(tenant.cgroup_id),
        is_quiet,
        ..Submission::new(cgroup, change.into(), Origin::Annotation, CAUSE)
    };
    let complain = |error: &_| tracing::warn!("cannot give {} its profile: {error}", tenant.name());
    let decision = node.submit(submission).await.inspect_err(complain).ok()?;
    matches!(decision.outcome, Outcome::Applied | Outcome::Planned).then_some(profile)
}

impl Memory {
    /// After a restart of the daemon, the stored floor stands for the first size.
    fn of(tenant: &Tenant, stored: Option<&Container>) -> Self {
        let floors = stored.and_then(|it| it.spec.conduct.autoscale.as_ref()).map(|it| &it.min);
        let floors = floors.into_iter().flat_map(|min| min.iter());
        let limits = floors.map(|(of, floor)| (of, Limit::At(floor))).collect();
        let first = tenant.spec.size.with(&Size { limits, ..Size::default() });
        Self { first, profile: None, attempt: None, failure: None, complaint: None }
    }

    async fn hear_outcome(&mut self) {
        let Some(attempt) = self.attempt.take_if(|it| it.is_finished()) else { return };
        match attempt.await {
            Ok(given @ Some(_)) => (self.profile, self.failure) = (given, None),
            _ => {
                let rest = AFTER_REFUSAL.after(self.failure.map(|(_, rest)| rest));
                self.failure = Some((Instant::now(), rest));
            }
        }
    }

    fn is_due(&self, profile: &Size) -> bool {
        self.profile.as_ref() != Some(profile)
            && self.attempt.is_none()
            && self.failure.is_none_or(|(at, rest)| at.elapsed() >= rest)
    }
}

impl State {
    fn wanted(&self, tenant: &Tenant, first: &Size) -> Result<Option<Wanted>, PodRefusal> {
        let (config, Tenant { pod, container, .. }) = (&self.config, tenant);
        let opt_in = config.pods.opt_in(pod, container, &config.catalog, self.ledger.capacity())?;
        let Some(opt_in) = opt_in else { return Ok(None) };
        Ok(Some(Wanted { autoscale: opt_in.scaling(container, first)?, profile: opt_in.profile }))
    }
}

impl Node {
    /// Manages a container as it is, with this conduct, unless it is being changed.
    async fn adopt(self: &Arc<Self>, cgroup: &CgroupPath, tenant: &Tenant, conduct: AutoPolicy) {
        let bounds = conduct.autoscale.as_ref().map_or_else(
            || "without autoscaling".to_owned(),
            |it| format!("with limits from {} to {}", it.min, it.max),
        );
        let readings = json!({ "autoscale": conduct.autoscale });
        {
            let mut state = self.state();
            let new = Container {
                cgroup_id: Some(tenant.cgroup_id),
                origin: Origin::Annotation,
                spec: Spec { conduct: conduct.clone(), ..tenant.spec.clone() },
                version: 1,
                ..Container::default()
            };
            match state.containers.get_mut(cgroup) {
                Some(it) if it.is_changing() || it.stored.spec.conduct == conduct => return,
                Some(managed) => managed.stored.spec.conduct = conduct,
                None => drop(state.containers.insert(cgroup.clone(), Managed::new(new))),
            }
        }
        self.changes.send_replace(());
        let is_real = self.setup.role == Role::Daemon;
        let event = Event {
            kind: if is_real { EventKind::Adopted } else { EventKind::DryRun },
            cgroup: Some(cgroup.clone()),
            reason: format!("{CAUSE}: {cgroup} is managed, {bounds}"),
            readings,
        };
        self.commit(event).await.unwrap_or_else(log_unstored);
    }
}
