//! Rescues in pods.

use cgwarden_common::model::{Limit, Nanos};

use super::super::kubelet::{CPU, MEMORY, Node, annotations, size};
use super::*;
use crate::policy::pod::PodRefusal;

#[test]
fn a_burst_at_the_start_is_held_until_it_can_be_opened_and_only_the_limit_moves() {
    let mut node = Node::burstable(&[]);
    node.start();
    assert_eq!(node.brake(), Some(113));
    node.burst(250);

    node.report_start();
    node.burst(250);
    assert_eq!(node.request_and_limit(), (32, 1_024));
    assert!(node.brake().is_some_and(|it| (250..500).contains(&it)));

    node.wait(32);
    assert_eq!(node.request_and_limit(), (32, 288));
}

#[test]
fn a_start_s_brake_ends_within_the_probes_time_or_at_a_pause_and_no_other_pod_gets_one() {
    let mut node = Node::burstable(&[]);
    node.pod.containers[0].tolerance = Some(seconds(10));
    node.report();
    node.start();
    node.wait(3);
    assert!(node.brake().is_some());
    node.wait(1);
    assert_eq!(node.brake(), None);

    node.start();
    node.world.reconfigure(config("kubernetes = { control = true, paused = true }"));
    node.world.drain();
    assert_eq!(
        (node.brake(), node.world.set_paused(false)),
        (None, Err(ControlError::PauseConfigured))
    );

    node.world.reconfigure(config("kubernetes.control = true"));
    node.pod.annotations.clear();
    node.report();
    node.start();
    assert_eq!(node.brake(), None);
}

#[test]
fn a_namespace_opts_its_pods_in_unless_they_or_the_operator_say_otherwise() {
    let mut node = Node::burstable(&[]);
    node.namespace = std::mem::take(&mut node.pod.annotations);
    let mut node = node.running();
    assert!(node.brake().is_some());

    node.pod.annotations = annotations(&[("autoscale-max", "")]);
    node.wait(1);
    assert_eq!(node.brake(), None);

    node.world.reconfigure(config("kubernetes = { control = true, namespaces = ['batch'] }"));
    node.pod.annotations.clear();
    node.wait(1);
    assert_eq!((node.brake(), node.world.logged("cannot manage")), (None, 0));
}

#[test]
fn one_that_is_let_go_while_it_is_open_is_closed_first() {
    let mut node = Node::burstable(&[("autoscale-open", "True")]).running();
    node.wait(1);
    assert_eq!(node.request_and_limit(), (32, 1_024));

    node.pod.annotations.clear();
    node.wait(35);

    assert_eq!((node.request_and_limit(), node.brake()), ((32, 128), None));
}

#[test]
fn a_guaranteed_pod_doubles_as_far_as_the_ledger_goes() {
    let size = size("cpu=1,memory=128Mi", "cpu=1,memory=128Mi");
    let mut node = Node::with("", size, &[]).running();
    node.pod.overhead = "memory=1500Mi".parse().unwrap();
    node.world.cgroup(&node.pod_cgroup()).set_limit(&MEMORY, Limit::Unlimited);
    node.follows_pod = false;
    node.wait(1);

    node.burst(900);

    assert_eq!((node.request_and_limit(), node.world.logged("resized")), ((548, 548), 3));
}

#[test]
fn it_takes_all_that_the_api_server_admits_and_says_why_it_has_no_more() {
    let mut node = Node::burstable(&[]).running();
    node.world.cgroup(&node.app()).admission = Some(|size| {
        let (resource, most, why) = (MEMORY, 200 * MIB, "exceeded quota".into());
        let refusal = PodRefusal::Disallowed { resource, most, needs_request: false, why };
        if size.limits.get(&MEMORY) > Some(Limit::At(most)) { Err(refusal) } else { Ok(()) }
    });

    node.burst(172);
    assert_eq!((node.request_and_limit(), node.world.logged("cannot")), ((32, 200), 0));

    node.burst(300);
    node.kill(1);
    assert_eq!(node.world.logged("not rescued at a limit of 200Mi: Kubernetes admits no more"), 1);
}

