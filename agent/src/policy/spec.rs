//! All that is decided about a container, how a request changes that, and what the kernel must be
//! told as a result.

use std::fmt;

use cgwarden_common::model::{Limit, Resource, Resources, Size};

use super::autoscale::Scaling;
use super::enforcement::Enforcement;
use super::queue::{Class, QueueName, Queues};
use super::{Catalog, Refusal, check_size};

/// The CPU request that stands for the kernel's default weight.
const USUAL_CPU_REQUEST: u64 = 1_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spec {
    pub size: Size,
    pub class: Class,
    pub queue: QueueName,
    pub policy: AutoPolicy,
    pub opening: Option<Opening>,
}

/// The memory limit and request that the kernel has while a container is open, in place of its size's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    pub limit: u64,
    pub request: u64,
}

/// What the agent does about a container unasked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AutoPolicy {
    pub autoscale: Option<Scaling>,
    pub enforcement: Enforcement,
}

/// What is to change. The rest stays.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// A profile or a rule's size, which replaces what was said of the types that it names.
    pub base: Option<Size>,
    pub overrides: Size,
    pub class: Option<Class>,
    pub queue: Option<QueueName>,
    pub policy: Option<AutoPolicy>,
}

impl Change {
    /// The requests and limits that are written even if they are believed to be in place.
    pub fn named(&self) -> Size {
        self.base.clone().unwrap_or_default().with(&self.overrides)
    }

    pub fn is_empty(&self) -> bool {
        self.named().is_empty()
            && self.class.is_none()
            && self.queue.is_none()
            && self.policy.is_none()
    }

    /// The absolute target, checked and normalised.
    pub fn applied_to(
        &self,
        spec: &Spec,
        catalog: &Catalog,
        queues: &Queues,
    ) -> Result<Spec, Refusal> {
        let replaced = self.base.as_ref().map(Size::types).unwrap_or_default();
        let mut size = spec.size.only(&(&spec.size.types() - &replaced));
        size = size.with(&self.base.clone().unwrap_or_default()).with(&self.overrides);
        let changed = self.named().types();
        let size =
            size.only(&(&size.types() - &changed)).with(&catalog.normalise(&size.only(&changed))?);
        check_size(&size)?;

        if let Some(queue) = &self.queue {
            queues.require_leaf(queue)?;
        }
        let queue = self.queue.clone().unwrap_or_else(|| spec.queue.clone());
        let policy = self.policy.clone().unwrap_or_else(|| spec.policy.clone());
        Ok(Spec { size, class: self.class.unwrap_or(spec.class), queue, policy, ..*spec })
    }
}

impl Spec {
    /// The requests that are promised to it.
    pub fn promised(&self) -> Resources {
        let promised = |(resource, amount)| match (&resource, self.class) {
            // What the kernel cannot take back from it is never lent.
            (Resource::Declared(_), _) | (_, Class::Guaranteed) => (resource, amount),
            (_, Class::Opportunistic) => (resource, 0),
        };
        self.size.resolved().requests.iter().map(promised).collect()
    }

    /// The limit of `resource`, if it is the kernel that holds the container to it.
    pub fn kernel_limit(&self, resource: &Resource) -> Option<Limit<u64>> {
        let opened = self.opening.filter(|_| *resource == Resource::Memory);
        let limit = self.size.limits.get(resource)?;
        let limit = opened.map_or(limit, |it| limit.max(Limit::At(it.limit)));
        self.policy.enforcement.writes_limit(resource).then_some(limit)
    }

    pub fn keeps_weight(&self) -> bool {
        self.policy.autoscale.as_ref().is_some_and(|it| it.keeps_weight)
    }

    /// The part of its size that the kernel is told.
    fn written(&self) -> Size {
        let enforcement = &self.policy.enforcement;
        let opened = self.opening.map(|it| (Resource::Memory, it.request));
        let promised = self.promised();
        let requests = promised.iter().chain(opened);
        let limit = |(of, _): (Resource, _)| Some((of.clone(), self.kernel_limit(&of)?));
        Size {
            requests: requests.filter(|(of, _)| enforcement.needs_controller(of)).collect(),
            limits: self.size.limits.iter().filter_map(limit).collect(),
        }
    }

