//! A ResourceQuota is charged for a limit, used or not. A jump to the ceiling could leave too little of it
//! for the namespace's next pod.

use cgwarden_common::model::{Resource, Resources};
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::Api;
use kube::api::ListParams;

use super::convert::amounts_after;
use super::{Cluster, Lane};
use crate::policy::pod::{Pod, PodRefusal};
use crate::policy::vector::Vector;

/// A jump may take one part in so many of what is left.
const PARTS: u64 = 4;

impl Cluster {
    /// Checks that each quota can spare `rise` more of limits. One that cannot be read delays no rescue.
    pub(super) async fn check_quotas(&self, pod: &Pod, rise: &Resources) -> Result<(), PodRefusal> {
        let all: Api<ResourceQuota> = Api::namespaced(self.client.clone(), &pod.namespace);
        let all = self.call_in(Lane::Rescue, all.list(&ListParams::default().match_any())).await;
        let short = all.iter().flatten().find_map(|it| cannot_spare(it, rise));
        short.map_or(Ok(()), |of| Err(PodRefusal::Quota(of)))
    }
}

fn cannot_spare(quota: &ResourceQuota, rise: &Resources) -> Option<Resource> {
    let status = quota.status.as_ref()?;
    let [hard, used] = [&status.hard, &status.used].map(|it| amounts_after("limits.", it.as_ref()));
    let is_short = |(of, hard): &(Resource, u64)| {
        rise.amount(of) > hard.saturating_sub(used.amount(of)) / PARTS
    };
    hard.iter().find(is_short).map(|(of, _)| of)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quarter_of_what_is_left_of_a_quota_on_limits_can_be_spared() {
        let hard = json!({ "limits.memory": "5Gi", "requests.cpu": "1", "cpu": "1" });
        let status = json!({ "hard": hard, "used": { "limits.memory": "1Gi" } });
        let quota = serde_json::from_value(json!({ "status": status })).unwrap();

        let short = ["memory=1Gi", "memory=1025Mi", "cpu=8"]
            .map(|rise| cannot_spare(&quota, &rise.parse().unwrap()));

        assert_eq!(short, [None, Some(Resource::Memory), None]);
    }
}
