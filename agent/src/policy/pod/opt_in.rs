//! What a pod asks for in its annotations, within what the operator allows.

use std::collections::BTreeMap;

use cgwarden_common::model::{Limit, Printable, Resource, Resources, Size};

use super::{Container, Kind, Pod, PodRefusal};
use crate::policy::autoscale::Scaling;
use crate::policy::queue::{QueueName, Queues};
use crate::policy::{Catalog, Suggestion};

pub const ANNOTATION_PREFIX: &str = "cgwarden/";

const PROFILE: &str = "profile";
const MAX: &str = "autoscale-max";
const MIN: &str = "autoscale-min";

/// The operator's say over pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodPolicy {
    /// Whether they may be resized at all.
    pub control: bool,
    /// The most that an annotation can get for one container.
    pub ceiling: Resources,
    /// By namespace.
    pub queues: BTreeMap<String, QueueName>,
}

/// What the annotations say about one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptIn {
    pub profile: Option<Size>,
    min: Resources,
    max: Resources,
}

impl PodPolicy {
    /// The queue that the namespace is mapped to, or else the one of its name, or else the default.
    pub fn queue_of(&self, pod: &Pod, queues: &Queues) -> QueueName {
        let namesake = || queues.leaves().find(|leaf| leaf.as_str() == pod.namespace);
        self.queues.get(&pod.namespace).or_else(namesake).cloned().unwrap_or_default()
    }

    /// A key that ends in `.NAME` is for that container, and beats the one for all ordinary ones.
    pub fn opt_in(
        &self,
        pod: &Pod,
        container: &Container,
        catalog: &Catalog,
        capacity: &Resources,
    ) -> Result<Option<OptIn>, PodRefusal> {
        if !self.control {
            return Ok(None);
        }
        check_keys(pod)?;
        let [profile, min, max] = [PROFILE, MIN, MAX].map(|key| {
            let shared = pod.annotations.get(key).filter(|_| container.kind == Kind::Ordinary);
            let own = pod.annotations.get(&format!("{key}.{}", container.name));
            own.or(shared).map(|value| value.trim()).filter(|value| !value.is_empty())
        });
        if profile.or(min).or(max).is_none() {
            return Ok(None);
        }
        pod.check_resizable(container)?;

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
        profile.iter().try_for_each(|size| self.check_ceiling(size))?;
        let (min, max) = (amounts(MIN, min)?, amounts(MAX, max)?.iter().map(capped).collect());
        Ok(Some(OptIn { profile, min, max }))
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
        let scaling = Scaling::new(&first, &min, max, Scaling::USUAL_WINDOW);
        scaling.map(Some).map_err(|flaw| unusable(MAX, flaw))
    }
}

/// A misspelt key must not pass for no key.
fn check_keys(pod: &Pod) -> Result<(), PodRefusal> {
    for key in pod.annotations.keys() {
        let (stem, container) = key.split_once('.').map_or((&**key, None), |(a, b)| (a, Some(b)));
        if ![PROFILE, MIN, MAX].contains(&stem) {
            let suggestion = Suggestion::new(stem, [PROFILE, MIN, MAX]);
            return Err(unusable(key, format!("there is no such key. {suggestion}")));
        } else if container.is_some_and(|name| pod.container(name).is_none()) {
            return Err(unusable(key, "the pod has no such container"));
        }
    }
    Ok(())
}

fn unusable(key: &str, flaw: impl ToString) -> PodRefusal {
    let flaw = Printable::from(&*flaw.to_string()).to_string();
    PodRefusal::Annotation { key: format!("{ANNOTATION_PREFIX}{key}"), flaw }
}