    /// What to write to a cgroup that has `old`: what differs, and what is `named`.
    pub fn writes_since(&self, old: &Self, named: &Size) -> Size {
        let (new, old) = (self.written(), old.written());
        let (promised, was_promised) = (&new.requests, &old.requests);
        let lifted = old.limits.iter().map(|(resource, _)| (resource, Limit::Unlimited));
        let limits = lifted.chain(new.limits.iter()).collect::<Resources<_>>();
        let limits = limits.iter().filter(|(of, limit)| {
            named.limits.get(of).is_some() || old.limits.get(of) != Some(*limit)
        });

        let usual = |(of, _): (Resource, u64)| {
            (of.clone(), if of == Resource::Cpu { USUAL_CPU_REQUEST } else { 0 })
        };
        let requests = was_promised.iter().map(usual).chain(promised.iter()).collect::<Resources>();
        let requests = requests.iter().filter(|(of, amount)| {
            let is_kept = self.keeps_weight() && *of == Resource::Cpu;
            named.requests.get(of).is_some() || !is_kept && was_promised.get(of) != Some(*amount)
        });
        Size { requests: requests.collect(), limits: limits.collect() }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.size.fmt(f)?;
        if self.class == Class::Opportunistic {
            f.write_str(", opportunistic")?;
        }
        if self.queue != QueueName::default() {
            write!(f, " in {}", self.queue)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(requests: &str, limits: &str) -> Size {
        Size { requests: requests.parse().unwrap(), limits: limits.parse().unwrap() }
    }

    fn spec(requests: &str, limits: &str) -> Spec {
        Spec { size: size(requests, limits), ..Spec::default() }
    }

    fn changed(spec: &Spec, change: &Change) -> Result<Spec, Refusal> {
        change.applied_to(spec, &Catalog::default(), &Queues::default())
    }

    #[test]
    fn a_profile_replaces_the_types_that_it_names() {
        let change = Change { base: Some(size("", "cpu=2")), ..Change::default() };
        assert_eq!(
            changed(&spec("cpu=1,memory=1Mi", "cpu=4,memory=1Gi"), &change),
            Ok(spec("memory=1Mi", "cpu=2,memory=1Gi"))
        );
    }

    #[test]
    fn only_a_leaf_takes_containers() {
        let change = Change { queue: Some(QueueName::root()), ..Change::default() };
        assert!(matches!(changed(&Spec::default(), &change), Err(Refusal::Queue(_))));
    }

    #[test]
    fn a_new_request_leaves_the_limit_unwritten() {
        let (old, new) = (spec("", "cpu=1,memory=1Gi"), spec("memory=1Mi", "cpu=1,memory=1Gi"));
        assert_eq!(new.writes_since(&old, &size("memory=1Mi", "")), size("memory=1Mi", ""));
    }

    #[test]
    fn a_demotion_gives_up_the_requests_and_keeps_the_limits() {
        let old = spec("", "cpu=1,memory=1Gi,gpu=1");
        let new = Spec { class: Class::Opportunistic, ..old.clone() };
        assert_eq!(new.writes_since(&old, &Size::default()), size("cpu=0,memory=0", ""));
        assert_eq!(new.promised(), "cpu=0,memory=0,gpu=1".parse().unwrap());
    }

    #[test]
    fn only_strict_writes_the_memory_limit_and_poll_writes_no_memory_at_all() {
        let strict = spec("", "pids=9,memory=1Gi");
        let under = |enforcement| Spec {
            policy: AutoPolicy { enforcement, ..AutoPolicy::default() },
            ..strict.clone()
        };
        let grace = Enforcement::USUAL_GRACE;
        let elastic = under(Enforcement::Elastic { grace });
        let poll = under(Enforcement::Poll { grace, virtual_ratio: None });
        let first = |spec: &Spec| spec.writes_since(&Spec::default(), &spec.size);
        assert_eq!(first(&elastic), size("pids=9,memory=1Gi", "pids=9"));
        assert_eq!(first(&poll), size("pids=9", "pids=9"));
        assert_eq!(elastic.writes_since(&strict, &Size::default()), size("", "memory=max"));
        assert_eq!(strict.writes_since(&elastic, &Size::default()), size("", "memory=1Gi"));
    }

    #[test]
    fn what_is_no_longer_said_goes_back_to_the_kernel_s_default() {
        let writes = Spec::default().writes_since(&spec("", "cpu=2,memory=1Gi"), &Size::default());
        assert_eq!(writes, size("cpu=1,memory=0", "cpu=max,memory=max"));
    }
}
