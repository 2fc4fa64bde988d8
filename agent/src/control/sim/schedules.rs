//! Random schedules: what happens, in which order effects end, which fail, and when the daemon dies.

use std::sync::{Arc, LazyLock};

use cgwarden_common::model::{Limit, Nanos, Resource};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config as Runs, RngSeed, TestRunner};

use super::commands::{act, config, launch, resize, set};
use super::store::Disk;
use super::world::Fault;
use super::{MIB, World, is_full, path, seconds};
use crate::config::Config;
use crate::control::{Action, Autoscale, Input, Launch, Outcome, Resize, Role, SizeRequest};
use crate::event::Event;
use crate::policy::queue::Class;

/// The last is made only by a launch.
const CGROUPS: [&str; 5] = ["/batch/a", "/batch/b", "/unit/c", "/plain", "/cgwarden/job"];

static CONFIGS: LazyLock<Vec<Arc<Config>>> = LazyLock::new(|| {
    let rules = [
        "limits.memory = '60Mi'",
        "limits.memory = '45Mi'",
        "limits = { memory = '32Mi', cpu = '205m' }\nautoscale.max = { memory = '96Mi', cpu = 1 }",
        "limits.memory = '40Mi'\nautoscale = { max.memory = '128Mi', min.memory = '24Mi', window = '8s' }",
        "limits.memory = '36Mi'\nautoscale = { max.memory = '120Mi', open = true }",
        "limits.memory = '48Mi'\nclass = 'opportunistic'",
    ];
    let rules = rules.map(|rule| format!("[[rule]]\nmatch = '/{{batch,unit}}/*'\n{rule}"));
    let with_capacity = |rule: &String| {
        [100, 160].map(|mib| {
            config(&format!(
                "node.capacity = {{ cpu = 1, memory = '{mib}Mi' }}\nqueue.b = {{}}\n{rule}"
            ))
        })
    };
    rules.iter().chain([&String::new()]).flat_map(with_capacity).collect()
});

#[derive(Clone, Debug)]
enum Move {
    Create(usize),
    Remove(usize),
    Hold {
        cgroup: usize,
        mib: u64,
    },
    Spin {
        cgroup: usize,
        millicores: u64,
    },
    /// Something else writes a memory limit.
    Overwrite {
        cgroup: usize,
        mib: u64,
    },
    Configure(usize),
    Pass,
    Wait {
        millis: u64,
    },

    Resize {
        cgroup: usize,
        mib: u64,
        variant: u8,
    },
    Act(usize, Action),
    Launch {
        mib: u64,
        is_scaled: bool,
    },
    HangUp,
    Pause(bool),

    Progress(usize, Fault),
    Drain,
    Disk(Disk),
    Crash,
}

/// What happens to a node whoever controls it.
fn load() -> impl Strategy<Value = Move> {
    prop_oneof![
        2 => (0..4_usize).prop_map(Move::Create),
        1 => (0..5_usize).prop_map(Move::Remove),
        4 => (0..5_usize, 1..100_u64).prop_map(|(cgroup, mib)| Move::Hold { cgroup, mib }),
        2 => (0..CONFIGS.len()).prop_map(Move::Configure),
        2 => Just(Move::Pass),
        2 => prop::sample::select(&[50, 1_000, 4_500, 11_000, 32_000]).prop_map(|millis| Move::Wait { millis }),
    ]
}

fn any_move() -> impl Strategy<Value = Move> {
    let cgroup = || 0..CGROUPS.len();
    let faults = prop::sample::select(&[Fault::Fails, Fault::FailsForGood]);
    let disks = prop::sample::select(&[Disk::Sound, Disk::Full, Disk::Full, Disk::Frozen]);
    prop_oneof![
        13 => load(),
        1 => (cgroup(), 0..1_200_u64).prop_map(|(cgroup, millicores)| Move::Spin { cgroup, millicores }),
        1 => (cgroup(), 20..140_u64).prop_map(|(cgroup, mib)| Move::Overwrite { cgroup, mib }),
        6 => (cgroup(), 8..110_u64, 0..8_u8).prop_map(|(cgroup, mib, variant)| Move::Resize { cgroup, mib, variant }),
        3 => (cgroup(), prop::sample::select(&[Action::Cancel, Action::Cancel, Action::Undo, Action::Release])).prop_map(|(it, action)| Move::Act(it, action)),
        2 => prop_oneof![3 => (8..90_u64, any::<bool>()).prop_map(|(mib, is_scaled)| Move::Launch { mib, is_scaled }), 1 => Just(Move::HangUp)],
        2 => any::<bool>().prop_map(Move::Pause),
        14 => prop_oneof![6 => Just(Fault::None), 1 => faults].prop_flat_map(|fault| (0..8_usize).prop_map(move |it| Move::Progress(it, fault))),
        8 => Just(Move::Drain),
        5 => prop_oneof![3 => disks.prop_map(Move::Disk), 2 => Just(Move::Crash)],
    ]
}

