use cgwarden_common::model::{Limit, Nanos, Resource};

use super::super::kernel::Kernel;
use super::*;

/// A node with `/job`, which has run for a while under `limit` before the rule comes.
fn ruled(limit: Option<u64>, need: u64, rule: &str) -> World {
    let mut world = node(4_000, "");
    world.create(["/job"]);
    let limit = limit.map_or(Limit::Unlimited, |mib| Limit::At(mib * MIB));
    world.cgroup("/job").set_limit(&Resource::Memory, limit);
    world.hold("/job", need);
    world.wait(1);
    world.reconfigure(config(&format!("[[rule]]\nmatch = '/job'\n{rule}")));
    world.wait(1);
    world
}

const RULE: &str = "limits.memory = '128Mi'\nautoscale.max.memory = '512Mi'";

const SHRINKING: &str = "limits.memory = '256Mi'\n\
                         autoscale = { max.memory = '512Mi', min.memory = '32Mi', window = '8s' }";

/// Has `/job` read `mib` of files again and again, or else once.
fn read(world: &mut World, mib: u64, is_again: bool, seconds: u64) {
    for _ in 0..seconds {
        let job = world.cgroup("/job");
        let fits = job.brake.unwrap().0 - job.need;
        job.cache = fits.min(mib * MIB);
        job.refaulted += if is_again && fits < mib * MIB { mib * MIB } else { 0 };
        world.wait(1);
    }
}

#[test]
fn it_grows_until_the_cache_that_it_keeps_reading_fits_and_not_for_one_pass() {
    let mut world = ruled(None, 70, RULE);

    read(&mut world, 2_000, false, 10);
    assert_eq!(world.memory("/job"), Some(128));

    read(&mut world, 80, true, 20);
    assert_eq!(world.cgroup("/job").cache, 80 * MIB);
    assert!(world.memory("/job") <= Some(220), "{:?}", world.memory("/job"));
}

#[test]
fn slack_leaves_it_the_cache_that_it_has_read_back() {
    let rule = "limits.memory = '64Mi'\nautoscale = { max.memory = '512Mi', min.memory = '32Mi', window = '8s' }";
    let mut world = ruled(None, 20, rule);
    read(&mut world, 80, true, 10);
    let refaulted = world.cgroup("/job").refaulted;

    read(&mut world, 80, true, 300);

    assert_eq!(world.cgroup("/job").refaulted, refaulted);
}

#[test]
fn cache_that_stays_above_the_brake_is_taken_for_need() {
    let mut world = ruled(None, 10, RULE);

    world.cgroup("/job").cache = 116 * MIB;
    world.wait(2);

    assert!(world.memory("/job") > Some(128));
}

#[test]
fn a_writer_that_a_reading_throttles_is_read_again_until_the_disk_has_caught_up() {
    let mut world = ruled(None, 10, RULE);
    read(&mut world, 2_000, false, 1);
    world.cgroup("/job").dirty = 60 * MIB;
    world.pass();
    world.drain();

    let throttled_by = [40, 20, 2, 0].map(|dirty| {
        world.cgroup("/job").dirty = dirty * MIB;
        world.advance(Nanos(40_000_000), World::drain);
        world.cgroup("/job").dirty_when_read / MIB
    });

    assert_eq!(throttled_by, [40, 20, 2, 2]);
}

#[test]
fn swapped_pages_are_need_and_swapping_at_the_ceiling_is_reported_once() {
    let mut world = ruled(None, 10, RULE);

    for (need, swapped) in [(105, 100), (500, 200), (500, 300)] {
        world.cgroup("/job").swapped = swapped * MIB;
        world.hold("/job", need);
        world.wait(2);
    }

    assert_eq!((world.memory("/job"), world.logged("is swapping")), (Some(512), 1));
}

#[test]
fn a_rule_adopts_a_running_container_at_what_it_needs() {
    let world = ruled(None, 40, "limits.memory = '16Mi'\nautoscale.max.memory = '256Mi'");

    assert!((48..=64).contains(&world.memory("/job").unwrap()), "{:?}", world.memory("/job"));
    assert_eq!(world.logged("cannot"), 0);
}

#[test]
fn a_rule_without_limits_starts_from_the_limit_that_is_there() {
    let mut world = ruled(Some(100), 10, "autoscale.max.memory = '4x'");
    assert_eq!(world.memory("/job"), Some(100));

    for meanwhile in [|_: &mut World| (), World::restart] {
        meanwhile(&mut world);
        world.hold("/job", 399);
        world.wait(2);

        assert_eq!(world.memory("/job"), Some(400));
    }
}

