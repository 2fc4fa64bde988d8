use cgwarden_common::model::{Qos, Role};

use super::*;
use crate::policy::Catalog;

fn size(requests: &str, limits: &str) -> Size {
    Size { requests: requests.parse().unwrap(), limits: limits.parse().unwrap() }
}

fn container(name: &str, kind: Kind, size: Size) -> Container {
    Container { name: name.into(), kind, size, ..Container::default() }
}

/// A pod with the one container `app`.
fn pod(requests: &str, limits: &str) -> Pod {
    let containers = vec![container("app", Kind::Ordinary, size(requests, limits))];
    Pod { namespace: "shop".into(), name: "web".into(), containers, ..Pod::default() }
}

fn resized(pod: &Pod, requests: &str, limits: &str) -> Result<Size, PodRefusal> {
    pod.resized(&pod.containers[0], &size(requests, limits))
}

/// The bounds that these annotations get for a container of 64Mi, under a ceiling of 1Gi.
fn bounds(annotations: &[(&str, &str)]) -> Result<Option<String>, String> {
    let annotations = annotations.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let pod = Pod { annotations, ..pod("memory=64Mi", "memory=64Mi") };
    let mut catalog = Catalog::default();
    catalog.define("small", size("", "memory=32Mi")).unwrap();
    catalog.define("huge", size("", "memory=2Gi")).unwrap();
    let policy =
        PodPolicy { control: true, ceiling: "memory=1Gi".parse().unwrap(), ..<_>::default() };
    let app = &pod.containers[0];
    let opt_in = policy.opt_in((&pod, &Annotations::new()), app, &catalog, &Resources::default());
    let scaling = opt_in.and_then(|it| it.map_or(Ok(None), |it| it.scaling(app, &app.size)));
    scaling.map(|it| it.map(|it| format!("{} to {}", it.min, it.max))).map_err(|it| it.to_string())
}

#[test]
fn a_pod_that_is_over_leaves_its_slot_free() {
    let pods = [("a", false), ("b", false), ("c", true)];
    let by_uid = pods.map(|(uid, is_over)| (uid.into(), Pod { is_over, ..Pod::default() }.into()));
    let pods = Pods { by_uid: by_uid.into(), max_pods: Some(5), ..Pods::default() };
    assert_eq!(pods.free_slots(), Some(3));
}

#[test]
fn a_pod_is_charged_as_the_scheduler_counts_it() {
    let mut pod = pod("cpu=1,memory=1Gi", "");
    pod.containers.splice(
        ..0,
        [
            container("proxy", Kind::Sidecar, size("cpu=100m", "")),
            container("setup", Kind::Init, size("cpu=2,memory=1Mi", "")),
        ],
    );
    pod.overhead = "cpu=10m".parse().unwrap();
    assert_eq!(pod.requests().to_string(), "cpu=2110m,memory=1Gi");
    assert!(Pod { is_over: true, ..pod }.requests().is_empty());
}

#[test]
fn a_resize_counts_for_its_greater_size_unless_it_is_infeasible() {
    let mut pod = pod("cpu=64,memory=1Gi", "");
    pod.containers[0].actual = Some(size("cpu=1,memory=2Gi", ""));
    assert_eq!(pod.requests().to_string(), "cpu=64,memory=2Gi");
    pod.resize_condition = Some(ResizeCondition::Infeasible(String::new()));
    assert_eq!(pod.requests().to_string(), "cpu=1,memory=2Gi");
}

#[test]
fn a_resize_keeps_the_qos_class() {
    let changes = |from, to| Err(PodRefusal::Qos { from, to });
    let guaranteed = pod("cpu=1,memory=1Gi", "cpu=1,memory=1Gi");
    assert_eq!(
        resized(&guaranteed, "cpu=2", "cpu=2"),
        Ok(size("cpu=2,memory=1Gi", "cpu=2,memory=1Gi"))
    );
    assert_eq!(resized(&guaranteed, "", "cpu=2"), changes(Qos::Guaranteed, Qos::Burstable));
    let burstable = pod("cpu=1,memory=1Gi", "cpu=2,memory=1Gi");
    assert_eq!(resized(&burstable, "cpu=2", ""), changes(Qos::Burstable, Qos::Guaranteed));
    assert_eq!(resized(&pod("", ""), "cpu=1", ""), changes(Qos::BestEffort, Qos::Burstable));
}

