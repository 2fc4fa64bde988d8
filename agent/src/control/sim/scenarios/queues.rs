use cgwarden_common::model::Resource;

use super::*;
use crate::control::{CallerId, Launch, Resize, SizeRequest};

fn start(world: &mut World, name: &str, size: SizeRequest) -> CallerId {
    let caller = world.send_launch(launch(name, size));
    world.drain();
    world.wait(1);
    caller
}

fn running(world: &World) -> Vec<String> {
    world
        .kernel
        .cgroups
        .keys()
        .map(|it| it.name().unwrap().to_string_lossy().into_owned())
        .collect()
}

#[test]
fn two_backlogged_queues_divide_the_node_by_dominant_share() {
    let mut world =
        World::daemon("node.capacity = { cpu = 9, memory = '180Mi' }\nqueue = { a = {}, b = {} }");
    start(&mut world, "blocker", set("cpu=9,memory=180Mi"));
    for name in ["a0", "a1", "a2", "a3", "a4", "b0", "b1", "b2", "b3"] {
        let size = set(if name < "b" { "cpu=1,memory=40Mi" } else { "cpu=3,memory=10Mi" });
        start(&mut world, name, SizeRequest { queue: name[..1].parse().ok(), ..size });
    }

    world.remove("/cgwarden/blocker");
    assert_eq!(running(&world), ["a0", "a1", "a2", "b0", "b1"]);

    world.wait(1);
    world.remove("/cgwarden/a0");
    assert_eq!(running(&world), ["a1", "a2", "a3", "b0", "b1"]);
}

#[test]
fn an_increase_waits_reserved_through_a_restart_and_small_requests_do_not_pass_it() {
    let mut world = node(128, "");
    world.create(["/grower", "/other"]);
    world.resize("/grower", "memory=16Mi");
    world.resize("/other", "memory=32Mi");
    assert!(
        world.resize("/grower", "memory=112Mi").reason.unwrap().contains("short of memory=16Mi")
    );

    world.restart();
    start(&mut world, "small", set("memory=16Mi"));
    assert_eq!(
        (world.memory("/cgwarden/small"), world.logged("the free room is reserved for /grower")),
        (None, 1)
    );
    world.remove("/other");

    assert_eq!(["/grower", "/cgwarden/small"].map(|it| world.memory(it)), [Some(112), Some(16)]);
}

#[test]
fn a_pending_resize_can_be_replaced_cancelled_and_waited_for() {
    let mut world = node(128, "");
    world.create(["/job", "/other"]);
    world.resize("/job", "memory=32Mi");
    world.resize("/other", "memory=96Mi");
    let wait_for = |world: &mut World| {
        let caller =
            world.send(Resize { wait: true, ..resize("/job", set("memory=64Mi")) }).unwrap();
        world.drain();
        assert!(!world.replies.contains_key(&caller));
        caller
    };

    let replaced = wait_for(&mut world);
    assert!(world.resize("/job", "memory=1Gi").reason.unwrap().contains("the node has 128Mi"));
    assert!(!world.replies.contains_key(&replaced));
    assert_eq!(world.resize("/job", "memory=48Mi").outcome, Outcome::Pending);
    assert!(world.reply(replaced).unwrap().unwrap().reason.unwrap().contains("replaced"));
    assert_eq!(world.ask(act("/job", Action::Cancel)).unwrap().outcome, Outcome::Cancelled);
    assert!(matches!(world.ask(act("/job", Action::Cancel)), Err(ControlError::Mistake(_))));

    let waiter = wait_for(&mut world);
    world.resize("/other", "memory=64Mi");
    assert_eq!(
        (world.reply(waiter).unwrap().unwrap().outcome, world.charged()),
        (Outcome::Applied, 128)
    );
}

#[test]
fn launches_wait_on_through_a_restart_in_their_order_whichever_comes_back_first() {
    let mut world = node(100, "");
    let names = Vec::from_iter((0..30).rev().map(|number| format!("job-{number:02}")));
    start(&mut world, "blocker", set("memory=100Mi"));
    names.iter().for_each(|name| _ = start(&mut world, name, set("memory=100Mi")));

    world.restart();
    world.remove("/cgwarden/blocker");
    let resume = |name: &String| {
        world.send_launch(Launch { resume: true, ..launch(name, set("memory=100Mi")) })
    };
    let callers = Vec::from_iter(names.iter().rev().map(resume));

    for (name, caller) in names.iter().zip(callers.into_iter().rev()) {
        assert_eq!(world.reply(caller).unwrap().unwrap().outcome, Outcome::Applied);
        assert_eq!(running(&world), [name.as_str()]);
        world.wait(1);
        world.remove(&format!("/cgwarden/{name}"));
    }
}

#[test]
fn a_launch_leaves_the_line_when_its_caller_does_or_never_comes_back() {
    let mut world = World::daemon("node.capacity = { 'example.com/gpu' = 1 }");
    let [_, quitter, _] =
        ["holder", "quitter", "lost"].map(|name| start(&mut world, name, set("example.com/gpu=1")));

    world.step(Input::HungUp(quitter));
    world.drain();
    assert_eq!(world.waiting(), ["/cgwarden/lost"]);

    world.restart();
    world.wait(61);
    assert_eq!((world.waiting().len(), world.store.rows.len()), (0, 1));
}

#[test]
fn profiles_are_overridden_and_normalised() {
    let mut world = World::daemon(
        "resource.memory = { step = '16Mi', maximum = '128Mi' }
         profile = { default = { memory = '32Mi' }, small = { cpu = '500m', memory = '16Mi' } }",
    );
    let profile =
        |name: &str, amounts| SizeRequest { profile: Some(name.to_owned()), ..set(amounts) };
    start(&mut world, "plain", set(""));
    start(&mut world, "odd", profile("small", "memory=50Mi"));

    assert_eq!(
        ["/cgwarden/plain", "/cgwarden/odd"].map(|it| world.memory(it)),
        [Some(32), Some(64)]
    );
    assert_eq!(world.limit("/cgwarden/odd", &Resource::Cpu), Some(500));
    assert!(
        world
            .ask(resize("/cgwarden/odd", profile("smal", "")))
            .unwrap_err()
            .to_string()
            .contains("`small`")
    );
    assert!(world.resize("/cgwarden/odd", "memory=129Mi").reason.unwrap().contains("out of range"));
}
