use serde_json::{Value, json};

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const UID: &str = "7c9e6679-7425-40de-944b-e07fc1f90ae7";

/// The identity, in JSON, of a path with placeholders.
fn identify(shape: &str) -> Value {
    let path = shape.replace("U_ID", &UID.replace('-', "_")).replace("UID", UID).replace("ID", ID);
    json!(super::of(&path.parse().unwrap()))
}

#[test]
fn a_container_is_found_in_its_pod_under_every_driver() {
    let pod = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice";
    let kind = "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/\
                kubelet-kubepods-burstable-podU_ID.slice/cri-containerd-ID.scope";
    let mismatched = "kubepods-burstable-podU_ID.slice:cri-containerd:ID";
    for (shape, runtime) in [
        ("/kubepods/burstable/podUID/ID".to_owned(), None),
        ("/kubepods/burstable/podUID/crio-ID".to_owned(), Some("cri-o")),
        (format!("{pod}/cri-containerd-ID.scope"), Some("containerd")),
        (format!("{pod}/crio-ID.scope"), Some("cri-o")),
        (format!("{pod}/docker-ID.scope"), Some("docker")),
        (format!("/system.slice/containerd.service/{mismatched}"), Some("containerd")),
        (format!("/{kind}"), Some("containerd")),
        (format!("/system.slice/docker-{}.scope/{kind}", "f".repeat(64)), Some("containerd")),
    ] {
        let mut expected = json!({
            "name": "pod-7c9e6679/0123456789ab", "role": "container", "container_id": ID,
            "pod_uid": UID, "pod_qos": "Burstable", "pod_static": false,
        });
        if let Some(runtime) = runtime {
            expected["runtime"] = runtime.into();
        }
        assert_eq!(identify(&shape), expected, "{shape}");
    }
}

#[test]
fn a_pod_has_its_class_and_may_be_static() {
    let hash = &ID[..32];
    for (shape, uid, qos) in [
        ("/kubepods/podUID", UID, "Guaranteed"),
        ("/kubepods.slice/kubepods-podU_ID.slice", UID, "Guaranteed"),
        ("/kubepods/besteffort/podUID", UID, "BestEffort"),
        (&format!("/kubepods/burstable/pod{hash}"), hash, "Burstable"),
    ] {
        let expected = json!({
            "name": format!("pod-{uid:.8}"), "role": "pod",
            "pod_uid": uid, "pod_qos": qos, "pod_static": uid == hash,
        });
        assert_eq!(identify(shape), expected, "{shape}");
    }
}

#[test]
fn each_shape_has_its_role_and_name() {
    let rootless = "/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope";
    for (shape, role, name) in [
        ("/docker/ID", "container", "docker/0123456789ab"),
        ("/system.slice/docker-ID.scope", "container", "docker/0123456789ab"),
        ("/machine.slice/libpod-ID.scope", "container", "podman/0123456789ab"),
        ("/libpod_parent/libpod-ID", "container", "podman/0123456789ab"),
        ("/system.slice/web.service/libpod-payload-ID", "container", "podman/0123456789ab"),
        (rootless, "container", "podman/0123456789ab"),
        ("/machine.slice/libpod-conmon-ID.scope", "monitor", "podman/conmon-0123456789ab"),
        ("/kubepods/podUID/crio-conmon-ID", "monitor", "pod-7c9e6679/conmon-0123456789ab"),
        ("/system.slice/nginx.service", "unit", "nginx.service"),
        ("/system.slice/_cpu.service", "unit", "cpu.service"),
        (r"/system.slice/a\xzz\x.service", "unit", r"a\xzz\x.service"),
        ("/yarn/container_1700_0001_01_000002", "yarn", "container_1700_0001_01_000002"),
        ("/cgwarden/job.service", "run", "job.service"),
    ] {
        let found = identify(shape);
        assert_eq!((&found["role"], &found["name"]), (&role.into(), &name.into()), "{shape}");
    }
}

#[test]
fn instances_and_applications_are_spelled_out() {
    let unit = identify(r"/system.slice/system-job.slice/job@caf\xc3\xa9\x2d1.service");
    assert_eq!(unit["unit"], r"job@caf\xc3\xa9\x2d1.service");
    assert_eq!(unit["unit_instance"], "café-1");
    let yarn = identify("/hadoop-yarn/container_e17_1410901177871_0001_01_000005");
    assert_eq!(yarn["yarn_application"], "application_1410901177871_0001");
}

#[test]
fn an_unknown_shape_stays_unknown() {
    for shape in [
        "/",
        "/batch/ID",
        "/batch/podUID",
        "/batch/job.service",
        "/docker/ID0",
        "/docker/buildkit",
        "/kubepods/burstable",
        "/kubepods/pod1234/ID",
        "/kubepods/other/podUID",
        "/kubepods/podUID/ID/child",
        "/kubepods/podUID/other-ID",
        "/machine.slice/libpod-ID.scope/container",
        "/hadoop-yarn/container_1_2_3",
        "/hadoop-yarn/container_1_2_3_x",
        "/cgwarden/job/step",
    ] {
        assert_eq!(identify(shape), Value::Null, "{shape}");
    }
}
