//! The size of a container: what it is promised, and what it may not exceed.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Limit, Limits, Resource, Resources};

/// Requests and limits, as in Kubernetes. A change of size is a `Size` that names what changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Size {
    /// The requests that were stated. The others follow the limits: see [`Size::resolved`].
    pub requests: Resources,
    /// The limits.
    pub limits: Limits,
}

/// A request above its limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the {resource} request of {} is above the limit of {}. Change them together",
    resource.spell(*request),
    resource.spell(*limit)
)]
pub struct SizeError {
    resource: Resource,
    request: u64,
    limit: u64,
}

fn bounded(limits: &Limits) -> impl Iterator<Item = (Resource, u64)> {
    limits.iter().filter_map(|(resource, limit)| Some((resource, limit.amount()?)))
}

impl Size {
    /// The size that requests as much as it is limited to.
    pub fn exactly(limits: Limits) -> Self {
        Self { requests: bounded(&limits).collect(), limits }
    }

    /// The same size with every request stated.
    #[must_use]
    pub fn resolved(&self) -> Self {
        let requests = bounded(&self.limits).chain(self.requests.iter()).collect();
        Self { requests, limits: self.limits.clone() }
    }

    /// This size after `change`. A request that followed a limit stays put when that is lifted.
    #[must_use]
    pub fn with(&self, change: &Self) -> Self {
        let kept = bounded(&self.limits)
            .filter(|(resource, _)| change.limits.get(resource) == Some(Limit::Unlimited));
        Self {
            requests: kept.chain(self.requests.iter()).chain(change.requests.iter()).collect(),
            limits: self.limits.iter().chain(change.limits.iter()).collect(),
        }
    }

    /// The resource types that it names.
    pub fn types(&self) -> BTreeSet<Resource> {
        let requested = self.requests.iter().map(|(resource, _)| resource);
        requested.chain(self.limits.iter().map(|(resource, _)| resource)).collect()
    }

    /// The part of it that is about `types`.
    #[must_use]
    pub fn only(&self, types: &BTreeSet<Resource>) -> Self {
        Self {
            requests: self.requests.iter().filter(|(name, _)| types.contains(name)).collect(),
            limits: self.limits.iter().filter(|(name, _)| types.contains(name)).collect(),
        }
    }

    /// Whether it names nothing.
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.limits.is_empty()
    }

    /// Checks that no request is above its limit.
    pub fn check(&self) -> Result<(), SizeError> {
        bounded(&self.limits).try_for_each(|(resource, limit)| match self.requests.get(&resource) {
            Some(request) if request > limit => Err(SizeError { resource, request, limit }),
            _ => Ok(()),
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requests, limits } = self.resolved();
        if self.is_empty() {
            f.write_str("no limits")
        } else if limits.is_empty() {
            write!(f, "requests {requests}")
        } else if requests == bounded(&limits).collect() {
            limits.fmt(f)
        } else {
            write!(f, "{limits} (requests {requests})")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(requests: &str, limits: &str) -> Size {
        Size { requests: requests.parse().unwrap(), limits: limits.parse().unwrap() }
    }

    #[test]
    fn a_request_follows_its_limit_until_it_is_stated() {
        let resized = size("cpu=1", "cpu=2,memory=2Gi").with(&size("", "cpu=3,memory=1Gi"));
        assert_eq!(resized.resolved(), size("cpu=1,memory=1Gi", "cpu=3,memory=1Gi"));
    }

    #[test]
    fn lifting_a_limit_keeps_the_request() {
        let lifted = size("", "cpu=2").with(&size("", "cpu=max"));
        assert_eq!(lifted.to_string(), "cpu=max (requests cpu=2)");
    }

    #[test]
    fn a_request_may_not_exceed_its_limit() {
        assert!(size("cpu=2,memory=1Ti", "cpu=2,memory=max").check().is_ok());
        assert!(size("cpu=2001m", "cpu=2").check().is_err());
    }
}
