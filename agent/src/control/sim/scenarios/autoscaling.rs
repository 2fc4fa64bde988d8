use cgwarden_common::model::{Limit, Resource, Size};

use super::*;
use crate::control::{Resize, SizeRequest};

/// A node of `capacity` MiB with `/job`, whose memory moves from 64 MiB up to `ceiling`.
fn scaled(capacity: u64, ceiling: u64) -> World {
    let rule = format!(
        "[[rule]]\nmatch = '/job*'\nlimits.memory = '64Mi'\nautoscale.max.memory = '{ceiling}Mi'"
    );
    let mut world = node(capacity, &rule);
    world.create(["/job"]);
    world
}

/// `/job` has waited in vain for a step, since `/blocker` has the rest of the node.
fn with_step_in_line() -> World {
    let mut world = scaled(100, 256);
    world.create(["/blocker"]);
    world.resize("/blocker", "memory=36Mi");
    world.hold("/job", 60);
    assert_eq!(world.waiting(), ["/job"]);
    world
}

#[test]
fn a_step_that_waits_is_withdrawn_when_the_load_ends_whatever_happens_meanwhile() {
    let pause_and_resume =
        |world: &mut World| [true, false].into_iter().for_each(|it| world.set_paused(it).unwrap());
    for meanwhile in [|_: &mut World| (), pause_and_resume, World::restart] {
        let mut world = with_step_in_line();
        world.hold("/job", 8);

        meanwhile(&mut world);
        world.wait(11);

        assert_eq!(world.waiting().len(), 0);
        world.remove("/blocker");
        assert_eq!(world.memory("/job"), Some(64));
    }
}

#[test]
fn with_no_room_the_stall_ends_and_the_step_is_taken_when_room_comes() {
    let mut world = with_step_in_line();
    world.wait(3);
    assert!(world.cgroup("/job").brake.is_some());
    world.wait(1);
    assert_eq!((world.cgroup("/job").brake, world.logged("the ledger has no room")), (None, 1));

    world.remove("/blocker");

    assert!(world.memory("/job") >= Some(72) && world.cgroup("/job").brake.is_some());
}

#[test]
fn quick_growth_on_an_empty_node_is_never_refused() {
    let mut world = node(
        1_000,
        "[[rule]]\nmatch = '/unit/*'\nlimits.memory = '48Mi'\nautoscale.max.memory = '900Mi'",
    );
    world.create(["/unit/job"]);

    // Alarms keep coming while each resize is at every one of its stages.
    for mib in 36..500 {
        world.cgroup("/unit/job").need = mib * MIB;
        world.raise_alarms();
        world.progress(0, Fault::None);
    }
    world.drain();

    assert_eq!(world.logged("cannot"), 0);
    assert!(world.memory("/unit/job") > Some(600));
}

#[test]
fn a_manual_resize_stands_wherever_it_lands_in_an_autoscaling_step() {
    for steps in 0..8 {
        let mut world =
            World::daemon("[[rule]]\nmatch = '/job'\nlimits.cpu = '100m'\nautoscale.max.cpu = 1");
        world.create(["/job"]);
        world.cgroup("/job").demand = 150;
        world.wait(1);
        world.advance(seconds(1), |_| ());
        world.pass();
        assert!(matches!(world.in_flight[0].effect, Effect::Plan { .. }));
        (0..steps).for_each(|_| _ = world.progress(0, Fault::None));

        assert_eq!(world.resize("/job", "cpu=700m").outcome, Outcome::Applied);
        world.wait(3);

        assert_eq!(world.limit("/job", &Resource::Cpu), Some(700), "after {steps} steps");
    }
}

#[test]
fn a_brake_that_is_slow_to_set_holds_up_no_rescue() {
    let mut world = scaled(1_000, 256);
    world.stalls = |effect| matches!(effect, Effect::SetBrake { cgroup, .. } if *cgroup == path("/job-cached"));
    world.create(["/job-cached"]);

    world.hold("/job", 60);
    world.hold("/job-cached", 60);

    assert_eq!(["/job", "/job-cached"].map(|it| world.memory(it)), [Some(96); 2]);
    assert!(world.cgroup("/job").brake.unwrap().0 > 64 * MIB);
}

