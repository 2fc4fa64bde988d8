//! What a pod or its namespace asks for in its annotations, within what the operator allows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use cgwarden_common::model::{Limit, Printable, Qos, Resource, Resources, Size};

use super::{Container, FirstSize, Kind, Pod, PodRefusal};
use crate::policy::autoscale::Scaling;
use crate::policy::queue::{QueueName, Queues};
use crate::policy::{Catalog, Suggestion};

pub const ANNOTATION_PREFIX: &str = "cgwarden/";

const PROFILE: &str = "profile";
const MAX: &str = "autoscale-max";
const MIN: &str = "autoscale-min";
const WINDOW: &str = "autoscale-window";
const OPEN: &str = "autoscale-open";
const REQUESTS: &str = "autoscale-requests";
const KEYS: [&str; 6] = [PROFILE, MAX, MIN, WINDOW, OPEN, REQUESTS];

/// A tenant must not have the agent call the API server without pause.
const WINDOWS: RangeInclusive<Duration> = Duration::from_secs(30)..=Duration::from_hours(24);

/// Ours, without their prefix.
pub type Annotations = BTreeMap<String, String>;

/// The operator's say over pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodPolicy {
    /// Whether they may be resized at all.
    pub control: bool,
    /// It stops all control, as `pause` does.
    pub paused: bool,
    /// Those whose pods may be resized. With none, that is all.
    pub namespaces: BTreeSet<String>,
    /// The most that an annotation can get for one container.
    pub ceiling: Resources,
    /// By namespace.
    pub queues: BTreeMap<String, QueueName>,
}

/// What the annotations say about one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptIn {
    pub profile: Option<Size>,
    /// Whether its requests are to follow its lasting need.
    pub moves_requests: bool,
    min: Resources,
    max: Resources,
    window: Duration,
    open: bool,
}

impl PodPolicy {
    /// The queue that the namespace is mapped to, or else the one of its name, or else the default.
    pub fn queue_of(&self, pod: &Pod, queues: &Queues) -> QueueName {
        let namesake = || queues.leaves().find(|leaf| leaf.as_str() == pod.namespace);
        self.queues.get(&pod.namespace).or_else(namesake).cloned().unwrap_or_default()
    }

    pub fn check_namespace(&self, pod: &Pod) -> Result<(), PodRefusal> {
        let is_allowed = self.namespaces.is_empty() || self.namespaces.contains(&pod.namespace);
        if is_allowed { Ok(()) } else { Err(PodRefusal::Namespace) }
    }

    /// A key that ends in `.NAME` is for that container, and beats the one for all ordinary ones. Any
    /// key of the pod beats the namespace's, which are `inherited`.
    pub fn opt_in(
        &self,
        (pod, inherited): (&Pod, &Annotations),
        container: &Container,
        catalog: &Catalog,
        capacity: &Resources,
    ) -> Result<Option<OptIn>, PodRefusal> {
        if !self.control {
            return Ok(None);
        }
        check_keys(&pod.annotations, |name| pod.container(name).is_some())?;
        if find(&pod.annotations, MAX, container).is_none() {
            check_keys(inherited, |_| true)?;
        }
        let [profile, max, min, window, open, requests] = KEYS.map(|key| {
            let value = find(&pod.annotations, key, container).or(find(inherited, key, container));
            value.filter(|value| !value.is_empty())
        });
        // A namespace speaks for all kinds of pods, so what does not fit one is no mistake.
        let is_own = |key| find(&pod.annotations, key, container).is_some_and(|it| !it.is_empty());
        let is_exempt = find(&pod.annotations, MAX, container) == Some("");
        let min = min.filter(|_| is_own(MIN) || !is_exempt);
        if profile.or(min).or(max).is_none() {
            return Ok(None);
        }
        match self.check_namespace(pod).and_then(|()| pod.check_manageable(container)) {
            Err(_) if ![PROFILE, MAX, MIN].into_iter().any(is_own) => return Ok(None),
            verdict => verdict?,
        }

        let amounts = |key, text: Option<&str>| {
            text.map_or(Ok(Resources::default()), str::parse).map_err(|flaw| unusable(key, flaw))
        };
        let capped = |(of, amount): (Resource, u64)| {
            let amount = self.ceiling.get(&of).map_or(amount, |most| most.min(amount));
            (of, amount)
        };
        let profile = profile.map(|name| catalog.profile(name, capacity)).transpose();
        let profile = profile.map_err(|flaw| unusable(PROFILE, flaw))?;
        let profile = profile.map(|size| size.only(&[Resource::Cpu, Resource::Memory].into()));
        if let Some(size) = &profile {
            self.check_ceiling(size)?;
        }
        if profile.is_some() && pod.has_vpa {
            return if is_own(PROFILE) { Err(PodRefusal::Vpa) } else { Ok(None) };
        }

        let limits = container.size.with(&profile.clone().unwrap_or_default()).limits;
        let can_move =
            |of: &Resource| limits.get(of).is_some() && !container.restarts_on.contains(of);
        let is_boosted = |of: &Resource| *of == Resource::Cpu && pod.has_cpu_boost;
        let (min, max) = (amounts(MIN, min)?, amounts(MAX, max)?);
        let max = max.iter().filter(|(of, _)| (is_own(MAX) || can_move(of)) && !is_boosted(of));
        let max: Resources = max.map(capped).collect();
        let min =
            min.iter().filter(|(of, _)| (is_own(MIN) || max.get(of).is_some()) && !is_boosted(of));
        let opt_in = OptIn {
            moves_requests: flag(REQUESTS, requests)?.unwrap_or(true) && !pod.has_vpa,
            window: window.map_or(Ok(Scaling::USUAL_WINDOW), read_window)?,
            open: flag(OPEN, open)?.unwrap_or(false),
            min: min.collect(),
            max,
            profile,
        };
        let is_guaranteed = pod.qos_with(container, &container.size) == Qos::Guaranteed;
        match opt_in {
            OptIn { profile: None, max, min, .. } if max.is_empty() && min.is_empty() => Ok(None),
            OptIn { open: true, .. } if is_guaranteed && is_own(OPEN) => {
                Err(unusable(OPEN, "a Guaranteed pod would have to request its ceiling"))
            }
            _ => Ok(Some(OptIn { open: opt_in.open && !is_guaranteed, ..opt_in })),
        }
    }

