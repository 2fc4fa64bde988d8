use cgwarden_common::model::Resource;

use super::super::World;
use super::super::commands::{config, resize, set};
use super::super::kernel::Kernel;
use super::super::mixes::{Fate, Job, run};
use crate::control::{Effect, Resize, Role};

#[test]
fn a_leak_dies_at_its_own_limit_and_not_its_neighbour() {
    let (fates, world) = run(&[Job::unmanaged(0, 560), Job::scaled(200, 2_000, 850)]);

    assert!(matches!(fates[..], [Fate::Finished, Fate::KilledAtLimit { limit: 380..=400, .. }]));
    assert_eq!(world.logged("the node has no more memory free"), 1);
}

#[test]
fn a_neighbour_that_grows_later_costs_the_borrower_its_life_though_that_is_the_smaller() {
    let borrower = Job { holds: 1_000, ..Job::scaled(0, 400, 850) };

    assert_eq!(run(&[borrower, Job::unmanaged(200, 700)]).0, [Fate::KilledEarly, Fate::Finished]);
}

#[test]
fn no_more_borrowers_are_killed_than_it_takes_and_the_largest_go_first() {
    let borrower = |peak| Job { holds: 1_000, ..Job::scaled(0, peak, 850) };

    let (fates, world) =
        run(&[borrower(100), borrower(200), borrower(150), Job::unmanaged(300, 850)]);

    assert_eq!(fates, [Fate::Finished, Fate::KilledEarly, Fate::KilledEarly, Fate::Finished]);
    assert_eq!(world.logged("in /job1, as the node had only"), 1);
}

#[test]
fn a_neighbour_may_take_most_of_the_reserve_and_cost_no_life() {
    let borrower = Job { holds: 1_000, ..Job::scaled(0, 400, 850) };

    assert_eq!(run(&[borrower, Job::unmanaged(200, 608)]).0, [Fate::Finished; 2]);
}

#[test]
fn nobody_is_killed_early_in_a_pause_and_the_watch_goes_on_after_it() {
    let (_, mut world) = run(&[Job::scaled(0, 400, 850)]);
    world.hold("/job0", 300);
    world.wait(1);
    world.set_paused(true).unwrap();
    world.kernel.taken += 720 << 20;
    let mut is_killed_with = |paused| {
        world.set_paused(paused).unwrap();
        world.wait(3);
        world.cgroup("/job0").need == 0
    };

    assert_eq!([true, false].map(&mut is_killed_with), [false, true]);
}

#[test]
fn a_pause_is_acknowledged_only_after_an_early_kill_that_has_begun() {
    let (_, mut world) = run(&[Job::scaled(0, 400, 850)]);
    world.hold("/job0", 300);
    world.wait(1);
    world.stalls = |it| matches!(it, Effect::KillBorrower { .. });
    world.kernel.taken += 720 << 20;
    world.wait(1);

    let caller = world.send_pause(true);
    world.drain();
    assert!(!world.replies.contains_key(&caller));

    world.stalls = |_| false;
    world.drain();
    assert!(world.replies.contains_key(&caller));
}

#[test]
fn a_dry_run_tells_once_of_the_borrower_that_it_would_kill() {
    let rule = "[[rule]]\nmatch = '/job'\nlimits.memory = '32Mi'\nautoscale.max.memory = '1Gi'";
    let mut world = World::start(Role::DryRunDaemon, config(rule));
    world.create(["/job"]);
    world.wait(1);
    world.hold("/job", 40);
    world.wait(2);

    world.kernel.taken = Kernel::MEMORY - (41 << 20);
    world.wait(5);

    assert_eq!(world.logged("would kill a process in /job, as the node has only 1Mi left"), 1);
}

#[test]
fn jobs_that_burst_in_turn_pass_the_memory_on() {
    let (fates, world) = run(&[0, 1, 2, 3, 4].map(|turn| Job::scaled(150 * turn, 280, 384)));

    assert_eq!((fates, world.logged("cannot grow")), (vec![Fate::Finished; 5], 0));
}

#[test]
fn when_a_third_fit_those_finish_and_the_guaranteed_are_among_them() {
    let job = |index| Job { is_opportunistic: index % 4 != 3, ..Job::scaled(0, 100, 256) };
    let jobs = Vec::from_iter((0..20).map(job));

    let (fates, _) = run(&jobs);

    let finished = jobs.iter().zip(&fates).filter(|(_, fate)| **fate == Fate::Finished);
    let (count, guaranteed) =
        (finished.clone().count(), finished.filter(|(job, _)| !job.is_opportunistic).count());
    assert!(count >= 7 && guaranteed == 5, "{fates:?}");
}

#[test]
fn a_loan_that_lies_unused_goes_back_when_another_process_takes_the_memory() {
    let (_, mut world) = run(&[Job::scaled(0, 400, 850)]);
    world.wait(5);
    assert!(world.memory("/job0") > Some(400));

    world.create(["/bystander"]);
    world.hold("/bystander", 700);
    world.wait(2);

    assert_eq!(world.memory("/job0"), Some(32));
}

/// `/job` has borrowed all that the ledger has beside a neighbour of this many MiB, and wants more.
fn at_the_end_of_the_ledger(neighbour: u64) -> World {
    let rule = "match = '/job'\nlimits.memory = '48Mi'\nautoscale.max.memory = '1Gi'";
    let capacity = format!("node.capacity.memory = '{}Mi'", 128 + neighbour);
    let mut world = World::daemon(&format!("{capacity}\n[[rule]]\n{rule}"));
    world.create(["/job", "/neighbour"]);
    if neighbour > 0 {
        world.resize("/neighbour", &format!("memory={neighbour}Mi"));
    }
    world.wait(1);
    for mib in [40, 60, 90, 120] {
        world.hold("/job", mib);
    }
    world.wait(1);
    assert_eq!(world.memory("/job"), Some(128));
    world
}

