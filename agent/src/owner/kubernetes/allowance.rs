//! Finding how much of a refused growth the API server would admit.
//!
//! It is asked, in dry runs. That serves LimitRanges, ResourceQuotas with their scopes, and any policy
//! or webhook alike, and takes no right to read them.

use cgwarden_common::model::{Limit, Resource, Size};

use super::{CallError, Cluster, Lane};
use crate::policy::autoscale::{grain, rescaled_roundly};
use crate::policy::pod::{Container, Pod, PodRefusal};

impl Cluster {
    /// The refusal of the size `to`, for which the API server has said `why`.
    pub(super) async fn explain_denial(
        &self,
        lane: Lane,
        target @ (_, container): (&Pod, &Container),
        to: &Size,
        why: String,
    ) -> PodRefusal {
        let admits = async |size: Size| self.admits(lane, target, &size).await;
        match allowance(&container.size, to, admits).await {
            Ok(Some((resource, most, needs_request))) => {
                PodRefusal::Disallowed { resource, most, needs_request, why }
            }
            Ok(None) | Err(_) => PodRefusal::Api(why),
        }
    }
}

/// If just one limit was to grow: its type, the most that is admitted, and whether more would be if the
/// request moved along.
async fn allowance(
    from: &Size,
    to: &Size,
    admits: impl AsyncFn(Size) -> Result<bool, CallError>,
) -> Result<Option<(Resource, u64, bool)>, CallError> {
    let changed = to.limits.iter().filter(|(of, limit)| from.limits.get(of) != Some(*limit));
    let [(of, Limit::At(wanted))] = &Vec::from_iter(changed)[..] else { return Ok(None) };
    let Some(had) = from.limits.get(of).and_then(Limit::amount).filter(|it| it < wanted) else {
        return Ok(None);
    };
    let (grain, is_alone) = (grain(of), from.requests == to.requests);
    let along = |grains: u64| from.with(&rescaled_roundly(from, of, grains * grain));
    let size = |grains: u64| match is_alone {
        true => Size { requests: from.requests.clone(), ..along(grains) },
        false => along(grains),
    };

    let (mut admitted, mut denied) = (had / grain, wanted.div_ceil(grain));
    // One that has had all that is allowed is found out in one call.
    let mut next = admitted + 1;
    while admitted + 1 < denied {
        if admits(size(next)).await? {
            admitted = next;
        } else {
            denied = next;
        }
        next = admitted.midpoint(denied);
    }
    let needs_request = is_alone && admits(along(denied)).await?;
    Ok(Some((of.clone(), had.max(admitted * grain), needs_request)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a request of 32 MiB and a limit of 128, which is to be 1,024. All is in MiB.
    async fn found(request: u64, admits: fn(u64, u64) -> bool) -> (u64, bool) {
        let size = |request, limit| Size {
            requests: format!("memory={request}Mi").parse().unwrap(),
            limits: format!("memory={limit}Mi").parse().unwrap(),
        };
        let admits = async |Size { requests, limits }| {
            let limit = limits.get(&Resource::Memory).and_then(Limit::amount);
            Ok(admits(requests.get(&Resource::Memory).unwrap() >> 20, limit.unwrap() >> 20))
        };
        let found = allowance(&size(32, 128), &size(request, 1_024), admits).await;
        found.unwrap().map(|(_, most, needs_request)| (most >> 20, needs_request)).unwrap()
    }

    #[tokio::test]
    async fn the_most_that_is_admitted_is_found_to_the_mebibyte() {
        assert_eq!(found(32, |_, limit| limit <= 201).await, (201, false));
        assert_eq!(found(32, |_, limit| limit <= 128).await, (128, false));
        assert_eq!(found(256, |request, _| request <= 50).await, (200, false));
    }

    #[tokio::test]
    async fn a_ratio_is_told_from_a_maximum() {
        assert_eq!(found(32, |request, limit| limit <= 5 * request).await, (160, true));
    }
}