/// A node on which the first four cgroups exist, and have been given what fits of their rule.
fn populated(mut world: World) -> World {
    CGROUPS[..4].iter().for_each(|cgroup| _ = world.kernel.create(&path(cgroup)));
    world.pass();
    world.drain();
    world
}

/// Each gets a limit of `pids` of its own, by which the checker follows it.
fn request(serial: usize, cgroup: usize, mib: u64, variant: u8) -> Resize {
    let pids = 100 + serial;
    let size = match variant {
        0 => set(&format!("pids={pids}")),
        1 => set(&format!("pids={pids},cpu={}m", 10 * mib)),
        2 => SizeRequest { class: Some(Class::Opportunistic), ..set(&format!("pids={pids}")) },
        3 => SizeRequest { queue: "b".parse().ok(), ..set(&format!("pids={pids},memory={mib}Mi")) },
        _ => set(&format!("pids={pids},memory={mib}Mi")),
    };
    Resize { wait: variant == 4, ..resize(CGROUPS[cgroup], size) }
}

fn play(world: &mut World, serial: usize, step: &Move) {
    let name = |cgroup: usize| path(CGROUPS[cgroup]);
    match *step {
        Move::Create(cgroup) => _ = world.kernel.create(&name(cgroup)),
        Move::Remove(cgroup) => _ = world.kernel.cgroups.remove(&name(cgroup)),
        Move::Hold { cgroup, mib } => {
            world.kernel.cgroups.entry(name(cgroup)).and_modify(|it| it.need = mib * MIB);
            world.raise_alarms();
        }
        Move::Spin { cgroup, millicores } => {
            _ = world.kernel.cgroups.entry(name(cgroup)).and_modify(|it| it.demand = millicores)
        }
        // No agent can see a write that comes between its last look and its own.
        Move::Overwrite { cgroup, .. } if world.is_being_written(&name(cgroup)) => {}
        Move::Overwrite { cgroup, mib } => {
            world.kernel.cgroups.entry(name(cgroup)).and_modify(|it| {
                // No request of the schedule's is for such an amount.
                it.set_limit(&Resource::Memory, Limit::At(mib * MIB + MIB / 4 + 8192));
                it.was_overwritten = true;
            });
        }
        Move::Configure(index) => world.reconfigure(Arc::clone(&CONFIGS[index])),
        Move::Pass => world.pass(),
        Move::Wait { millis } => {
            world.advance(Nanos(millis * 1_000_000), |_| ());
            world.pass();
        }
        Move::Resize { cgroup, mib, variant } => {
            _ = world.send(request(serial, cgroup, mib, variant))
        }
        Move::Act(cgroup, action) => _ = world.send(act(CGROUPS[cgroup], action)),
        Move::Launch { mib, is_scaled } => {
            let autoscale = is_scaled.then(|| Autoscale {
                max: "memory=128Mi".parse().unwrap(),
                ..Autoscale::default()
            });
            world.send_launch(Launch {
                autoscale,
                ..launch("job", set(&format!("memory={mib}Mi")))
            });
        }
        Move::HangUp => {
            let waiting =
                world.controller.containers.get(&name(4)).and_then(|it| it.waiting()?.caller);
            waiting.into_iter().for_each(|caller| world.step(Input::HungUp(caller)));
        }
        Move::Pause(paused) => _ = world.send_pause(paused),
        Move::Progress(choice, fault) => _ = world.progress(choice, fault),
        Move::Drain => world.drain(),
        Move::Disk(disk) => world.store.disk = disk,
        Move::Crash => world.crash(),
    }
}

/// Ends every fault and every load, and waits out every backoff.
fn bring_to_rest(world: &mut World) {
    world.store.disk = Disk::Sound;
    for cgroup in world.kernel.cgroups.values_mut() {
        (cgroup.need, cgroup.demand) = (MIB, 0);
    }
    for wait in [0, 11, 700, 1] {
        world.advance(seconds(wait), World::drain);
        world.pass();
        world.drain();
    }
}

fn run_schedule(configuration: usize, moves: &[Move], probe: (usize, u64, u8)) {
    let mut world = populated(World::start(Role::Daemon, Arc::clone(&CONFIGS[configuration])));
    for (serial, step) in moves.iter().enumerate() {
        play(&mut world, serial, step);
    }
    bring_to_rest(&mut world);
    world.check(|checker, world| checker.check_at_rest(world));

    let real = Resize { wait: false, ..request(moves.len(), probe.0, probe.1, probe.2) };
    let is_settled = world.controller.containers.values().all(|it| !it.is_unsettled());
    if is_settled && world.kernel.cgroups.contains_key(&path(CGROUPS[probe.0])) {
        let dry = world.ask(Resize { dry_run: true, ..real.clone() }).unwrap();
        let real = world.ask(real).unwrap();
        let outcome = if dry.outcome == Outcome::Planned { Outcome::Applied } else { dry.outcome };
        assert_eq!(
            (outcome, dry.to, dry.reason),
            (real.outcome, real.to, real.reason),
            "7: a dry run differs"
        );
    }
}

