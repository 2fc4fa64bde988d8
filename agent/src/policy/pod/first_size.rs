//! The size that a container had before the agent first resized it. It is kept in an annotation of its
//! pod, where it outlasts the agent.

use std::fmt;

use cgwarden_common::model::Size;

use super::{ANNOTATION_PREFIX, Container, Pod};

/// Written as in `requests cpu=10m,memory=64Mi; limits memory=128Mi`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FirstSize(pub Size);

impl FirstSize {
    pub(super) const KEY: &str = "first-size";

    /// An annotation's name has at most 63 bytes, and so may a container's.
    fn key(container: &str) -> Option<String> {
        Some(format!("{}.{container}", Self::KEY)).filter(|key| key.len() <= 63)
    }

    pub fn annotation(container: &str) -> Option<String> {
        Some(format!("{ANNOTATION_PREFIX}{}", Self::key(container)?))
    }

    pub fn of(pod: &Pod, container: &Container) -> Option<Self> {
        let (requests, limits) =
            pod.annotations.get(&Self::key(&container.name)?)?.split_once(';')?;
        Some(Self(Size {
            requests: requests.trim().strip_prefix("requests")?.parse().ok()?,
            limits: limits.trim().strip_prefix("limits")?.parse().ok()?,
        }))
    }
}

impl fmt::Display for FirstSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "requests {}; limits {}", self.0.requests, self.0.limits)
    }
}