#[test]
fn a_new_daemon_rescues_before_its_accounting_has_started() {
    let mut world = scaled(1_000, 256);
    world.crash_without_a_pass();
    world.drain();
    assert!(world.cgroup("/job").brake.is_some());

    world.cgroup("/job").need = 60 * MIB;
    world.advance(seconds(1), World::drain);

    assert_eq!(world.memory("/job"), Some(96));
}

#[test]
fn a_limit_that_someone_else_has_raised_is_never_lowered_under_any_owner() {
    for cgroup in ["/job", "/unit/job"] {
        let mut world = node(
            1_000,
            &format!(
                "[[rule]]\nmatch = '{cgroup}'\nlimits.memory = '64Mi'\nautoscale.max.memory = '256Mi'"
            ),
        );
        world.create([cgroup]);
        world.cgroup(cgroup).set_limit(&Resource::Memory, Limit::At(900 * MIB));

        world.hold(cgroup, 60);
        world.wait(1_000);

        assert_eq!((world.memory(cgroup), world.cgroup(cgroup).brake), (Some(900), None));
    }
}

#[test]
fn a_resize_that_waits_neither_stops_growth_nor_is_lost() {
    let mut world = World::daemon(
        "node.capacity.pids = 100\n[[rule]]\nmatch = '/job'\nlimits = { cpu = '50m', pids = 10 }\nautoscale.max.cpu = '200m'",
    );
    world.create(["/job", "/blocker"]);
    world.resize("/blocker", "pids=90");
    assert_eq!(world.resize("/job", "pids=50").outcome, Outcome::Pending);

    world.cgroup("/job").demand = 1_000;
    world.wait(10);
    world.restart();
    world.remove("/blocker");

    assert_eq!(
        [Resource::Cpu, Resource::Pids].map(|of| world.limit("/job", &of)),
        [Some(200), Some(50)]
    );
}

#[test]
fn growth_goes_as_far_as_the_parent_allows() {
    let mut world =
        World::daemon("[[rule]]\nmatch = '/parent/*'\nlimits.cpu = '100m'\nautoscale.max.cpu = 1");
    world.create(["/parent", "/parent/child"]);
    world.cgroup("/parent").set_limit(&Resource::Cpu, Limit::At(150));

    world.cgroup("/parent/child").demand = 1_000;
    world.wait(10);

    assert_eq!(world.logged("beyond cpu=150m: a cgroup above it allows no more"), 1);
}

#[test]
fn a_promotion_waits_for_the_size_that_the_container_has_grown_to() {
    let mut world = scaled(256, 200);
    world.remove("/job");
    world.create(["/blocker"]);
    world.resize("/blocker", "memory=256Mi");
    world.create(["/job"]);
    world.hold("/job", 190);

    world.resize("/blocker", "memory=128Mi");
    assert_eq!(world.charged(), 128);
    world.remove("/blocker");

    assert_eq!((world.memory("/job"), world.charged()), (Some(200), 200));
}

#[test]
fn a_rescue_is_a_change_that_can_be_undone_and_that_outdates_a_version() {
    let mut world = scaled(1_000, 96);
    world.hold("/job", 70);
    world.hold("/job", 1);

    let stale = world.ask(Resize { if_version: Some(1), ..resize("/job", set("memory=80Mi")) });
    assert_eq!((stale.unwrap().outcome, world.memory("/job")), (Outcome::Refused, Some(96)));
    world.ask(act("/job", Action::Undo)).unwrap();
    assert_eq!(world.memory("/job"), Some(64));
}

