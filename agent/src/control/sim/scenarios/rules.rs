use cgwarden_common::model::{Limit, Resource};

use super::*;

fn rule(mib: u64) -> String {
    format!(
        "node.capacity.memory = '100Mi'\n[[rule]]\nmatch = '/batch/*'\nlimits.memory = '{mib}Mi'"
    )
}

#[test]
fn a_running_cgroup_that_finds_no_room_gets_its_limits_and_waits_for_its_requests() {
    let mut world = World::daemon(&rule(60));
    world.create(["/batch/first", "/batch/second"]);
    assert_eq!((world.memory("/batch/second"), world.charged()), (Some(60), 60));
    assert_eq!(world.waiting(), ["/batch/second"]);

    world.remove("/batch/first");

    assert_eq!((world.waiting().len(), world.charged()), (0, 60));
}

#[test]
fn a_changed_rule_reaches_the_container_that_waits_too() {
    for restarts in [false, true] {
        let mut world = World::daemon(&rule(60));
        world.create(["/batch/first", "/batch/second"]);

        if restarts {
            world.config = config(&rule(45));
            world.restart();
        } else {
            world.reconfigure(config(&rule(45)));
        }
        world.wait(1);

        assert_eq!(["/batch/first", "/batch/second"].map(|it| world.memory(it)), [Some(45); 2]);
        assert_eq!((world.waiting().len(), world.charged()), (0, 90));
    }
}

#[test]
fn a_size_by_hand_beats_the_rule_through_a_restart_and_outlasts_it() {
    let mut world = World::daemon(&rule(16));
    world.create(["/batch/job", "/batch/by-hand"]);
    world.resize("/batch/by-hand", "memory=20Mi");

    world.config = config(&rule(24));
    world.restart();
    assert_eq!(["/batch/job", "/batch/by-hand"].map(|it| world.memory(it)), [Some(24), Some(20)]);

    world.reconfigure(config(""));
    world.wait(1);
    assert_eq!((world.memory("/batch/job"), world.charged()), (Some(24), 20));
    assert_eq!(world.logged("no longer managed"), 1);
}

#[test]
fn a_pause_holds_the_rules_back_until_resume() {
    let mut world = World::daemon(&rule(16));
    world.set_paused(true).unwrap();
    world.create(["/batch/job"]);
    world.wait(3);
    assert_eq!(world.memory("/batch/job"), None);

    world.set_paused(false).unwrap();

    assert_eq!(world.memory("/batch/job"), Some(16));
}

#[test]
fn a_type_that_is_refused_holds_back_no_other_and_is_reported_once() {
    let mut world =
        World::daemon("[[rule]]\nmatch = '/job'\nlimits = { cpu = 1, memory = '32Mi' }");
    world.kernel.create(&path("/job")).need = 40 * MIB;
    world.wait(100);
    assert_eq!((world.limit("/job", &Resource::Cpu), world.memory("/job")), (Some(1_000), None));
    assert_eq!(world.logged("could kill it"), 1);

    world.hold("/job", 8);
    world.wait(100);

    assert_eq!((world.memory("/job"), world.charged()), (Some(32), 32));
}

#[test]
fn a_controller_that_comes_late_gets_its_limit_within_a_pass() {
    let mut world =
        World::daemon("[[rule]]\nmatch = '/job'\nlimits = { cpu = 1, memory = '32Mi' }");
    world.kernel.create(&path("/job")).lacks_memory_controller = true;
    world.wait(60);
    assert_eq!(
        (world.limit("/job", &Resource::Cpu), world.logged("no memory controller")),
        (Some(1_000), 1)
    );

    world.cgroup("/job").lacks_memory_controller = false;
    world.wait(1);

    assert_eq!(world.memory("/job"), Some(32));
}

#[test]
fn a_second_writer_is_reported_once_and_not_fought() {
    let mut world = World::daemon(&rule(32));
    world.create(["/batch/job"]);

    world.cgroup("/batch/job").set_limit(&Resource::Memory, Limit::At(64 * MIB));
    world.wait(30);

    assert_eq!((world.memory("/batch/job"), world.charged()), (Some(64), 32));
    assert_eq!(world.logged("changed its limit of memory from 32Mi to 64Mi"), 1);
}

#[test]
fn an_owner_s_rounding_is_no_drift() {
    let mut world = World::daemon("[[rule]]\nmatch = '/unit/*'\nlimits.cpu = '563m'");
    world.create(["/unit/a"]);
    world.wait(3);

    assert_eq!(
        (world.limit("/unit/a", &Resource::Cpu), world.logged("something else")),
        (Some(570), 0)
    );
}

#[test]
fn a_resize_that_waits_outlasts_its_container_s_rule() {
    let mut world = World::daemon(&rule(40));
    world.create(["/batch/job", "/blocker"]);
    world.resize("/blocker", "memory=60Mi");
    assert_eq!(world.resize("/batch/job", "memory=80Mi").outcome, Outcome::Pending);

    world.reconfigure(config("node.capacity.memory = '100Mi'"));
    world.wait(1);
    world.remove("/blocker");

    assert_eq!(world.memory("/batch/job"), Some(80));
}

#[test]
fn a_container_that_waits_for_room_does_not_wait_for_its_policy() {
    let mut world = World::daemon(&format!("{}\nautoscale.max.memory = '1Gi'", rule(60)));
    world.create(["/batch/first", "/batch/second"]);
    assert!(world.cgroup("/batch/second").brake.is_some());

    world.reconfigure(config(&rule(60)));
    world.wait(1);

    assert_eq!(world.waiting(), ["/batch/second"]);
    assert_eq!(world.cgroup("/batch/second").brake, None);
}