#[test]
fn a_loan_does_not_go_back_for_what_the_borrower_itself_has_lacked() {
    // Its step is refused if it could never fit, and otherwise waits in the queue.
    for (neighbour, steps) in [(0, 0), (64, 1)] {
        let mut world = at_the_end_of_the_ledger(neighbour);
        assert_eq!(world.waiting().len(), steps);

        world.hold("/job", 1);
        world.wait(3);
        assert_eq!(world.waiting().len(), 0, "its step holds up others");
        world.wait(12);

        assert_eq!(world.logged("another needs the memory"), 0, "beside {neighbour}Mi");
    }
}

#[test]
fn but_loans_go_back_for_a_borrower_s_resize_that_waits() {
    let rule = "match = '/job*'\nlimits.memory = '48Mi'\nautoscale.max.memory = '1Gi'";
    let mut world = World::daemon(&format!("node.capacity.memory = '400Mi'\n[[rule]]\n{rule}"));
    world.create(["/job0", "/job1"]);
    world.wait(1);
    for mib in [40, 60, 90, 1] {
        ["/job0", "/job1"].into_iter().for_each(|job| world.hold(job, mib));
        world.wait(1);
    }

    world.send(Resize { wait: true, ..resize("/job0", set("memory=340Mi")) });
    world.drain();
    assert_eq!(world.waiting().len(), 1);
    world.wait(5);

    assert_eq!([world.memory("/job0"), world.memory("/job1")], [Some(340), Some(48)]);
}

#[test]
fn a_borrower_is_the_first_victim_only_while_it_lives_on_its_loan() {
    let (_, mut world) = run(&[Job::scaled(0, 400, 850)]);
    let mut is_first_at = |mib, paused| {
        world.hold("/job0", mib);
        world.set_paused(paused).unwrap();
        world.wait(1);
        world.cgroup("/job0").is_first_victim
    };

    let states = [(20, false), (40, false), (40, true), (40, false), (20, false)];
    assert_eq!(
        states.map(|(mib, paused)| is_first_at(mib, paused)),
        [false, true, false, true, false]
    );
}

#[test]
fn a_raise_goes_ahead_of_the_scores() {
    let (_, mut world) = run(&[Job::scaled(0, 400, 850)]);
    world.hold("/job0", 20);
    world.wait(1);
    world.cgroup("/job0").need = (world.memory("/job0").unwrap() - 1) << 20;
    let key = world.kernel.key(&"/job0".parse().unwrap()).unwrap();
    let alarm = world.kernel.read_memory(key, Some(world.now)).unwrap();

    let effects = world.controller.step(world.now, alarm);

    assert!(
        matches!(effects[..], [Effect::Raise { .. }, .., Effect::SetFirstVictim(_, true)]),
        "{effects:?}"
    );
}

#[test]
fn nobody_is_stopped_or_refused_on_a_measurement_that_growth_has_outdated() {
    let (fates, world) = run(&[
        Job::unmanaged(0, 108),
        Job::scaled(327, 10, 64),
        Job::scaled(261, 96, 162),
        Job::opportunistic(304, 122, 122),
        Job::scaled(324, 26, 120),
        Job { holds: 4, ..Job::scaled(254, 296, 417) },
    ]);

    assert_eq!((fates, world.logged("no more memory free")), (vec![Fate::Finished; 6], 0));
}

#[test]
fn a_loan_leaves_opportunistic_containers_room_for_their_own_limits() {
    let late = Job::opportunistic(300, 25, 64);

    let (fates, _) =
        run(&[&[Job::unmanaged(0, 597), Job::scaled(200, 500, 800)][..], &[late; 4]].concat());

    assert!(matches!(fates[1], Fate::KilledAtLimit { limit: 235, .. }), "{fates:?}");
    assert_eq!(fates[2..], [Fate::Finished; 4]);
}

#[test]
fn nobody_waits_to_death_beside_what_another_only_may_want() {
    let mut jobs = Vec::from_iter((0..8).map(|turn| Job::scaled(40 * turn, 40, 1_000)));
    jobs.push(Job::opportunistic(20, 36, 64));

    let (fates, world) = run(&jobs);

    assert_eq!((fates, world.logged("goes to others first") > 0), (vec![Fate::Finished; 9], true));
}

#[test]
fn nobody_is_stopped_a_moment_before_an_unused_loan_can_go_back() {
    let (fates, _) = run(&[
        Job::unmanaged(0, 449),
        Job::opportunistic(398, 40, 582),
        Job { holds: 100, ..Job::opportunistic(334, 229, 597) },
        Job::scaled(390, 100, 142),
        Job::scaled(0, 1, 64),
    ]);

    assert_eq!(fates, [Fate::Finished; 5]);
}

#[test]
fn what_is_left_of_the_room_is_granted_in_whole_mebibytes() {
    let (_, mut world) = run(&[Job::scaled(0, 1, 850)]);
    world.kernel.taken += (700 << 20) + 12_345;

    for mib in [30, 60, 120, 250] {
        world.hold("/job0", mib);
    }

    assert_eq!(world.limit("/job0", &Resource::Memory), Some(259 << 20));
}
