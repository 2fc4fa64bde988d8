//! Rules, and the rule of each cgroup.

use std::borrow::Cow;

use cgwarden_common::model::{Limit, Resource, Resources, Sample, Size, Snapshot};

use super::autoscale::ScalingBounds;
use super::queue::{Class, QueueName};
use super::{AutoPolicy, Selector};

/// The first size of the cgroups that it selects.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub selector: Selector,
    /// Its profile with its overrides, normalised.
    pub size: Size,
    pub queue: QueueName,
    pub class: Class,
    pub policy: AutoPolicy,
    /// In place of the policy's, if it scales a type from whatever limit a cgroup has.
    pub bounds: Option<ScalingBounds>,
}

impl Rule {
    /// The types that it scales from the limit that is there.
    pub fn found_types(&self) -> Vec<Resource> {
        self.bounds.as_ref().map(|bounds| bounds.missing_in(&self.size)).unwrap_or_default()
    }

    /// What it comes to for a cgroup with these `limits`. `bases` are what its multiples were of the
    /// last time, and become what they are of now.
    pub fn for_limits(
        &self,
        limits: impl Fn(&Resource) -> Option<u64>,
        bases: &mut Resources,
    ) -> Cow<'_, Self> {
        let Some(bounds) = &self.bounds else { return Cow::Borrowed(self) };
        let types = self.found_types();
        let found = types.iter().filter_map(|of| Some((of.clone(), Limit::At(limits(of)?))));
        let mut rule = self.clone();
        rule.size = self.size.with(&Size { limits: found.collect(), ..Size::default() });
        *bases = bounds.bases(&rule.size.only(&types.iter().cloned().collect()), bases);
        rule.policy.autoscale = bounds.around(&rule.size, &types, bases).ok();
        Cow::Owned(rule)
    }
}

/// The outermost cgroups that match, each with the first rule that it matches.
pub fn select<'a, 'r>(rules: &'r [Rule], snapshot: &'a Snapshot) -> Vec<(&'a Sample, &'r Rule)> {
    if rules.is_empty() {
        return Vec::new();
    }
    let mut selected: Vec<(&Sample, &Rule)> = Vec::new();
    for sample in &snapshot.cgroups {
        if selected.last().is_none_or(|(outer, _)| !sample.cgroup.is_within(&outer.cgroup)) {
            // Whether an earlier rule selects a container may not be known before it has its name.
            let is_unnamed = sample.awaits_name();
            let mut decided =
                rules.iter().take_while(|it| !(is_unnamed && it.selector.needs_name()));
            let rule = decided.find(|rule| rule.selector.matches(sample));
            selected.extend(rule.map(|rule| (sample, rule)));
        }
    }
    selected
}