#[test]
fn where_a_quota_cannot_spare_the_ceilings_it_takes_steps() {
    let mut node = Node::burstable(&[("autoscale-max", "cpu=2,memory=1Gi")]);
    node.start();
    let app = node.world.cgroup(&node.app());
    (app.has_tight_quota, app.demand) = (true, 150);
    node.report_start();
    node.wait(3);

    node.burst(150);

    let limits = node.pod.containers[0].size.limits.to_string();
    assert_eq!((&*limits, node.world.logged("cannot")), ("cpu=200m,memory=192Mi", 0));
}

#[test]
fn under_a_bound_on_the_ratio_the_request_moves_along() {
    let mut node = Node::burstable(&[]).running();
    node.world.cgroup(&node.app()).admission = Some(|size| {
        let (resource, most, why) = (MEMORY, 128 * MIB, "ratio".into());
        let refusal = PodRefusal::Disallowed { resource, most, needs_request: true, why };
        if size.requests.get(&MEMORY).is_none() { Err(refusal) } else { Ok(()) }
    });

    node.burst(150);

    assert_eq!(node.request_and_limit(), (48, 192));
}

#[test]
fn a_leak_is_stopped_short_of_where_the_kubelet_would_evict() {
    let mut node = Node::burstable(&[]).running();
    node.world.kernel.create(&path("/kubepods/besteffort")).need = 1_500 * MIB;
    node.wait(1);

    node.burst(1_000);
    node.wait(6);

    assert_eq!((node.request_and_limit(), node.brake()), ((32, 2_048 - 1_500 - 64), None));
    assert_eq!(node.world.logged("would soon evict"), 1);
}

#[test]
fn what_an_earlier_run_left_in_the_pod_lowers_the_brake_and_counts_as_need() {
    let mut node = Node::burstable(&[]);
    node.world.cgroup(&node.pod_cgroup()).need = 60 * MIB;
    node.wait(1);
    node.start();
    assert!(node.brake().is_some_and(|it| it + 60 < 120));

    node.report_start();
    assert_eq!(node.brake(), Some(113 - 60), "with no pass between the two brakes");
    node.burst(100);
    node.wait(32);

    assert!(node.request_and_limit().1 > 180);
}

#[test]
fn what_its_pod_takes_during_a_resize_lowers_the_brake_too() {
    let mut node = Node::burstable(&[("autoscale-max", "cpu=2,memory=1Gi")]).running();
    node.world.cgroup(&node.app()).demand = 500;
    node.world.advance(Nanos(1_000_000_000), |_| ());
    node.world.pass();
    assert!(!node.world.controller.containers[&path(&node.app())].is_idle());

    node.world.cgroup(&node.pod_cgroup()).need = 60 * MIB;
    node.world.advance(Nanos(1_000_000_000), |_| ());
    node.world.pass();
    node.world.drain();

    assert_eq!(node.brake(), Some(113 - 60));
}

#[test]
fn a_pod_s_limit_that_the_kubelet_has_left_behind_is_mended_by_a_resize() {
    let mut node = Node::burstable(&[]);
    node.pod.containers[0].size = size("cpu=10m,memory=32Mi", "cpu=100m,memory=1Gi");
    node.report();
    node.start();
    assert_eq!(node.brake(), Some(113));

    node.report_start();
    node.wait(3);

    assert_eq!(
        (node.world.memory(&node.pod_cgroup()), node.world.logged("too low")),
        (Some(1_023), 1)
    );
}

#[test]
fn a_kill_at_the_pod_s_limit_is_explained_once_and_the_next_start_has_more() {
    let mut node = Node::burstable(&[]);
    node.start();
    node.kill(1);
    node.kill(2);
    assert_eq!(node.world.logged("not rescued at a limit of 128Mi: the kubelet had not yet"), 1);
    node.end();

    let mut node = node.running();
    node.wait(32);

    assert_eq!(node.request_and_limit(), (32, 192));
}

#[test]
fn so_has_that_of_a_guaranteed_pod() {
    let mut node = Node::with("", size("cpu=100m,memory=128Mi", "cpu=100m,memory=128Mi"), &[]);
    node.start();
    node.kill(1);
    node.end();

    let mut node = node.running();
    node.wait(2);

    assert_eq!(node.request_and_limit(), (192, 192));
}