#[test]
fn two_queues_that_wait_to_grow_end_at_their_fair_shares() {
    let rule = |name| {
        format!(
            "[[rule]]\nmatch = '/{name}'\nqueue = '{name}'\nlimits = {{ cpu = '50m', memory = '32Mi' }}\n\
             autoscale.max = {{ cpu = 1, memory = '1Gi' }}\n"
        )
    };
    let node = "node.capacity = { cpu = '700m', memory = '256Mi' }\nqueue = { a.weight = 2, b.weight = 1 }";
    for (resource, shares) in
        [(Resource::Cpu, [400, 200]), (Resource::Memory, [160 * MIB, 80 * MIB])]
    {
        let mut world = World::daemon(&format!("{node}\n{}{}", rule("a"), rule("b")));
        world.create(["/a", "/b", "/bystander", "/blocker"]);
        world.resize("/bystander", "cpu=100m,memory=16Mi");
        world.resize("/blocker", "cpu=500m,memory=176Mi");
        for cgroup in ["/a", "/b"].map(path) {
            let cgroup = world.kernel.cgroups.get_mut(&cgroup).unwrap();
            *(if resource == Resource::Cpu { &mut cgroup.demand } else { &mut cgroup.need }) =
                200 * MIB;
        }
        world.wait(3);
        assert_eq!(world.waiting(), ["/a", "/b"]);

        world.remove("/blocker");
        world.wait(20);

        assert_eq!(["/a", "/b"].map(|it| world.limit(it, &resource).unwrap()), shares);
    }
}

#[test]
fn slack_goes_back_after_its_window_and_down_to_the_floor() {
    let mut world = scaled(1_000, 256);
    world.hold("/job", 150);
    let grown = world.memory("/job");
    world.hold("/job", 8);

    world.wait(590);
    assert_eq!(world.memory("/job"), grown);
    world.wait(600);

    assert_eq!((world.memory("/job"), world.charged()), (Some(64), 64));
}

#[test]
fn what_rounding_leaves_of_the_ledger_pays_for_no_more_steps() {
    let mut world = World::daemon(
        "node.capacity.cpu = '151m'\n[[rule]]\nmatch = '/job'\n\
         requests.cpu = '100m'\nlimits.cpu = '333m'\nautoscale.max.cpu = 2",
    );
    world.create(["/job"]);
    world.cgroup("/job").demand = 2_000;
    world.wait(10);
    let limit = world.limit("/job", &Resource::Cpu);

    world.wait(30);

    assert!(limit > Some(490));
    assert_eq!(world.limit("/job", &Resource::Cpu), limit);
}

#[test]
fn a_request_that_is_changed_after_growth_keeps_its_new_proportion() {
    let mut world = scaled(1_000, 128);
    world.hold("/job", 62);
    world.hold("/job", 100);
    let request = |mib: u64| {
        let size = Size {
            requests: [(Resource::Memory, mib * MIB)].into_iter().collect(),
            ..<_>::default()
        };
        resize("/job", SizeRequest { size, ..<_>::default() })
    };
    world.ask(request(32)).unwrap();
    assert_eq!((world.memory("/job"), world.charged()), (Some(128), 32));

    world.hold("/job", 8);
    world.wait(1_200);

    assert_eq!((world.memory("/job"), world.charged()), (Some(64), 16));
}

#[test]
fn a_burst_gets_back_in_one_step_the_cpu_that_went_in_one() {
    let mut world = World::daemon(
        "[[rule]]\nmatch = '/job'\nlimits.cpu = 8\nautoscale = { min.cpu = '100m', max.cpu = 12 }",
    );
    world.create(["/job"]);
    world.cgroup("/job").demand = 50;
    world.wait(610);
    assert_eq!(world.limit("/job", &Resource::Cpu), Some(100));

    world.cgroup("/job").demand = 7_000;
    world.wait(2);
    assert_eq!(world.limit("/job", &Resource::Cpu), Some(8_000));
}

#[test]
fn a_brake_that_a_shrink_puts_back_after_a_pause_has_lifted_it_is_lifted_again() {
    let mut world = scaled(256, 128);
    let brake = world.cgroup("/job").brake;
    world.stalls = |effect| matches!(effect, Effect::Apply(_));
    world.send(resize("/job", set("memory=32Mi")));
    world.drain();
    world.send_pause(true);
    world.drain();
    assert!(brake.is_some() && world.cgroup("/job").brake.is_none());

    (world.checker, world.cgroup("/job").brake) = (None, brake);
    world.stalls = |_| false;
    world.drain();

    assert_eq!(world.cgroup("/job").brake, None);
}
