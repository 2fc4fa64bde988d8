//! Giving the containers of pods what their annotations ask for.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Limit, Nanos, Resource, Resources, Size};
use serde_json::json;

use super::{NodePods, PodContainer};
use crate::control::container::Container;
use crate::control::replies::Answer;
use crate::control::request::Request;
use crate::control::{CgroupKey, ContainerState, Controller, Origin, Role, Terms};
use crate::event::EventKind;
use crate::policy::autoscale::Scaling;
use crate::policy::pod::{self, OptIn, Pod, PodRefusal};
use crate::policy::vector::Vector;
use crate::policy::{AutoPolicy, Backoff, Change, Opening, Refusal, Retry, Spec};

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
#[derive(Default)]
struct Progress {
    /// The size that it was first seen with, which is its floor.
    first: Size,
    /// The profile that it has been given. It gets each only once, and moves on from there.
    profile: Option<Size>,
    /// Whether that is only a guess at what an earlier daemon did, which may have refused it.
    is_guessed: bool,
    /// The profile that is being given, and to which cgroup.
    requested: Option<(CgroupPath, Size)>,
    retry: Retry,
    /// What was last reported to be wrong with its annotations.
    mistake: Option<PodRefusal>,
    moves_requests: bool,
}

/// What the annotations ask for.
#[derive(Default)]
struct Wanted {
    profile: Option<Size>,
    autoscale: Option<Scaling>,
    moves_requests: bool,
}

impl Progress {
    /// Where its pod has no note of the first size, the stored floor stands for that. One above the note
    /// is a limit that someone has raised since.
    fn new(running: &PodContainer, noted: Option<Size>, stored: Option<&ContainerState>) -> Self {
        let floors =
            stored.and_then(|it| it.spec.policy.autoscale.as_ref()).map(|it| it.min.clone());
        let floors = floors.unwrap_or_default();
        let limits = floors.iter().map(|(of, floor)| (of, Limit::At(floor))).collect();
        let unnoted = || running.spec.size.with(&Size { limits, ..Size::default() });
        Self {
            first: noted.map_or_else(unnoted, |it| with_floors(&it, &floors)),
            ..Self::default()
        }
    }

    fn size_with(&self, profile: Option<&Size>) -> Size {
        self.first.with(&profile.cloned().unwrap_or_default().resolved())
    }

    /// The size that it would have without the autoscaler. A guess takes nothing from its first limits.
    fn own(&self) -> Size {
        let first = self.first.limits.iter().filter_map(|(of, it)| Some((of, it.amount()?)));
        let floors = first.filter(|_| self.is_guessed).collect();
        with_floors(&self.size_with(self.profile.as_ref()), &floors)
    }
}

/// `size` with no limit below these.
fn with_floors(size: &Size, floors: &Resources) -> Size {
    let limits =
        size.limits.iter().map(|(of, it)| (of.clone(), it.max(Limit::At(floors.amount(&of)))));
    Size { limits: limits.collect(), requests: size.requests.clone() }
}

impl NodePods {
    /// The requests that a container began with, if they are to follow its need.
    pub fn first_requests(&self, cgroup: &CgroupPath) -> Option<&Resources> {
        let PodContainer { uid, container, .. } = self.running.get(cgroup)?;
        let progress = self.annotations.progress.get(&(uid.clone(), container.name.clone()))?;
        progress.moves_requests.then_some(&progress.first.requests)
    }

    pub(super) fn raise_floors(&mut self, cgroup: &CgroupPath, limits: &Resources) -> Option<()> {
        let PodContainer { uid, container, .. } =
            self.running.get(cgroup).filter(|_| !limits.is_empty())?;
        let progress = self.annotations.progress.get_mut(&(uid.clone(), container.name.clone()))?;
        progress.first = with_floors(&progress.first, limits);
        Some(())
    }