/// `CGWARDEN_SIM_SCHEDULES` sets how many there are in all, and `CGWARDEN_SIM_SEED` picks others.
fn run_half_of_the_schedules(half: u64) {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse::<u32>().unwrap());
    let cases =
        setting("CGWARDEN_SIM_SCHEDULES").unwrap_or(if is_full() { 1_000_000 } else { 10_000 }) / 2;
    let rng_seed = RngSeed::Fixed(2 * u64::from(setting("CGWARDEN_SIM_SEED").unwrap_or(0)) + half);
    let schedules =
        (0..CONFIGS.len(), vec(any_move(), 1..48), (0..CGROUPS.len(), 8..110_u64, 0..8_u8));
    let outcome = TestRunner::new(Runs { rng_seed, ..crate::policy::seeded(cases) }).run(
        &schedules,
        |(configuration, moves, probe)| {
            run_schedule(configuration, &moves, probe);
            Ok(())
        },
    );
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn no_schedule_breaks_an_invariant() {
    run_half_of_the_schedules(0);
}

/// The harness runs this beside the other, on a second core.
#[test]
fn nor_does_one_of_the_other_half() {
    run_half_of_the_schedules(1);
}

/// This schedule and the next three are too rare for the usual count.
#[test]
fn a_loan_is_not_taken_back_on_a_measurement_from_before_its_use() {
    let moves = [
        Move::Crash,
        Move::Drain,
        Move::Launch { mib: 53, is_scaled: false },
        Move::Resize { cgroup: 2, mib: 36, variant: 3 },
        Move::Configure(2),
        Move::Hold { cgroup: 2, mib: 29 },
        Move::Configure(5),
        Move::Drain,
    ];
    run_schedule(9, &moves, (0, 8, 0));
}

#[test]
fn a_rescue_does_not_go_on_a_byte_at_a_time() {
    let moves = [
        Move::Wait { millis: 11_000 },
        Move::Hold { cgroup: 0, mib: 70 },
        Move::Drain,
        Move::Hold { cgroup: 2, mib: 30 },
        Move::Launch { mib: 36, is_scaled: false },
        Move::Hold { cgroup: 0, mib: 53 },
        Move::Drain,
        Move::Crash,
        Move::Drain,
    ];
    run_schedule(7, &moves, (0, 8, 0));
}

#[test]
fn a_request_that_is_found_above_its_limit_after_a_crash_is_not_taken_up() {
    let moves = [
        Move::Hold { cgroup: 0, mib: 77 },
        Move::Crash,
        Move::Progress(0, Fault::None),
        Move::Pause(false),
        Move::Progress(4, Fault::None),
        Move::Create(0),
        Move::Overwrite { cgroup: 0, mib: 32 },
        Move::Configure(6),
        Move::Crash,
    ];
    run_schedule(5, &moves, (0, 8, 0));
}

#[test]
fn a_brake_goes_with_the_step_that_it_was_held_for() {
    let moves = [
        Move::Launch { mib: 8, is_scaled: false },
        Move::Drain,
        Move::Hold { cgroup: 2, mib: 22 },
        Move::Progress(0, Fault::None),
        Move::Progress(0, Fault::None),
        Move::Progress(6, Fault::None),
        Move::HangUp,
        Move::Wait { millis: 11_000 },
    ];
    run_schedule(4, &moves, (0, 8, 0));
}

proptest! {
    #![proptest_config(crate::policy::seeded(300))]

    #[test]
    fn a_dry_run_daemon_decides_as_a_real_one(configuration in 0..CONFIGS.len(), moves in vec(load(), 1..24)) {
        let [real, dry] = [Role::Daemon, Role::DryRunDaemon].map(|role| {
            let mut world = World::start(role, Arc::clone(&CONFIGS[configuration]));
            (world.checker, world.writes_at_once) = (None, true);
            let mut world = populated(world);
            for (serial, step) in moves.iter().enumerate() {
                play(&mut world, serial, step);
                // Only a real write could find out by failing that its cgroup has gone.
                let known = world.controller.containers.iter().filter_map(|(path, it)| it.key(path));
                for key in Vec::from_iter(known) {
                    if world.kernel.get(&key).is_none() {
                        world.step(Input::Gone(key));
                    }
                }
                world.drain();
            }
            world
        });
        let decision = |it: &Event| (it.cgroup.clone(), it.readings["to"].clone());
        let decisions = |world: &World| {
            let mut all = Vec::from_iter(world.log.iter().map(decision));
            // Which of two cgroups is answered first is no decision.
            all.sort_by(|a, b| a.0.cmp(&b.0));
            all
        };
        let told = |world: &World| Vec::from_iter(world.log.iter().map(|it| &*it.reason)).join("\n");
        prop_assert!(decisions(&real) == decisions(&dry), "real:\n{}\ndry:\n{}", told(&real), told(&dry));
        prop_assert!(dry.kernel.cgroups.values().all(|it| it.limits.is_empty() && it.brake.is_none()));
        prop_assert!(dry.store.rows.is_empty());
    }
}
