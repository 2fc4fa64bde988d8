//! A container whose floor is below its own limit, and that wants its slack back.

use cgwarden_common::model::Resource;

use super::super::kernel::Kernel;
use super::super::kubelet::Node;
use super::*;

const NODE: &str = "node = { capacity = { cpu = 1, memory = '1000Mi' }, reserve = '64Mi' }\n\
    [[rule]]\nmatch = '/job'\nlimits = { cpu = '400m', memory = '400Mi' }\n\
    autoscale = { min = { cpu = '50m', memory = '50Mi' }, max = { cpu = 1, memory = '1Gi' }, window = '8s' }\n";

/// `/job` has gone down to its floors, and `/blocker` has all of the ledger but 50 more of each.
fn blocked() -> World {
    let mut world = World::daemon(NODE);
    world.create(["/job", "/blocker"]);
    assert_eq!(size_at(&mut world, &Resource::Memory, 10, 60), [50, 50]);
    assert_eq!(world.resize("/blocker", "cpu=900m,memory=900Mi").outcome, Outcome::Applied);
    world
}

/// Its limit and its charge, in MiB or millicores, after it has wanted `amount` for a while.
fn size_at(world: &mut World, of: &Resource, amount: u64, seconds: u64) -> [u64; 2] {
    let job = world.cgroup("/job");
    let (wanted, unit) =
        if *of == Resource::Cpu { (&mut job.demand, 1) } else { (&mut job.need, MIB) };
    *wanted = amount * unit;
    world.wait(seconds);
    let charge = world.controller.ledger.held(&path("/job")).get(of);
    [world.limit("/job", of), charge].map(|it| it.unwrap() / unit)
}

fn size_after_burst(world: &mut World, of: &Resource) -> [u64; 2] {
    let [.., last] = [45, 70, 110, 170, 250, 370, 390].map(|it| size_at(world, of, it, 2));
    last
}

#[test]
fn with_a_full_ledger_the_limit_comes_back_alone_and_the_request_loses_nothing_by_that() {
    for of in [Resource::Memory, Resource::Cpu] {
        let mut world = blocked();
        assert_eq!(size_after_burst(&mut world, &of), [400, 100], "{of}");

        world.restart();
        assert_eq!(size_at(&mut world, &of, 10, 600), [50, 50], "{of}");
    }
}

#[test]
fn the_request_catches_up_as_room_comes() {
    for of in [Resource::Memory, Resource::Cpu] {
        let mut world = blocked();
        size_after_burst(&mut world, &of);
        // Until the step that it has asked for beyond its own limit has left the queue.
        size_at(&mut world, &of, 330, 12);

        world.resize("/blocker", "cpu=800m,memory=800Mi");
        assert_eq!(size_at(&mut world, &of, 330, 2), [400, 200], "{of}");
        world.remove("/blocker");
        assert_eq!(size_at(&mut world, &of, 330, 2), [400, 400], "{of}");
    }
}

#[test]
fn a_step_of_the_catalog_that_is_newer_than_its_request_does_not_keep_it_down() {
    let mut world = blocked();
    world.resize("/blocker", "memory=950Mi");

    world.reconfigure(config(&format!("{NODE}[resource.memory]\nstep = '128Mi'")));

    assert_eq!(size_after_burst(&mut world, &Resource::Memory), [400, 50]);
}

#[test]
fn what_it_is_growing_back_into_is_not_lent() {
    let mut world = blocked();
    let borrower = "[[rule]]\nmatch = '/leak'\nclass = 'opportunistic'\n\
                    limits.memory = '32Mi'\nautoscale.max.memory = '1Gi'";
    world.reconfigure(config(&format!("{NODE}{borrower}")));
    world.create(["/leak"]);
    world.kernel.taken = Kernel::MEMORY - (64 + 900 + 400 + 100) * MIB;
    let [.., last] = [45, 70, 110, 170].map(|it| size_at(&mut world, &Resource::Memory, it, 1));
    assert_eq!(last, [255, 100]);

    for need in (30..300).step_by(10) {
        let limit = world.memory("/leak").unwrap();
        world.hold("/leak", need.min(limit));
        world.wait(1);
    }

    assert!((64..=100).contains(&world.memory("/leak").unwrap()), "{:?}", world.memory("/leak"));
}

#[test]
fn the_last_step_back_is_taken_however_small() {
    let mut world = World::daemon(&NODE.replace("50Mi", "360Mi"));
    world.kernel.create(&path("/job")).terms.tolerance = Some(seconds(1));
    assert_eq!(size_at(&mut world, &Resource::Memory, 10, 60), [360, 360]);
    world.kernel.taken = Kernel::MEMORY - 420 * MIB;

    assert_eq!(size_at(&mut world, &Resource::Memory, 355, 2), [400, 400]);
}

#[test]
fn a_pod_s_container_that_restarts_at_its_floor_still_has_its_own_limit_to_go_back_to() {
    let annotations = [("autoscale-min", "memory=48Mi"), ("autoscale-window", "30s")];
    let mut node = Node::burstable(&annotations).running();
    node.wait(300);
    assert_eq!(node.request_and_limit(), (32, 48));
    node.world.kernel.taken = Kernel::MEMORY - 130 * MIB;

    node.end();
    let mut node = node.running();
    node.burst(100);

    let state = node.world.controller.state_of(&path(&node.app())).unwrap();
    assert_eq!(state.limit(&Resource::Memory), Some(128 * MIB));
}
