//! A ResourceQuota is charged for a size, used or not. A jump to the ceiling could leave too little of it
//! for the namespace's next pod.

use std::time::Duration;

use cgwarden_common::model::{Resource, Resources};
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::Api;
use kube::api::ListParams;
use tokio::time::timeout;

use super::convert::amounts_after;
use super::resize::PodChange;
use super::{Cluster, Lane};
use crate::policy::pod::{Pod, PodRefusal};
use crate::policy::vector::Vector;

/// A jump may take one part in so many of what is left.
const PARTS: u64 = 4;

/// A brake may be holding the pod meanwhile.
const LIST_TIMEOUT: Duration = Duration::from_millis(500);

impl Cluster {
    /// Checks that each quota can spare `change`. One that cannot be read in time is no obstacle.
    pub(super) async fn check_quotas(
        &self,
        pod: &Pod,
        change: &PodChange,
    ) -> Result<(), PodRefusal> {
        let all: Api<ResourceQuota> = Api::namespaced(self.client.clone(), &pod.namespace);
        let lane = if change.grows_memory() { Lane::Rescue } else { Lane::Resize };
        let all = async { self.call_in(lane, all.list(&ListParams::default().match_any())).await };
        let Ok(Ok(all)) = timeout(LIST_TIMEOUT, all).await else { return Ok(()) };
        let (requests, limits) = (change.rise_of_requests(), change.rise_of_limits());
        let mut applying = all.iter().filter(|it| applies(it, pod));
        let short = applying.find_map(|it| cannot_spare(it, &requests, &limits));
        short.map_or(Ok(()), |of| Err(PodRefusal::Quota(of)))
    }
}

/// A scope that is not known here counts as met.
fn applies(quota: &ResourceQuota, pod: &Pod) -> bool {
    let Some(spec) = &quota.spec else { return true };
    let plain = spec.scopes.iter().flatten().map(|scope| (&**scope, "Exists", &[][..]));
    let selected = spec.scope_selector.iter().flat_map(|it| it.match_expressions.iter().flatten());
    let selected =
        selected.map(|it| (&*it.scope_name, &*it.operator, it.values.as_deref().unwrap_or(&[])));
    let class = pod.priority_class.as_ref();
    plain.chain(selected).all(|scope| match scope {
        ("Terminating", ..) => pod.has_deadline,
        ("NotTerminating", ..) => !pod.has_deadline,
        ("PriorityClass", "In", classes) => class.is_some_and(|it| classes.contains(it)),
        ("PriorityClass", "NotIn", classes) => class.is_none_or(|it| !classes.contains(it)),
        ("PriorityClass", "Exists", _) => class.is_some(),
        ("PriorityClass", "DoesNotExist", _) => class.is_none(),
        _ => true,
    })
}

fn cannot_spare(
    quota: &ResourceQuota,
    requests: &Resources,
    limits: &Resources,
) -> Option<Resource> {
    let status = quota.status.as_ref()?;
    let rises = [("limits.", limits), ("requests.", requests), ("", requests)];
    rises.into_iter().find_map(|(prefix, rise)| {
        let [hard, used] =
            [&status.hard, &status.used].map(|it| amounts_after(prefix, it.as_ref()));
        let is_short = |(of, hard): &(Resource, u64)| {
            rise.amount(of) > hard.saturating_sub(used.amount(of)) / PARTS
        };
        hard.iter().find(is_short).map(|(of, _)| of)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quarter_of_what_is_left_of_a_quota_can_be_spared() {
        let hard = json!({ "limits.memory": "5Gi", "requests.cpu": "8", "memory": "2Gi" });
        let status = json!({ "hard": hard, "used": { "limits.memory": "1Gi" } });
        let quota = serde_json::from_value(json!({ "status": status })).unwrap();
        let (cpu, memory) = (Some(Resource::Cpu), Some(Resource::Memory));

        for (requests, limits, short) in [
            ("cpu=2", "cpu=8,memory=1Gi", None),
            ("cpu=2", "memory=1025Mi", memory.clone()),
            ("cpu=2001m", "cpu=8", cpu),
            ("memory=513Mi", "memory=513Mi", memory),
        ] {
            let found = cannot_spare(&quota, &requests.parse().unwrap(), &limits.parse().unwrap());
            assert_eq!(found, short, "{requests} {limits}");
        }
    }

    #[test]
    fn a_quota_applies_within_its_scopes() {
        let pod = Pod { priority_class: Some("low".into()), ..Pod::default() };
        let of_class = |operator, class| {
            let scope =
                json!({ "scopeName": "PriorityClass", "operator": operator, "values": [class] });
            json!({ "scopeSelector": { "matchExpressions": [scope] } })
        };

        for (spec, is_met) in [
            (json!({}), true),
            (json!({ "scopes": ["NotTerminating", "NotBestEffort"] }), true),
            (json!({ "scopes": ["Terminating", "NotBestEffort"] }), false),
            (of_class("In", "low"), true),
            (of_class("In", "high"), false),
            (of_class("NotIn", "low"), false),
        ] {
            let quota = serde_json::from_value(json!({ "spec": spec })).unwrap();
            assert_eq!(applies(&quota, &pod), is_met, "{spec}");
        }
    }
}