#[test]
fn what_kubernetes_cannot_do_in_place_or_others_manage_is_refused() {
    let mut pod = pod("cpu=1,memory=1Mi", "cpu=2,memory=1Gi");
    pod.containers[0].restarts_on = [Resource::Memory].into();
    assert!(resized(&pod, "", "cpu=3,memory=1Gi").is_ok());
    assert_eq!(resized(&pod, "", "memory=2Gi"), Err(PodRefusal::Restart(Resource::Memory)));
    assert_eq!(resized(&pod, "", "cpu=max"), Err(PodRefusal::Removal(Resource::Cpu)));
    assert_eq!(resized(&pod, "", "pids=9"), Err(PodRefusal::Type(Resource::Pids)));
    let with_vpa = Pod { has_vpa: true, ..pod.clone() };
    assert!(resized(&with_vpa, "", "cpu=3").is_ok());
    assert_eq!(resized(&with_vpa, "cpu=1500m", "cpu=3"), Err(PodRefusal::Vpa));
    assert_eq!(resized(&Pod { is_static: true, ..pod }, "", "cpu=3"), Err(PodRefusal::Static));
}

#[test]
fn annotations_give_bounds_under_the_operator_s_ceiling() {
    let between = |text: &str| Ok(Some(text.to_owned()));
    assert_eq!(bounds(&[]), Ok(None));
    assert_eq!(
        bounds(&[("autoscale-max", " Memory = 8gi\r\n")]),
        between("memory=64Mi to memory=1Gi")
    );
    assert_eq!(
        bounds(&[
            ("autoscale-max", "memory=1Gi"),
            ("autoscale-max.app", "memory=99Mi"),
            ("profile", " small ")
        ]),
        between("memory=32Mi to memory=99Mi")
    );
    assert_eq!(bounds(&[("autoscale-max", "memory=1Gi"), ("autoscale-max.app", "")]), Ok(None));
}

#[test]
fn a_bad_annotation_is_named_with_its_flaw() {
    for (annotation, expected) in [
        (("autoscale-mx", "memory=1Gi"), "autoscale-max"),
        (("autoscale-max.ap", "memory=1Gi"), "no such container"),
        (("autoscale-max", "memory=500m"), "thousandths"),
        (("autoscale-max", "cpu=1"), "needs a limit"),
        (("profile", "smal\x1b"), "small"),
        (("profile", "huge"), "at most memory=1Gi"),
    ] {
        let refusal = bounds(&[annotation]).unwrap_err();
        assert!(refusal.contains(expected) && !refusal.contains('\x1b'), "{refusal}");
    }
}

#[test]
fn a_pod_s_own_limit_is_what_can_run_at_once_and_needs_a_limit_in_each() {
    let mut pod = pod("", "memory=100Mi");
    pod.containers.insert(0, container("proxy", Kind::Sidecar, size("", "memory=20Mi")));
    pod.containers.insert(0, container("setup", Kind::Init, size("", "memory=110Mi")));
    assert_eq!(pod.memory_limit(), Some(120 << 20));
    pod.containers[0].size = Size::default();
    assert_eq!(pod.memory_limit(), None);
}

#[test]
fn a_note_of_a_first_size_cannot_get_past_the_ceiling() {
    let policy = PodPolicy { ceiling: "memory=1Gi".parse().unwrap(), ..<_>::default() };
    let first = |note: String| {
        let pod = Pod {
            annotations: [("first-size.app".into(), note)].into(),
            ..pod("memory=1Mi", "memory=200Mi")
        };
        policy.first_size(&pod, &pod.containers[0])
    };
    let noted = |limit| FirstSize(size("memory=1Mi", limit)).to_string();
    assert_eq!(first(noted("memory=64Mi")), Some(size("memory=1Mi", "memory=64Mi")));
    assert_eq!(first(noted("memory=64Gi")), Some(size("memory=1Mi", "memory=1Gi")));
    assert_eq!(first("rubbish".into()), None);
}

#[test]
fn nor_can_a_noted_request_that_has_no_limit() {
    let policy = PodPolicy { ceiling: "cpu=2".parse().unwrap(), ..<_>::default() };
    let note = FirstSize(size("cpu=64", "")).to_string();
    let pod = Pod { annotations: [("first-size.app".into(), note)].into(), ..pod("cpu=1", "") };
    assert_eq!(policy.first_size(&pod, &pod.containers[0]), Some(size("cpu=2", "")));
}

#[test]
fn names_are_added_as_they_come_and_never_taken_away() {
    let mut identity = Identity::new(Role::Container, "pod-1/abc");
    let uid = "1".to_owned();
    identity.pod = Some(cgwarden_common::model::Pod { uid, qos: Qos::Burstable, is_static: false });
    identity.container_id = Some("abcdef".into());
    let with_ids = |ids: &[&str]| {
        let mut pod = pod("", "");
        pod.containers[0].ids = ids.iter().map(|&id| id.into()).collect();
        Pods { by_uid: [("1".into(), pod.into())].into(), ..Pods::default() }
    };

    assert_eq!(Pods::default().name(&identity), None);
    let partly = with_ids(&[]).name(&identity).unwrap();
    let wholly = with_ids(&["later", "abcdef"]).name(&partly).unwrap();
    assert_eq!([&partly.name, &wholly.name], ["shop/web/abc", "shop/web/app"]);
    assert_eq!(with_ids(&[]).name(&wholly), None);
}
