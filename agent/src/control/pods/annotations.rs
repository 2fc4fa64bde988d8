//! Giving the containers of pods what their annotations ask for.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Limit, Nanos, Size};
use serde_json::json;

use super::{NodePods, PodContainer};
use crate::control::container::Container;
use crate::control::replies::Answer;
use crate::control::request::Request;
use crate::control::{CgroupKey, ContainerState, Controller, Origin, Role};
use crate::event::EventKind;
use crate::policy::autoscale::Scaling;
use crate::policy::pod::PodRefusal;
use crate::policy::{AutoPolicy, Backoff, Change, Refusal, Retry, Spec};

const CAUSE: &str = "its pod's annotations";

const AFTER_REFUSAL: Backoff = Backoff::seconds(10, 640);

#[derive(Default)]
pub struct Annotations {
    /// By the pod's UID and the container's name. That outlasts its restarts, as its size does.
    progress: BTreeMap<(String, String), Progress>,
    /// Whether the pods that an earlier daemon may have served have all been seen.
    has_caught_up: bool,
}

/// What has been done about one container.
struct Progress {
    /// The size that it was first seen with, which is its floor.
    first: Size,
    /// The profile that it has been given. It gets each only once, and moves on from there.
    profile: Option<Size>,
    /// The profile that is being given, and to which cgroup.
    requested: Option<(CgroupPath, Size)>,
    retry: Retry,
    /// What was last reported to be wrong with its annotations.
    mistake: Option<PodRefusal>,
}

/// What the annotations ask for.
#[derive(Default)]
struct Wanted {
    profile: Option<Size>,
    autoscale: Option<Scaling>,
}

impl Progress {
    /// After a restart of the daemon, the stored floor stands for the first size.
    fn new(running: &PodContainer, stored: Option<&ContainerState>) -> Self {
        let floors = stored.and_then(|it| it.spec.policy.autoscale.as_ref()).map(|it| &it.min);
        let floors = floors.into_iter().flat_map(|min| min.iter());
        let limits = floors.map(|(of, floor)| (of, Limit::At(floor))).collect();
        let first = running.spec.size.with(&Size { limits, ..Size::default() });
        Self { first, profile: None, requested: None, retry: Retry::default(), mistake: None }
    }
}

impl NodePods {
    /// Takes the answer to a request for a profile. Says whether it is worth an event.
    pub fn answered(&mut self, cgroup: &CgroupPath, answer: &Answer, now: Nanos) -> bool {
        let is_for_it =
            |it: &&mut Progress| it.requested.as_ref().is_some_and(|(of, _)| of == cgroup);
        let Some(progress) = self.annotations.progress.values_mut().find(is_for_it) else {
            return true;
        };
        let (requested, is_first) = (progress.requested.take(), !progress.retry.has_failed());
        match answer {
            Answer::Applied => {
                (progress.profile, progress.retry) =
                    (requested.map(|(_, size)| size), Retry::default());
                true
            }
            Answer::Refused(Refusal::Paused) => false,
            _ => {
                progress.retry.fail(now, AFTER_REFUSAL);
                is_first
            }
        }
    }
}

impl Controller {
    pub(in crate::control) fn follow_annotations(&mut self) {
        if self.pause.is_on() {
            return;
        }
        let NodePods { latest, running, annotations, .. } = &mut self.pods;
        annotations
            .progress
            .retain(|(uid, _), _| latest.by_uid.get(uid).is_some_and(|pod| !pod.is_over));
        let concerned = running.iter().filter(|(cgroup, it)| {
            !it.pod.annotations.is_empty() || self.containers.contains_key(cgroup)
        });
        for (cgroup, running) in
            Vec::from_iter(concerned.map(|(cgroup, it)| (cgroup.clone(), it.clone())))
        {
            let name = (running.uid.clone(), running.container.name.clone());
            let known = self.pods.annotations.progress.remove(&name);
            let is_new = known.is_none();
            let mut progress =
                known.unwrap_or_else(|| Progress::new(&running, self.state_of(&cgroup)));
            let request = self.follow_container(&cgroup, &running, &mut progress, is_new);
            self.pods.annotations.progress.insert(name, progress);
            if let Some(request) = request {
                self.submit_to(&CgroupKey { path: cgroup, id: running.cgroup_id }, request);
            }
        }
        self.pods.annotations.has_caught_up = self.pods.are_known;
    }