#[test]
fn the_next_pod_begins_with_what_the_last_needed_and_a_run_that_was_open_is_still_metered() {
    let mut node = Node::burstable(&[]).running();
    let first = node.pod.containers[0].size.clone();
    node.burst(250);
    node.end();

    let mut node = node.running();
    assert!(node.request_and_limit() == (32, 1_024) && node.brake().is_some_and(|it| it < 288));
    node.end();

    node.pod.containers[0].size = first;
    node.new_pod();
    let mut node = node.running();
    node.wait(32);
    assert_eq!(node.request_and_limit(), (32, 288));
}

#[test]
fn a_request_follows_lasting_need_unless_something_else_goes_by_it() {
    let requests = |more, admission| {
        let mut node = Node::burstable(&[("autoscale-window", "1m"), more]).running();
        node.world.cgroup(&node.app()).admission = admission;
        node.burst(90);
        node.wait(250);
        (node.request_and_limit().0, node.world.logged("cannot"))
    };
    assert_eq!(requests(("autoscale-requests", "true"), None), (90, 0));
    assert_eq!(requests(("autoscale-requests", "false"), None), (32, 0));
    assert_eq!(
        requests(("autoscale-requests", ""), Some(|_| Err(PodRefusal::Hpa("web".into())))),
        (32, 1)
    );
}

#[test]
fn a_start_that_is_throttled_has_the_ceiling_until_it_is_ready() {
    let mut node = Node::burstable(&[("autoscale-max", "cpu=2")]);
    node.pod.is_ready = false;
    node.start();
    node.world.cgroup(&node.app()).demand = 1_000;
    node.report_start();
    let cpu = |node: &Node| node.pod.containers[0].size.only(&[CPU].into()).to_string();

    node.wait(2);
    assert_eq!(cpu(&node), "cpu=2 (requests cpu=10m)");
    node.world.cgroup(&node.app()).demand = 20;
    node.wait(90);
    assert_eq!(cpu(&node), "cpu=2 (requests cpu=10m)");

    node.pod.is_ready = true;
    node.wait(3);
    assert_eq!(cpu(&node), "cpu=100m (requests cpu=10m)");
}

#[test]
fn a_limit_that_someone_else_raises_is_its_own_also_after_a_restart_of_the_daemon() {
    let mut node = Node::burstable(&[("autoscale-window", "30s")]).running();
    let note = "requests cpu=10m,memory=32Mi; limits cpu=100m,memory=128Mi";
    node.pod.annotations.insert("first-size.app".into(), note.into());

    node.world.cgroup(&node.app()).set_limit(&MEMORY, Limit::At(1_500 * MIB));
    node.wait(100);
    node.world.restart();
    node.wait(100);

    assert_eq!(node.request_and_limit(), (32, 1_500));
}

#[test]
fn another_s_change_of_the_request_leaves_it_open_and_metered() {
    let mut node = Node::burstable(&[("autoscale-open", "true")]).running();
    node.wait(1);

    node.world.cgroup(&node.app()).set_request(&MEMORY, 50 * MIB);
    node.wait(2);

    assert_eq!((node.request_and_limit(), node.brake()), ((50, 1_024), Some(113)));
}

#[test]
fn a_slip_in_an_annotation_leaves_it_in_care_and_tight_probes_keep_it_closed() {
    let mut node = Node::burstable(&[]);
    node.pod.containers[0].tolerance = Some(seconds(7));
    let mut node = node.running();

    node.pod.annotations.insert("autoscale-windw".into(), "1m".into());
    node.wait(1);
    node.burst(150);

    assert_eq!((node.request_and_limit(), node.world.logged("no such key")), ((32, 192), 1));
}

#[test]
fn with_the_api_server_away_as_the_daemon_starts_no_stall_outlasts_its_deadline() {
    let mut node = Node::burstable(&[]).running();
    node.world.restart();

    node.world.hold(&node.app(), 120);
    node.world.wait(19);
    assert!(node.brake().is_some());
    node.world.wait(1);

    assert_eq!(node.brake(), None);
}
