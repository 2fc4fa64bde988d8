use std::sync::Arc;

use cgwarden_common::model::Size;

use super::*;
use crate::identity;
use crate::policy::pod::{Container, Pod, Pods};

const UID: &str = "0b5c7a1e-3f4d-4c2a-9e8b-1a2b3c4d5e6f";

fn container_id() -> String {
    "ab".repeat(32)
}

fn cgroup() -> String {
    format!("/kubepods/burstable/pod{UID}/{}", container_id())
}

/// Tells the daemon of one pod, whose container has `mib`, and whose runtime adds 10 MiB to that.
fn tell(world: &mut World, mib: u64, annotations: &[(&str, &str)]) {
    let size = Size::exactly(format!("memory={mib}Mi").parse().unwrap());
    let app = Container {
        name: "app".into(),
        running_id: Some(container_id()),
        size,
        ..Container::default()
    };
    let pod = Pod {
        containers: vec![app],
        overhead: "memory=10Mi".parse().unwrap(),
        annotations: annotations.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
        ..Pod::default()
    };
    let (by_uid, allocatable) =
        ([(UID.into(), pod.into())].into(), "memory=200Mi".parse().unwrap());
    world.step(Input::Pods(Arc::new(Pods {
        by_uid,
        is_listed: true,
        allocatable,
        namespaces: Some([].into()),
        ..Pods::default()
    })));
    world.drain();
}

fn with_pod(annotations: &[(&str, &str)]) -> World {
    let mut world = World::daemon("kubernetes.control = true\nprofile.roomy.memory = '96Mi'");
    world.kernel.create(&path(&cgroup())).identity = identity::of(&path(&cgroup())).map(Arc::new);
    world.pass();
    tell(&mut world, 64, annotations);
    world
}

#[test]
fn every_pod_is_charged_what_the_api_server_says_until_it_has_gone() {
    let mut world = with_pod(&[]);
    assert_eq!((world.charged(), world.controller.overview().containers), (74, 0));

    tell(&mut world, 80, &[]);
    assert_eq!(world.charged(), 90);

    world.step(Input::Pods(Arc::default()));
    assert_eq!(world.charged(), 0);
}

#[test]
fn a_profile_is_given_once_and_a_pod_is_let_go_with_its_annotation() {
    let mut world = with_pod(&[("profile", "roomy")]);
    assert_eq!(world.memory(&cgroup()), Some(96));

    tell(&mut world, 120, &[("profile", "roomy")]);
    world.wait(30);
    assert_eq!((world.logged("resized"), world.charged()), (1, 130));

    tell(&mut world, 120, &[]);
    assert_eq!((world.logged("no longer managed"), world.charged()), (1, 130));
}

#[test]
fn a_pod_s_pending_resize_waits_after_a_restart_until_the_pods_are_known() {
    let mut world = with_pod(&[]);
    assert_eq!(world.resize(&cgroup(), "memory=195Mi").outcome, Outcome::Pending);

    world.restart();
    world.wait(5);
    tell(&mut world, 64, &[]);

    assert_eq!((world.waiting(), world.memory(&cgroup())), (vec![cgroup()], None));
}
