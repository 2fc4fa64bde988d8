//! Rescues through an owner.

use cgwarden_common::model::{Bytes, Limit, Nanos, Resource};

use super::*;
use crate::control::sim::kernel::Kernel;

const UNIT: &str = "/unit/web";

fn scaled(cgroup: &str, more: &str) -> World {
    let rule = "[[rule]]\nmatch = '/*/web'\nlimits.memory = '48Mi'\nautoscale.max.memory = '512Mi'";
    let mut world = node(1_024, &format!("node.reserve = '64Mi'\n{rule}\n{more}"));
    world.create([cgroup]);
    world
}

fn size(world: &World, cgroup: &str) -> u64 {
    world.controller.state_of(&path(cgroup)).unwrap().limit(&Resource::Memory).unwrap() / MIB
}

fn brake(world: &mut World) -> Option<u64> {
    world.cgroup(UNIT).brake.map(|it| it.0 / MIB)
}

fn needs_owner(effect: &Effect) -> bool {
    matches!(effect, Effect::Plan { .. } | Effect::Apply(_))
}

#[test]
fn a_burst_takes_one_call_to_the_owner_and_the_limit_comes_down_once_it_has_settled() {
    let mut world = scaled(UNIT, "");
    assert_eq!((world.memory(UNIT), brake(&mut world)), (Some(48), Some(36)));

    world.hold(UNIT, 42);
    assert_eq!((world.memory(UNIT), size(&world, UNIT)), (Some(512), 72));
    assert_eq!(world.cgroup(UNIT).requests.get(&Resource::Memory), Some(48 * MIB));

    world.stalls = needs_owner;
    while let Some(high @ ..300) = brake(&mut world) {
        world.hold(UNIT, high);
        assert!(brake(&mut world) > Some(high));
    }
    assert_eq!(world.charged(), size(&world, UNIT));

    world.stalls = |_| false;
    world.wait(6);
    assert_eq!(world.memory(UNIT), Some(size(&world, UNIT)));
    assert_eq!(
        world.cgroup(UNIT).requests.get(&Resource::Memory),
        world.limit(UNIT, &Resource::Memory)
    );
}

#[test]
fn the_brake_holds_while_a_slow_owner_opens_it_but_not_for_good() {
    let mut world = scaled(UNIT, "");
    world.stalls = needs_owner;
    world.hold(UNIT, 43);

    world.wait(19);
    assert_eq!(brake(&mut world), Some(36));
    world.wait(1);
    assert_eq!(brake(&mut world), None);
}

#[test]
fn with_no_room_the_limit_comes_down_before_the_brake_is_lifted() {
    let mut world = scaled(UNIT, "");
    world.hold(UNIT, 42);
    world.kernel.taken = Kernel::MEMORY - 128 * MIB;
    world.stalls = needs_owner;
    world.hold(UNIT, 71);

    world.wait(5);
    assert_eq!((world.memory(UNIT), brake(&mut world).is_some()), (Some(512), true));

    world.stalls = |_| false;
    world.drain();
    assert_eq!((world.memory(UNIT), brake(&mut world)), (Some(72), None));
}

#[test]
fn no_cpu_resize_is_sent_while_only_the_brake_holds_a_burst() {
    let mut world = scaled(UNIT, "");
    world.kernel.taken = Kernel::MEMORY - 100 * MIB;
    world.hold(UNIT, 43);

    world.send(resize(UNIT, set("cpu=1")));
    world.wait(3);
    assert_eq!(world.limit(UNIT, &Resource::Cpu), None);
    world.wait(1);
    assert_eq!(world.limit(UNIT, &Resource::Cpu), Some(1_000));
}

#[test]
fn a_watchdog_shortens_the_stall_and_narrows_the_gap() {
    let mut world = scaled("/plain/other", "");
    world.kernel.create(&path(UNIT)).terms.tolerance = Some(seconds(1));
    world.wait(1);
    assert_eq!(brake(&mut world), Some(44));
    world.kernel.taken = Kernel::MEMORY - 100 * MIB;

    world.hold(UNIT, 45);
    world.advance(Nanos(250_000_000), World::drain);

    assert_eq!(brake(&mut world), None);
}

#[test]
fn one_that_is_to_stay_open_has_its_ceiling_from_the_start_under_any_owner() {
    for cgroup in [UNIT, "/plain/web", "/v1/web"] {
        let mut world = scaled(cgroup, "autoscale.open = true");
        assert_eq!((world.memory(cgroup), world.charged()), (Some(512), 48));

        world.hold(cgroup, 200);
        world.wait(20);

        assert_eq!(world.memory(cgroup), Some(512));
        assert!((220..320).contains(&world.charged()), "{}", world.charged());
    }
}

