//! A container whose floor is below its own limit, and that wants its slack back.

use cgwarden_common::model::{Limit, Resource};

use super::super::kernel::Kernel;
use super::super::kubelet::{CPU, MEMORY, Node, size};
use super::*;

const NODE: &str = "node = { capacity = { cpu = 1, memory = '1000Mi' }, reserve = '64Mi' }\n\
    [[rule]]\nmatch = '/job'\nlimits = { cpu = '400m', memory = '400Mi' }\n\
    autoscale = { min = { cpu = '50m', memory = '50Mi' }, max = { cpu = 1, memory = '1Gi' }, window = '8s' }\n";

/// `/job` has gone down to its floors, and `/blocker` has all of the ledger but 50 more of each.
fn blocked() -> World {
    blocked_under(NODE)
}

fn blocked_under(config: &str) -> World {
    let mut world = World::daemon(config);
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
    // The kernel's limit of an open container is its ceiling.
    let sized = world.controller.state_of(&path("/job")).unwrap().limit(of);
    [world.limit("/job", of).min(sized), charge].map(|it| it.unwrap() / unit)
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
    let open = NODE.replace("window", "open = true, window");
    for (config, of) in [(NODE, MEMORY), (NODE, CPU), (&open, MEMORY), (&open, CPU)] {
        let mut world = blocked_under(config);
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

const POD_FLOOR: [(&str, &str); 2] =
    [("autoscale-min", "memory=48Mi"), ("autoscale-window", "30s")];

/// The MiB that another container could start with.
fn room_for_another(node: &Node) -> u64 {
    node.world.controller.room_to_start(&path("/other")) / MIB
}

#[test]
fn the_slack_of_a_pod_whose_size_someone_has_raised_is_not_lent() {
    let size = size("cpu=100m,memory=128Mi", "cpu=100m,memory=128Mi");
    let mut node = Node::with("", size, &POD_FLOOR).running();
    node.wait(300);
    let before = room_for_another(&node);

    let app = node.world.cgroup(&node.app());
    app.set_limit(&MEMORY, Limit::At(828 * MIB));
    app.set_request(&MEMORY, 828 * MIB);
    node.wait(900);

    assert_eq!(node.request_and_limit(), (48, 48));
    assert_eq!(before - room_for_another(&node), 700);
}

#[test]
fn a_burstable_pod_claims_its_first_request_whatever_its_limit_does() {
    let size = size("cpu=10m,memory=200Mi", "cpu=100m,memory=400Mi");
    let mut node = Node::with("/burstable", size, &POD_FLOOR).running();
    let at_first = room_for_another(&node);

    node.wait(600);
    assert_eq!((node.request_and_limit(), room_for_another(&node)), ((48, 48), at_first));

    node.end();
    let mut node = node.running();
    node.wait(5);
    assert_eq!((node.request_and_limit().0, room_for_another(&node)), (48, at_first));
}

#[test]
fn what_someone_takes_off_a_pod_s_request_is_free_for_others() {
    let size = size("cpu=10m,memory=100Mi", "cpu=100m,memory=128Mi");
    let annotations = [("autoscale-window", "30s"), ("autoscale-requests", "false")];
    let mut node = Node::with("/burstable", size, &annotations).running();
    node.burst(200);
    node.burst(10);
    node.wait(600);
    let before = room_for_another(&node);

    node.world.cgroup(&node.app()).set_request(&MEMORY, 40 * MIB);
    node.wait(2);

    assert_eq!(node.request_and_limit(), (40, 128));
    assert_eq!(room_for_another(&node) - before, 60);
}

const LARGE: &str =
    "kubernetes.control = true\nnode.reserve = '64Mi'\nprofile.large.memory = '900Mi'";

/// A pod that asks for a profile of 900 MiB, for which the ledger has no room.
fn refused_its_profile(limits: &str) -> Node {
    let annotations = [POD_FLOOR[0], ("profile", "large")];
    let mut node = Node::with("/burstable", size("cpu=10m,memory=32Mi", limits), &annotations);
    node.world.reconfigure(config(LARGE));
    node.world.create(["/blocker"]);
    assert_eq!(node.world.resize("/blocker", "memory=1500Mi").outcome, Outcome::Applied);
    node
}

fn own_limit(node: &Node) -> u64 {
    node.world.controller.state_of(&path(&node.app())).unwrap().own_limit(&MEMORY).unwrap() / MIB
}

/// Its own limit in MiB, if it began with `first` and a new daemon finds it with `limit`.
fn own_limit_under_a_new_daemon(first: &str, limit: &str) -> u64 {
    let mut node = refused_its_profile(&format!("cpu=100m,memory={limit}"));
    let first = format!("requests cpu=10m,memory=32Mi; limits cpu=100m,memory={first}");
    node.pod.annotations.insert("first-size.app".into(), first);
    node.world.restart();
    node.start();
    // The daemon sees the container before it hears of any pod.
    node.world.wait(1);
    node.report_start();
    own_limit(&node)
}

#[test]
fn a_profile_that_a_pod_has_outgrown_under_an_earlier_daemon_is_its_own_limit() {
    assert_eq!(own_limit_under_a_new_daemon("128Mi", "1000Mi"), 900);
}

#[test]
fn a_refused_profile_below_a_pod_s_limit_takes_nothing_from_its_own() {
    assert_eq!(own_limit(&refused_its_profile("cpu=100m,memory=1000Mi").running()), 1000);
    assert_eq!(own_limit_under_a_new_daemon("1000Mi", "1000Mi"), 1000);
}

#[test]
fn nor_does_it_when_a_new_daemon_finds_the_pod_edited_and_its_container_restarts() {
    let mut node = refused_its_profile("cpu=100m,memory=1000Mi").running();
    let first = "requests cpu=10m,memory=32Mi; limits cpu=100m,memory=1000Mi";
    node.pod.annotations.insert("first-size.app".into(), first.into());
    node.pod.is_edited = true;
    node.world.restart();
    node.wait(2);

    node.end();

    assert_eq!(own_limit(&node.running()), 1000);
}

#[test]
fn an_open_container_has_not_outgrown_its_refused_profile() {
    let mut node = refused_its_profile("cpu=100m,memory=128Mi");
    node.pod.annotations.insert("autoscale-open".into(), "true".into());
    let mut node = node.running();
    node.wait(5);
    assert_eq!(node.request_and_limit(), (32, 1024));

    node.end();

    assert_eq!(own_limit(&node.running()), 128);
    assert_eq!(own_limit_under_a_new_daemon("128Mi", "1Gi"), 128);
}

#[test]
fn a_pod_that_restarts_at_its_floor_claims_the_request_of_its_profile() {
    let mut node = Node::burstable(&[POD_FLOOR[0], POD_FLOOR[1], ("profile", "large")]);
    node.world.reconfigure(config(LARGE));
    let mut node = node.running();
    node.wait(2);
    assert_eq!(node.request_and_limit(), (900, 900));
    node.wait(900);
    assert_eq!(node.request_and_limit(), (32, 48));
    let before = room_for_another(&node);

    node.end();
    let mut node = node.running();
    node.wait(5);

    assert_eq!(room_for_another(&node), before);
}

#[test]
fn a_profile_that_was_refused_is_not_a_pod_s_own_limit() {
    let mut node = refused_its_profile("cpu=100m,memory=128Mi");
    node.world.kernel.taken = Kernel::MEMORY - 600 * MIB;
    let mut node = node.running();

    node.burst(300);
    node.wait(30);

    assert_eq!(node.request_and_limit(), (32, 128));
}

#[test]
fn a_pod_s_container_that_restarts_at_its_floor_still_has_its_own_limit_to_go_back_to() {
    let mut node = Node::burstable(&POD_FLOOR).running();
    node.wait(300);
    assert_eq!(node.request_and_limit(), (32, 48));
    node.world.kernel.taken = Kernel::MEMORY - 130 * MIB;

    node.end();
    let mut node = node.running();
    node.burst(100);

    let state = node.world.controller.state_of(&path(&node.app())).unwrap();
    assert_eq!(state.limit(&Resource::Memory), Some(128 * MIB));
}