    /// The size that a container began with. Whoever can edit its pod can edit that too, so it counts
    /// only as far as the ceiling or the present size goes.
    pub fn first_size(&self, pod: &Pod, container: &Container) -> Option<Size> {
        let (FirstSize(first), now) = (FirstSize::of(pod, container)?, &container.size);
        let most =
            |of: &Resource, now: u64| self.ceiling.get(of).map_or(u64::MAX, |it| it.max(now));
        let limits = first.limits.iter().filter_map(|(of, limit)| {
            let most = most(&of, now.limits.get(&of)?.amount()?);
            Some((of, limit.min(Limit::At(most))))
        });
        let requests = first.requests.iter().map(|(of, request)| {
            let most = most(&of, now.requests.get(&of).unwrap_or(0));
            (of, request.min(most))
        });
        let first = now.with(&Size { limits: limits.collect(), requests: requests.collect() });
        Some(first).filter(|it| it.check().is_ok())
    }

    fn check_ceiling(&self, size: &Size) -> Result<(), PodRefusal> {
        let is_over = |(of, most): &(Resource, u64)| {
            size.requests.get(of) > Some(*most) || size.limits.get(of) > Some(Limit::At(*most))
        };
        let over = self.ceiling.iter().find(is_over);
        over.map_or(Ok(()), |(resource, most)| Err(PodRefusal::Ceiling { resource, most }))
    }
}

impl OptIn {
    /// The bounds for a container that began with `first`. One that began outside them, as it can
    /// under a low ceiling, has them widened so far.
    pub fn scaling(
        &self,
        container: &Container,
        first: &Size,
    ) -> Result<Option<Scaling>, PodRefusal> {
        if self.max.is_empty() && self.min.is_empty() {
            return Ok(None);
        }
        if let Some((of, _)) = self.max.iter().find(|(of, _)| container.restarts_on.contains(of)) {
            return Err(PodRefusal::Restart(of));
        }
        let first = self.profile.as_ref().map_or_else(|| first.clone(), |size| first.with(size));
        let widened = |bounds: &Resources, widen: fn(u64, u64) -> u64| {
            let limit = |of: &Resource| first.limits.get(of)?.amount();
            let each = bounds.iter().map(|(of, bound)| {
                (of.clone(), limit(&of).map_or(bound, |limit| widen(bound, limit)))
            });
            each.collect::<Resources>()
        };
        let (min, max) = (widened(&self.min, u64::min), widened(&self.max, u64::max));
        let scaling = Scaling::new(&first, &min, max, self.window);
        scaling
            .map(|it| Some(Scaling { open: self.open, ..it }))
            .map_err(|flaw| unusable(MAX, flaw))
    }
}

fn find<'a>(annotations: &'a Annotations, key: &str, container: &Container) -> Option<&'a str> {
    let shared = annotations.get(key).filter(|_| container.kind == Kind::Ordinary);
    annotations.get(&format!("{key}.{}", container.name)).or(shared).map(|value| value.trim())
}

fn flag(key: &str, value: Option<&str>) -> Result<Option<bool>, PodRefusal> {
    let parse = |it: &str| it.to_ascii_lowercase().parse();
    value.map(parse).transpose().map_err(|_| unusable(key, "write \"true\" or \"false\""))
}

fn read_window(text: &str) -> Result<Duration, PodRefusal> {
    let window = humantime::parse_duration(&text.to_lowercase()).ok();
    let window = window.filter(|it| WINDOWS.contains(it));
    window.ok_or_else(|| unusable(WINDOW, "write a time from 30s to 24h"))
}

/// A misspelt key must not pass for no key.
fn check_keys(annotations: &Annotations, exists: impl Fn(&str) -> bool) -> Result<(), PodRefusal> {
    for key in annotations.keys() {
        let (stem, container) = key.split_once('.').map_or((&**key, None), |(a, b)| (a, Some(b)));
        if !KEYS.contains(&stem) && stem != FirstSize::KEY {
            let suggestion = Suggestion::new(stem, KEYS);
            return Err(unusable(key, format!("there is no such key. {suggestion}")));
        } else if container.is_some_and(|name| !exists(name)) {
            return Err(unusable(key, "the pod has no such container"));
        }
    }
    Ok(())
}

fn unusable(key: &str, flaw: impl ToString) -> PodRefusal {
    let flaw = Printable::from(&*flaw.to_string()).to_string();
    PodRefusal::Annotation { key: format!("{ANNOTATION_PREFIX}{key}"), flaw }
}