    fn inherited(&self, pod: &Pod) -> Option<&pod::Annotations> {
        self.latest.namespaces.as_ref()?.get(&pod.namespace)
    }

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
                progress.is_guessed = false;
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
        let NodePods { latest, annotations, .. } = &mut self.pods;
        annotations
            .progress
            .retain(|(uid, _), _| latest.by_uid.get(uid).is_some_and(|pod| !pod.is_over));
        let concerned = self.pods.running.iter().filter(|(cgroup, it)| {
            !it.pod.annotations.is_empty()
                || self.pods.inherited(&it.pod).is_some()
                || self.containers.contains_key(cgroup)
        });
        for (cgroup, running) in
            Vec::from_iter(concerned.map(|(cgroup, it)| (cgroup.clone(), it.clone())))
        {
            let name = (running.uid.clone(), running.container.name.clone());
            let known = self.pods.annotations.progress.remove(&name);
            let is_new = known.is_none();
            let mut progress = known.unwrap_or_else(|| {
                let noted = self.config.pods.first_size(&running.pod, &running.container);
                Progress::new(&running, noted, self.state_of(&cgroup))
            });
            let request = self.follow_container(&cgroup, &running, &mut progress, is_new);
            self.pods.annotations.progress.insert(name, progress);
            if let Some(request) = request {
                self.submit_to(&CgroupKey { path: cgroup, id: running.cgroup_id }, request);
            }
        }
        self.pods.annotations.has_caught_up = self.pods.are_known && self.knows_namespaces();
    }

    fn knows_namespaces(&self) -> bool {
        self.pods.latest.namespaces.is_some() || !self.config.pods.control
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
        // A malformed annotation must not release a container that is already managed.
        let is_malformed = matches!(wanted, Err(PodRefusal::Annotation { .. }));
        let (wanted, container) = (wanted.ok().flatten(), self.containers.get(cgroup));
        if is_malformed || wanted.is_none() && !self.knows_namespaces() {
            return None;
        }
        let ceiling = |it: &Wanted| it.autoscale.as_ref()?.max.get(&Resource::Memory);
        if wanted.as_ref().and_then(ceiling).is_none()
            && self.autoscaler.scales_memory(cgroup)
            && self.config.pods.control
            && self.config.pods.check_namespace(&running.pod).is_ok()
            && container.is_some_and(|it| it.spec().opening.is_some())
        {
            // It must not be left with its ceiling for a limit.
            let container = self.touch(cgroup).filter(|it| it.is_idle())?;
            container.amend(|spec| {
                if let Some(scaling) = &mut spec.policy.autoscale {
                    scaling.open = false;
                }
            });
            return None;
        }
        if wanted.is_none() && container.is_none_or(|it| !it.is_manual()) {
            if container.is_some_and(|it| it.is_sized() && it.is_idle()) {
                self.release(cgroup, "no annotation opts it in any more");
            }
            return None;
        }

        let Wanted { profile, autoscale, moves_requests } = wanted.unwrap_or_default();
        progress.moves_requests = moves_requests;
        // An earlier daemon has given it its profile, and it may have grown since.
        let was_served =
            (container.is_some() || running.container.has_restarted) && running.pod.is_edited;
        if is_new && !self.pods.annotations.has_caught_up && was_served {
            (progress.profile, progress.is_guessed) = (profile.clone(), true);
        }
        let (own, due) = (progress.own(), progress.size_with(profile.as_ref()));
        self.adopt(
            cgroup,
            running,
            (&own, &due),
            AutoPolicy { autoscale, ..AutoPolicy::default() },
        );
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

    pub(super) fn opt_in(
        &self,
        pod: &Pod,
        container: &pod::Container,
    ) -> Result<Option<OptIn>, PodRefusal> {
        let (config, none) = (&self.config, pod::Annotations::new());
        let inherited = self.pods.inherited(pod).unwrap_or(&none);
        config.pods.opt_in((pod, inherited), container, &config.catalog, self.ledger.capacity())
    }

    fn wanted(&self, running: &PodContainer, first: &Size) -> Result<Option<Wanted>, PodRefusal> {
        let Some(opt_in) = self.opt_in(&running.pod, &running.container)? else { return Ok(None) };
        let autoscale = opt_in.scaling(&running.container, first)?;
        Ok(Some(Wanted {
            autoscale,
            profile: opt_in.profile,
            moves_requests: opt_in.moves_requests,
        }))
    }

    /// Manages a container under this policy, unless it is being changed. Without the autoscaler it would
    /// have its `own` size, and is `due` another until it has been given its profile.
    fn adopt(
        &mut self,
        cgroup: &CgroupPath,
        running: &PodContainer,
        (own, due): (&Size, &Size),
        policy: AutoPolicy,
    ) {
        let terms = Terms { tolerance: running.container.tolerance, high: None };
        let mut head_start = None;
        match self.containers.get_mut(cgroup) {
            Some(it) if it.state().terms.is_none() && it.spec().policy == policy => {
                it.set_terms(terms);
                self.touch(cgroup);
                return;
            }
            Some(it) if !it.is_idle() || it.spec().policy == policy => return,
            Some(container) => {
                container.set_terms(terms);
                container.amend(|spec| spec.policy = policy.clone());
            }
            None => {
                let mut state = ContainerState {
                    cgroup_id: Some(running.cgroup_id),
                    origin: Origin::Annotation,
                    spec: Spec { policy: policy.clone(), ..running.spec.clone() },
                    version: 1,
                    terms: Some(terms),
                    ..ContainerState::default()
                };
                head_start = self.begin_as_learnt(cgroup, running, (own, due), &mut state);
                self.pods.mirrored.insert(cgroup.clone(), running.spec.size.clone());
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
        if let Some(limit) = head_start {
            self.give_late_head_start(cgroup, limit);
        }
    }

    /// Returns the memory limit that its workload has needed, if it has less. One that has restarted may
    /// have more, as its last run was open, and is then still that.
    fn begin_as_learnt(
        &mut self,
        cgroup: &CgroupPath,
        running: &PodContainer,
        (own, due): (&Size, &Size),
        state: &mut ContainerState,
    ) -> Option<u64> {
        let (of, scaling) = (Resource::Memory, state.spec.policy.autoscale.as_ref()?);
        // An earlier daemon may have given it a profile to whose limit it has risen. A limit at the
        // ceiling shows nothing, as it may be open.
        let is_reached = |of: &Resource| {
            let [own, due, now] = [own, due, &state.spec.size].map(|it| it.limits.get(of));
            let is_at_ceiling = now == scaling.max.get(of).map(Limit::At);
            !self.pods.annotations.has_caught_up && own < due && due <= now && !is_at_ceiling
        };
        let own = own.with(&due.only(&due.types().into_iter().filter(is_reached).collect()));
        let moved = own.limits.iter().filter_map(|(of, limit)| Some((of, limit.amount()?)));
        let may_have_moved = |(of, own): &(Resource, u64)| {
            let has_lower_floor = scaling.min.get(of).is_some_and(|floor| floor < *own);
            let is_moved = |limit| limit > *own || limit < *own && has_lower_floor;
            scaling.max.get(of).is_some() && state.limit(of).is_some_and(is_moved)
        };
        state.own = moved.filter(may_have_moved).collect();
        state.own_requests =
            own.requests.iter().filter(|(of, _)| state.own.get(of).is_some()).collect();
        let workload = self.note_start(cgroup, &running.pod, &running.container.name);
        scaling.max.get(&of).and(self.learnt(cgroup))?;

        let learnt = self.head_start((cgroup, Some(workload)), due, Some(scaling)).get(&of);
        let (limit, learnt) = (state.limit(&of)?, learnt.or(state.own_limit(&of))?);
        let capabilities = self.capabilities(cgroup);
        let request = state.spec.size.requests.amount(&of);
        if (request..limit).contains(&learnt) && capabilities.brake && !capabilities.ties_request {
            state.spec.opening = Some(Opening { limit, request });
            state.spec.size.limits =
                state.spec.size.limits.iter().chain([(of, Limit::At(learnt))]).collect();
        }
        (learnt > limit).then_some(learnt)
    }
}
