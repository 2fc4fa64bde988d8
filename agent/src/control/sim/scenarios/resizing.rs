use cgwarden_common::model::{Limit, Resource};

use super::*;
use crate::control::{Resize, SizeRequest};
use crate::policy::queue::Class;

#[test]
fn undo_restores_the_size_before_and_a_stale_version_is_refused() {
    let mut world = node(128, "");
    world.create(["/job"]);
    world.cgroup("/job").set_limit(&Resource::Memory, Limit::At(48 * MIB));
    let undo = |world: &mut World| world.ask(act("/job", Action::Undo)).unwrap();
    let limits = |world: &World| (world.limit("/job", &Resource::Cpu), world.memory("/job"));
    assert!(undo(&mut world).reason.unwrap().contains("no other size"));

    assert_eq!(world.resize("/job", "cpu=500m,memory=64Mi").version, 1);
    undo(&mut world);
    assert_eq!(limits(&world), (None, Some(48)));
    undo(&mut world);
    assert_eq!(limits(&world), (Some(500), Some(64)));

    let mut if_version =
        |it| world.ask(Resize { if_version: Some(it), ..resize("/job", set("cpu=1")) }).unwrap();
    assert!(if_version(1).reason.unwrap().contains("version 3, not 1"));
    assert_eq!(if_version(3).outcome, Outcome::Applied);
}

#[test]
fn an_undo_starts_from_the_kernel_s_value_even_before_a_pass_has_seen_it() {
    let mut world = node(128, "");
    world.create(["/job"]);
    world.resize("/job", "memory=64Mi");
    world.resize("/job", "cpu=1");
    world.cgroup("/job").set_limit(&Resource::Memory, Limit::At(100 * MIB));

    let decision = world.ask(act("/job", Action::Undo)).unwrap();

    assert_eq!(decision.from.unwrap().limits.get(&Resource::Memory), Some(Limit::At(100 * MIB)));
    assert_eq!((world.memory("/job"), world.limit("/job", &Resource::Cpu)), (Some(64), None));
}

#[test]
fn an_opportunistic_container_is_charged_nothing_until_it_is_promoted() {
    let mut world = node(128, "");
    world.create(["/holder", "/guest"]);
    let class =
        |cgroup, class, size| resize(cgroup, SizeRequest { class: Some(class), ..set(size) });
    world.resize("/holder", "memory=128Mi");
    world.ask(class("/guest", Class::Opportunistic, "memory=64Mi")).unwrap();
    assert_eq!((world.memory("/guest"), world.charged()), (Some(64), 128));

    assert_eq!(
        world.ask(class("/guest", Class::Guaranteed, "")).unwrap().outcome,
        Outcome::Pending
    );
    world.ask(class("/holder", Class::Opportunistic, "")).unwrap();

    assert_eq!((world.memory("/holder"), world.charged()), (Some(128), 64));
}

#[test]
fn only_the_outermost_container_is_charged() {
    let mut world = node(128, "");
    world.create(["/outer", "/outer/inner"]);
    world.resize("/outer/inner", "memory=32Mi");
    world.resize("/outer", "memory=64Mi");
    assert_eq!(world.charged(), 64);
}

#[test]
fn a_resize_that_is_cut_short_after_any_write_leaves_the_old_size_or_the_new() {
    let mut sizes = Vec::new();
    for steps in 0..10 {
        let mut world = node(128, "");
        world.create(["/job"]);
        world.resize("/job", "cpu=1,memory=32Mi");
        world.send(resize("/job", set("cpu=2,memory=64Mi")));
        (0..steps).for_each(|_| _ = world.progress(0, Fault::None));

        world.restart();

        sizes.push((
            world.limit("/job", &Resource::Cpu).unwrap(),
            world.memory("/job").unwrap(),
            world.charged(),
        ));
    }
    sizes.dedup();
    assert_eq!(sizes, [(1_000, 32, 32), (2_000, 64, 64)]);
}

#[test]
fn a_stuck_write_holds_its_room_holds_up_nothing_else_and_is_rolled_back() {
    let mut world = node(128, "node.confirm_timeout = '2s'");
    world.create(["/stuck", "/other"]);
    world.resize("/stuck", "memory=32Mi");
    world.stalls =
        |effect| matches!(effect, Effect::Apply(it) if it.operation.cgroup == path("/stuck"));

    let caller = world.send(resize("/stuck", set("memory=96Mi"))).unwrap();
    world.wait(5);
    assert!(
        world.reply(caller).unwrap().unwrap().reason.unwrap().contains("not confirmed within 2s")
    );
    assert_eq!(
        (world.resize("/other", "memory=16Mi").outcome, world.charged()),
        (Outcome::Applied, 112)
    );
    let pause = world.send_pause(true);
    world.wait(3);
    assert_eq!(world.reply(pause), Err(ControlError::StillWriting));

    world.stalls = |_| false;
    world.drain();
    assert_eq!((world.memory("/stuck"), world.charged()), (Some(32), 48));
}

#[test]
fn what_could_not_be_undone_holds_room_for_both_sizes_and_is_undone_before_the_next_resize() {
    let mut world = node(128, "");
    world.create(["/job"]);
    world.resize("/job", "cpu=1,memory=32Mi");
    let caller = world.send(resize("/job", set("cpu=2,memory=64Mi"))).unwrap();
    while world.limit("/job", &Resource::Cpu) != Some(2_000) {
        world.progress(0, Fault::None);
    }
    world.progress(0, Fault::FailsForGood);
    assert!(matches!(world.reply(caller), Err(ControlError::HalfApplied { .. })));
    assert_eq!(world.charged(), 64);

    world.resize("/job", "pids=9");

    assert_eq!((world.limit("/job", &Resource::Cpu), world.charged()), (Some(1_000), 32));
}

#[test]
fn without_a_daemon_nothing_is_promised_twice_and_nothing_waits() {
    let mut world = World::start(Role::Command, config("node.capacity.memory = '100Mi'"));
    world.create(["/first", "/second"]);
    world.resize("/first", "memory=60Mi");
    world.restart();

    assert!(world.resize("/second", "memory=60Mi").reason.unwrap().contains("run the daemon"));
}