#[test]
fn one_that_has_grown_while_no_daemon_ran_is_not_braked_below_what_it_holds() {
    let mut world = scaled(UNIT, "autoscale.open = true");
    world.cgroup(UNIT).need = 300 * MIB;

    world.crash_without_a_pass();
    while world.progress(0, Fault::None) {
        assert!(world.cgroup(UNIT).brake.is_none_or(|it| it > Bytes(300 * MIB)));
    }

    assert!(brake(&mut world) > Some(300));
}

#[test]
fn an_opening_that_was_never_stored_is_not_taken_for_growth_to_the_ceiling() {
    let mut world = scaled(UNIT, "");
    world.store.disk = Disk::Frozen;
    world.hold(UNIT, 42);
    world.store.disk = Disk::Sound;

    world.restart();
    world.wait(6);

    assert_eq!((world.memory(UNIT), world.charged()), (Some(72), 72));
}

#[test]
fn without_a_brake_the_limit_only_steps() {
    let mut world = scaled("/v1/web", "");
    world.hold("/v1/web", 40);
    assert_eq!(world.memory("/v1/web"), Some(72));
}

#[test]
fn the_hook_is_needed_only_where_a_late_alarm_kills() {
    let needs_hook = |cgroup, more| {
        let mut world = scaled(cgroup, more);
        world.hold(cgroup, 40);
        world.wait(10);
        world.cgroup(cgroup).threshold.unwrap().needs_hook
    };

    assert!(needs_hook("/v1/web", ""));
    assert!(!needs_hook("/v1/web", "autoscale.open = true"));
    assert!(!needs_hook(UNIT, ""));
}

#[test]
fn a_dry_run_needs_no_hook() {
    let rule = "[[rule]]\nmatch = '/v1/web'\nlimits.memory = '48Mi'\nautoscale.max.memory = '1Gi'";
    let mut world = World::start(Role::DryRunDaemon, config(rule));
    world.create(["/v1/web"]);
    world.wait(1);

    assert!(!world.cgroup("/v1/web").threshold.unwrap().needs_hook);
}

#[test]
fn a_limit_that_its_administrator_sets_while_it_is_open_stays() {
    let mut world = scaled(UNIT, "");
    world.hold(UNIT, 42);

    world.cgroup(UNIT).set_limit(&Resource::Memory, Limit::At(900 * MIB));
    world.hold(UNIT, 200);
    world.wait(10);

    assert_eq!((world.memory(UNIT), brake(&mut world)), (Some(900), None));
    assert_eq!(world.logged("from 512Mi to 900Mi"), 1);
}

#[test]
fn a_rescue_that_could_not_be_undone_does_not_take_back_the_next() {
    let mut world = scaled(UNIT, "");
    world.cgroup(UNIT).need = 42 * MIB;
    world.raise_alarms();
    while !world.in_flight.iter().any(|it| matches!(it.effect, Effect::Apply(_))) {
        world.progress(0, Fault::None);
    }
    let apply = world.in_flight.iter().position(|it| matches!(it.effect, Effect::Apply(_)));
    world.progress(apply.unwrap(), Fault::FailsForGood);
    world.wait(3);
    world.hold(UNIT, 200);

    world.resize(UNIT, "pids=9");

    assert_eq!(world.memory(UNIT), Some(512));
}

#[test]
fn a_workload_that_bursts_as_it_starts_is_not_cut_down_by_its_rule() {
    let mut world = scaled("/plain/other", "");
    world.kernel.create(&path(UNIT));
    world.pass();
    while world.memory(UNIT).is_none() {
        world.progress(0, Fault::None);
    }

    assert_eq!(world.memory(UNIT), Some(512));
    world.hold(UNIT, 100);
    world.wait(6);

    assert!((110..200).contains(&world.memory(UNIT).unwrap()));
}

#[test]
fn one_that_is_to_stay_open_is_adopted_at_what_it_needs() {
    let mut world = scaled("/plain/other", "autoscale.open = true");
    world.kernel.create(&path(UNIT)).need = 200 * MIB;

    world.wait(1);

    assert!(
        world.controller.state_of(&path(UNIT)).unwrap().own_limit(&Resource::Memory)
            > Some(200 * MIB)
    );
}

#[test]
fn an_open_container_is_not_sized_below_what_it_holds() {
    let mut world = scaled(UNIT, "autoscale.open = true");
    world.hold(UNIT, 300);
    assert_eq!(world.resize(UNIT, "memory=48Mi").outcome, Outcome::Refused);
}

#[test]
fn closes_that_have_failed_do_not_hold_up_a_stop() {
    let mut world = scaled(UNIT, "");
    world.hold(UNIT, 42);
    for _ in 0..70 {
        world.advance(seconds(1), |_| ());
        world.pass();
        while world.progress(0, Fault::Fails) {}
    }
    world.kernel.taken = Kernel::MEMORY - 128 * MIB;

    world.hold(UNIT, 71);
    world.wait(5);

    assert_eq!(world.memory(UNIT), Some(72));
}