    /// Returns the request for its profile, if that is due.
    fn follow_container(
        &mut self,
        cgroup: &CgroupPath,
        running: &PodContainer,
        progress: &mut Progress,
        is_new: bool,
    ) -> Option<Request> {
        let wanted = self.wanted(running, &progress.first);
        let mistake = wanted.as_ref().err().cloned();
        if std::mem::replace(&mut progress.mistake, mistake.clone()) != mistake
            && let Some(why) = mistake
        {
            self.report(
                EventKind::Refused,
                cgroup,
                format!("{CAUSE}: cannot manage {cgroup}: {why}"),
                json!({}),
            );
        }
        let (wanted, container) = (wanted.ok().flatten(), self.containers.get(cgroup));
        if wanted.is_none() && container.is_none_or(|it| !it.is_manual()) {
            if container.is_some_and(|it| it.is_sized() && it.is_idle()) {
                self.release(cgroup, "no annotation opts it in any more");
            }
            return None;
        }

        let Wanted { profile, autoscale } = wanted.unwrap_or_default();
        // An earlier daemon has given it its profile, and it may have grown since.
        let was_served =
            (container.is_some() || running.container.has_restarted) && running.pod.is_edited;
        if is_new && !self.pods.annotations.has_caught_up && was_served {
            progress.profile.clone_from(&profile);
        }
        self.adopt(cgroup, running, AutoPolicy { autoscale, ..AutoPolicy::default() });
        let Some(profile) = profile else {
            progress.profile = None;
            return None;
        };
        let is_given = progress.profile.as_ref() == Some(&profile) || progress.requested.is_some();
        if is_given || !progress.retry.is_due(self.now) {
            return None;
        }
        // It does not wait in line, where a pod could hold back every rescue by asking for too much.
        let change = Change { base: Some(profile.resolved()), ..Change::default() };
        progress.requested = Some((cgroup.clone(), profile));
        Some(Request::new(Origin::Annotation, CAUSE, change))
    }

    fn wanted(&self, running: &PodContainer, first: &Size) -> Result<Option<Wanted>, PodRefusal> {
        let (config, PodContainer { pod, container, .. }) = (&self.config, running);
        let opt_in = config.pods.opt_in(pod, container, &config.catalog, self.ledger.capacity())?;
        let Some(opt_in) = opt_in else { return Ok(None) };
        Ok(Some(Wanted { autoscale: opt_in.scaling(container, first)?, profile: opt_in.profile }))
    }

    /// Manages a container as it is, under this policy, unless it is being changed.
    fn adopt(&mut self, cgroup: &CgroupPath, running: &PodContainer, policy: AutoPolicy) {
        match self.containers.get_mut(cgroup) {
            Some(it) if !it.is_idle() || it.spec().policy == policy => return,
            Some(container) => container.amend(|spec| spec.policy = policy.clone()),
            None => {
                let state = ContainerState {
                    cgroup_id: Some(running.cgroup_id),
                    origin: Origin::Annotation,
                    spec: Spec { policy: policy.clone(), ..running.spec.clone() },
                    version: 1,
                    ..ContainerState::default()
                };
                self.containers.insert(cgroup.clone(), Container::new(state));
            }
        }
        self.touch(cgroup);
        let bounds = policy.autoscale.as_ref().map_or_else(
            || "without autoscaling".to_owned(),
            |it| format!("with limits from {} to {}", it.min, it.max),
        );
        let kind =
            if self.host.role == Role::Daemon { EventKind::Adopted } else { EventKind::DryRun };
        let reason = format!("{CAUSE}: {cgroup} is managed, {bounds}");
        self.report(kind, cgroup, reason, json!({ "autoscale": policy.autoscale }));
    }
}
