//! When a container's limits should move, and where to.
//!
//! Growth answers pressure at once. Slack goes back slowly, and is judged by peaks.

mod bounds;
mod cpu;
mod lasting;
mod memory;
mod slack;
mod trend;

use std::time::Duration;

use cgwarden_common::model::{Bytes, Limit, Nanos, Resource, Resources, Size};
use serde::{Deserialize, Serialize};

pub use self::bounds::ScalingBounds;
pub use self::cpu::{CPU_MARGIN, CpuSample};
pub use self::lasting::LastingNeed;
pub use self::memory::{Brake, MEMORY_MARGIN, RescueMode, close_margin};
pub use self::slack::{Descent, Slack};
pub use self::trend::Trend;
use super::{LARGEST_PAGE, MIB};

/// The bounds within which a container's limits move. Only the types in `max` do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scaling {
    pub min: Resources,
    pub max: Resources,
    /// How far back the peaks reach that keep slack from going back.
    #[serde(rename = "window_ns")]
    pub window: Nanos,
    /// Nobody has stated a size of CPU, so the weight that the cgroup has is left alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_weight: bool,
    /// The memory limit stays at the ceiling, and only the brake moves.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScalingError {
    #[error("autoscaling needs a ceiling. Give a maximum of cpu, memory or both")]
    NoCeiling,
    #[error("only cpu and memory are autoscaled, not {0}")]
    Type(Resource),
    #[error("{0} has a minimum and no maximum. Give it one, or it is not autoscaled")]
    OnlyMinimum(Resource),
    #[error("{0} is autoscaled, so it needs a limit to start from")]
    NoLimit(Resource),
    #[error("the first limit of {0} must lie between its minimum and its maximum")]
    Outside(Resource),
    #[error("the window must be longer than zero")]
    NoWindow,
}

impl Scaling {
    pub const USUAL_WINDOW: Duration = Duration::from_secs(600);

    pub const CEILING_REACHED: &str = "ceiling reached";

    /// Whether a memory limit can go no higher. The kernel rounds it down to a page.
    pub fn is_ceiling(&self, Bytes(limit): Bytes) -> bool {
        self.max
            .get(&Resource::Memory)
            .is_some_and(|ceiling| limit.saturating_add(LARGEST_PAGE) > ceiling)
    }

    /// Why a container was killed at this memory limit, if that is autoscaled.
    pub fn why_killed(&self, limit: Bytes) -> Option<&'static str> {
        self.max.get(&Resource::Memory)?;
        Some(if self.is_ceiling(limit) {
            Self::CEILING_REACHED
        } else {
            "more memory could not be given in time"
        })
    }

    /// The bounds for a container whose first size is `size`, which is also its floor unless `min`
    /// says otherwise.
    pub fn new(
        size: &Size,
        min: &Resources,
        max: Resources,
        window: Duration,
    ) -> Result<Self, ScalingError> {
        if let Some((resource, _)) = min.iter().find(|(of, _)| max.get(of).is_none()) {
            return Err(ScalingError::OnlyMinimum(resource));
        }
        let floor =
            |(of, ceiling): (Resource, u64)| match size.limits.get(&of).and_then(Limit::amount) {
                _ if !matches!(of, Resource::Cpu | Resource::Memory) => Err(ScalingError::Type(of)),
                None => Err(ScalingError::NoLimit(of)),
                Some(first) if first > ceiling || min.get(&of) > Some(first) => {
                    Err(ScalingError::Outside(of))
                }
                Some(first) => Ok((of.clone(), min.get(&of).unwrap_or(first))),
            };
        let min: Resources = max.iter().map(floor).collect::<Result<_, _>>()?;
        if min.is_empty() {
            Err(ScalingError::NoCeiling)
        } else if window.is_zero() {
            Err(ScalingError::NoWindow)
        } else {
            Ok(Self { min, max, window: window.into(), ..Self::default() })
        }
    }
}

/// The change that takes one limit of `size` to `limit`. A stated request keeps its proportion.
pub fn rescaled(size: &Size, resource: &Resource, limit: u64) -> Size {
    let old = size.limits.get(resource).and_then(Limit::amount).unwrap_or(limit).max(1);
    let scale = |request: u64| {
        u64::try_from(u128::from(request) * u128::from(limit) / u128::from(old)).unwrap_or(limit)
    };
    Size {
        requests: size
            .requests
            .get(resource)
            .map(|request| (resource.clone(), scale(request)))
            .into_iter()
            .collect(),
        limits: [(resource.clone(), Limit::At(limit))].into_iter().collect(),
    }
}

/// The step in which people state amounts of a type.
pub fn grain(resource: &Resource) -> u64 {
    if *resource == Resource::Memory { MIB } else { 1 }
}

/// Like [`rescaled`], with the request rounded up to its grain, so that the ratio of limit to
/// request, which a LimitRange may bound, never rises.
pub fn rescaled_roundly(size: &Size, resource: &Resource, limit: u64) -> Size {
    let old = size.limits.get(resource).and_then(Limit::amount).unwrap_or(limit).max(1);
    let request = size.requests.get(resource).map(|request| {
        let scaled = (u128::from(request) * u128::from(limit)).div_ceil(u128::from(old));
        let round = scaled.next_multiple_of(grain(resource).into());
        (resource.clone(), u64::try_from(round).map_or(limit, |it| it.min(limit)))
    });
    Size { requests: request.into_iter().collect(), ..rescaled(size, resource, limit) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(requests: &str, limits: &str) -> Size {
        Size { requests: requests.parse().unwrap(), limits: limits.parse().unwrap() }
    }

    fn floor(limits: &str, min: &str, max: &str) -> Result<String, ScalingError> {
        let scaling = Scaling::new(
            &size("", limits),
            &min.parse().unwrap(),
            max.parse().unwrap(),
            Duration::MAX,
        );
        scaling.map(|scaling| scaling.min.to_string())
    }

    #[test]
    fn the_first_size_is_the_floor_unless_another_is_given() {
        assert_eq!(
            floor("cpu=1,memory=1Gi", "cpu=100m", "cpu=2,memory=2Gi").unwrap(),
            "cpu=100m,memory=1Gi"
        );
    }

    #[test]
    fn bounds_that_make_no_sense_are_refused() {
        assert_eq!(floor("cpu=1", "", ""), Err(ScalingError::NoCeiling));
        assert_eq!(floor("cpu=1", "", "memory=1Gi"), Err(ScalingError::NoLimit(Resource::Memory)));
        assert_eq!(floor("cpu=3", "", "cpu=2"), Err(ScalingError::Outside(Resource::Cpu)));
        assert_eq!(floor("pids=1", "", "pids=2"), Err(ScalingError::Type(Resource::Pids)));
    }

    #[test]
    fn a_request_keeps_its_proportion() {
        assert_eq!(
            rescaled(&size("cpu=1", "cpu=2"), &Resource::Cpu, 3_000),
            size("cpu=1.5", "cpu=3")
        );
        assert_eq!(rescaled(&size("", "cpu=2"), &Resource::Cpu, 3_000), size("", "cpu=3"));
    }
}
