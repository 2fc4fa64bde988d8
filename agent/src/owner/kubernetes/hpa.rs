//! A Horizontal Pod Autoscaler goes by use over request. A higher request would make it remove
//! replicas under load.

use cgwarden_common::model::Resource;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::{Cluster, Lane};
use crate::policy::pod::{Pod, PodRefusal};

impl Cluster {
    /// Checks that none goes by the request of `resource` in this pod.
    pub(super) async fn check_no_hpa(&self, pod: &Pod, of: &Resource) -> Result<(), PodRefusal> {
        let Some(workload) = &pod.workload else { return Ok(()) };
        let all = self.hpas(&pod.namespace).await.map_err(PodRefusal::Api)?;
        let found = all.iter().find(|it| goes_by_request(it, workload, of));
        found.map_or(Ok(()), |it| Err(PodRefusal::Hpa(it.name_any())))
    }

    pub async fn hpas(&self, namespace: &str) -> Result<Vec<HorizontalPodAutoscaler>, String> {
        let all: Api<HorizontalPodAutoscaler> = Api::namespaced(self.client.clone(), namespace);
        let from_cache = ListParams::default().match_any();
        let all = self.call_in(Lane::Resize, all.list(&from_cache)).await;
        Ok(all.map_err(|error| error.message)?.items)
    }
}

/// Each resource whose request in `workload` one of these goes by, with that one's name.
pub fn hpa_targets(all: &[HorizontalPodAutoscaler], workload: &str) -> Vec<(Resource, String)> {
    let found = |of: Resource| {
        all.iter().find(|it| goes_by_request(it, workload, &of)).map(|it| (of, it.name_any()))
    };
    [Resource::Cpu, Resource::Memory].into_iter().filter_map(found).collect()
}

/// The kinds are not compared, since an operator's own kind may stand behind a pod's workload.
fn goes_by_request(hpa: &HorizontalPodAutoscaler, workload: &str, of: &Resource) -> bool {
    let Some(spec) = &hpa.spec else { return false };
    let name = workload.rsplit('/').next().unwrap_or_default();
    let mut targets = spec.metrics.iter().flatten().filter_map(|it| {
        let of_pod = it.resource.as_ref().map(|it| (&it.name, &it.target));
        of_pod.or(it.container_resource.as_ref().map(|it| (&it.name, &it.target)))
    });
    let target = &spec.scale_target_ref.name;
    name.strip_prefix(target).is_some_and(|rest| {
        rest.is_empty() || rest.starts_with('-') && workload.starts_with("replicaset/")
    }) && targets.any(|(name, target)| *name == of.to_string() && target.type_ == "Utilization")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_utilization_of_that_resource_in_that_workload_counts() {
        let metric = |name, kind| json!({ "type": "Resource", "resource": { "name": name, "target": { "type": kind } } });
        let metrics = [metric("cpu", "Utilization"), metric("memory", "AverageValue")];
        let spec = json!({ "scaleTargetRef": { "kind": "Deployment", "name": "web" }, "metrics": metrics });
        let hpa = serde_json::from_value(json!({ "spec": spec })).unwrap();
        let found = [
            ("deployment/web", Resource::Cpu),
            ("replicaset/web-7d4b9c", Resource::Cpu),
            ("deployment/web", Resource::Memory),
            ("deployment/web-admin", Resource::Cpu),
        ];
        assert_eq!(
            found.map(|(it, of)| goes_by_request(&hpa, it, &of)),
            [true, true, false, false]
        );
    }
}