#[test]
fn a_container_that_needs_more_than_the_ceiling_is_refused_once() {
    let world = ruled(None, 400, "limits.memory = '16Mi'\nautoscale.max.memory = '256Mi'");

    assert_eq!((world.memory("/job"), world.logged("cannot")), (None, 1));
}

#[test]
fn growth_that_outlasts_its_management_is_not_multiplied_again() {
    let rule = "[[rule]]\nmatch = '/job'\nautoscale.max.memory = '4x'";
    let mut world = ruled(Some(100), 10, "autoscale.max.memory = '4x'");
    world.hold("/job", 399);
    world.wait(2);

    for file in ["", rule] {
        world.reconfigure(config(file));
        world.wait(5);
    }

    assert_eq!((world.memory("/job"), world.logged("no longer managed")), (Some(400), 1));
}

#[test]
fn a_rule_that_states_no_size_of_cpu_leaves_the_weight_alone() {
    let mut world = node(4_000, "");
    world.create(["/job"]);
    world.cgroup("/job").set_limit(&Resource::Cpu, Limit::At(200));
    world.wait(1);

    world.reconfigure(config("[[rule]]\nmatch = '/job'\nautoscale.max.cpu = '2x'"));
    world.wait(1);

    assert_eq!(world.logged("kept /job"), 1);
    assert_eq!(world.cgroup("/job").requests.get(&Resource::Cpu), None);
}

#[test]
fn a_brake_lifted_from_unreclaimable_cache_for_want_of_room_stays_lifted() {
    let mut world = ruled(None, 10, RULE);
    world.kernel.taken = Kernel::MEMORY - 128 * MIB;
    world.cgroup("/job").cache = 116 * MIB;
    world.wait(6);

    for _ in 0..10 {
        assert_eq!((world.memory("/job"), world.cgroup("/job").brake), (Some(128), None));
        world.wait(1);
    }
}

#[test]
fn slack_that_was_given_back_can_be_had_again_on_a_full_node() {
    let rule = "limits.memory = '256Mi'\n\
                autoscale = { max.memory = '512Mi', min.memory = '32Mi', window = '8s' }";
    let mut world = ruled(None, 20, rule);
    world.wait(30);
    assert_eq!(world.memory("/job"), Some(32));
    world.kernel.taken = Kernel::MEMORY - 260 * MIB;

    for need in [30, 45, 70, 110, 170, 240] {
        world.hold("/job", need);
        world.wait(1);
    }

    assert_eq!(world.memory("/job"), Some(256));
}

#[test]
fn where_refaults_are_not_counted_growth_leaves_a_neighbour_its_cache() {
    let limit_after_burst = |hides_refaults| {
        let mut world = ruled(None, 10, RULE);
        world.kernel.taken = Kernel::MEMORY - 2_600 * MIB;
        world.create(["/neighbour"]);
        let neighbour = world.cgroup("/neighbour");
        (neighbour.cache, neighbour.hides_refaults) = (500 * MIB, hides_refaults);
        world.wait(2);
        world.hold("/job", 120);
        world.wait(2);
        world.memory("/job").unwrap()
    };

    assert!(limit_after_burst(false) > 128);
    assert_eq!(limit_after_burst(true), 128);
}

#[test]
fn where_refaults_are_not_counted_no_cache_is_taken_as_slack() {
    let [counted, hidden] = [false, true].map(|hides_refaults| {
        let mut world = ruled(None, 20, SHRINKING);
        world.cgroup("/job").hides_refaults = hides_refaults;
        read(&mut world, 100, false, 300);
        world.memory("/job").unwrap()
    });

    assert!(counted < 120 && hidden >= 120, "{counted} and {hidden}");
}

#[test]
fn where_refaults_are_not_counted_cache_wins_slack_back_and_no_more() {
    let mut world = ruled(None, 20, SHRINKING);
    world.cgroup("/job").hides_refaults = true;
    world.wait(30);
    assert!(world.memory("/job") < Some(64));

    read(&mut world, 100, true, 20);
    assert_eq!(world.cgroup("/job").cache, 100 * MIB);

    read(&mut world, 2_000, false, 20);
    assert_eq!(world.memory("/job"), Some(256));
}

#[test]
fn without_a_split_only_empty_memory_is_taken_as_slack() {
    let mut world = ruled(None, 20, SHRINKING);
    world.cgroup("/job").lacks_split = true;

    read(&mut world, 100, false, 60);

    assert_eq!(world.cgroup("/job").cache, 100 * MIB);
    assert!(world.memory("/job") < Some(160));
}
