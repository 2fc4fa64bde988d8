use cgwarden_common::model::{Limit, Nanos, Resource};

use super::*;

const POLL: &str =
    "rule = [{ match = '/batch/*', enforcement = 'poll', limits.memory = '32Mi', grace = '7s' }]";

const ELASTIC: &str = "rule = [
    { match = '/pool/spare-*', enforcement = 'elastic', limits.memory = '24Mi', class = 'opportunistic' },
    { match = '/pool/job-*', enforcement = 'elastic', limits.memory = '24Mi' },
]";

fn polled(role: Role, mib: u64) -> World {
    let mut world = World::start(role, config(POLL));
    world.create(["/batch/job"]);
    world.hold("/batch/job", mib);
    world
}

fn pool(role: Role, members: &[(&str, u64)]) -> World {
    let mut world = World::start(role, config(ELASTIC));
    world.create(["/pool", "/pool/unmanaged"]);
    world.cgroup("/pool").set_limit(&Resource::Memory, Limit::At(256 * MIB));
    for &(name, mib) in members {
        world.create([name]);
        world.hold(name, mib);
    }
    world.wait(2);
    world
}

#[test]
fn the_grace_is_given_in_full_and_then_comes_sigkill() {
    let mut world = polled(Role::Daemon, 48);
    world.cgroup("/batch/job").ignores_sigterm = true;
    while world.logged("killed /batch/job with status -104") == 0 {
        world.wait(1);
    }

    world.wait(6);
    assert!(world.cgroup("/batch/job").need > 0);
    world.wait(2);

    assert_eq!((world.cgroup("/batch/job").need, world.logged("killed")), (0, 1));
}

#[test]
fn a_shrink_below_the_usage_does_not_kill_and_holds_once_the_usage_fits() {
    let mut world = polled(Role::Daemon, 24);
    world.wait(3);
    world.resize("/batch/job", "memory=16Mi");
    world.wait(10);
    assert_eq!(world.logged("killed"), 0);

    world.hold("/batch/job", 8);
    world.wait(2);
    world.hold("/batch/job", 24);
    world.wait(2);

    assert_eq!(world.logged("killed"), 1);
}

#[test]
fn a_pause_stops_a_kill_at_any_stage_until_resume() {
    for seconds in 0..6 {
        let mut world = polled(Role::Daemon, 48);
        world.cgroup("/batch/job").ignores_sigterm = true;
        world.wait(seconds);

        world.set_paused(true).unwrap();
        world.wait(20);
        assert!(world.cgroup("/batch/job").need > 0);

        world.set_paused(false).unwrap();
        world.wait(12);
        assert_eq!(world.cgroup("/batch/job").need, 0);
    }
}

#[test]
fn a_dry_run_logs_each_kill_once_and_signals_nothing() {
    let mut world = polled(Role::DryRunDaemon, 48);
    world.wait(30);
    assert_eq!(
        (world.logged("would kill /batch/job"), world.cgroup("/batch/job").need),
        (1, 48 * MIB)
    );
}

#[test]
fn elastic_containers_go_one_at_a_time_in_order_and_then_the_brake() {
    let members = [
        ("/pool/job-a", 40),
        ("/pool/spare-d", 40),
        ("/pool/spare-e", 16),
        ("/pool/spare-c", 16),
        ("/pool/job-b", 16),
    ];
    let mut world = pool(Role::Daemon, &members);
    let fill = |world: &mut World| {
        let others =
            world.kernel.usage_within(&path("/pool")).0 - world.cgroup("/pool/unmanaged").need;
        world.hold("/pool/unmanaged", 238 - others / MIB);
        world.wait(2);
    };

    for (turn, victim) in
        ["spare-d", "spare-c", "spare-e", "job-a", "job-b"].into_iter().enumerate()
    {
        assert!(world.cgroup("/pool").brake.is_some());
        fill(&mut world);
        assert_eq!(
            (world.logged(&format!("killed /pool/{victim}")), world.logged("killed")),
            (1, turn + 1)
        );
    }

    fill(&mut world);
    assert_eq!(world.cgroup("/pool").brake, None);
}

#[test]
fn a_dry_run_names_one_victim_and_touches_nothing() {
    let mut world = pool(Role::DryRunDaemon, &[("/pool/spare-1", 40), ("/pool/job-1", 200)]);
    world.wait(10);

    assert_eq!((world.logged("would kill /pool/spare-1"), world.logged("would kill")), (1, 1));
    assert_eq!((world.cgroup("/pool/spare-1").need, world.cgroup("/pool").brake), (40 * MIB, None));
}

#[test]
fn a_parent_that_cannot_be_measured_loses_its_brake_and_that_can_be_seen() {
    let mut world = pool(Role::Daemon, &[("/pool/job-1", 8)]);
    assert!(world.cgroup("/pool").brake.is_some());
    let stuck_at = world.now;

    world.stalls = |effect| matches!(effect, Effect::MeasureParent(..));
    world.wait(6);

    assert_eq!(world.cgroup("/pool").brake, None);
    assert!(world.controller.enforcement_waits_since().unwrap() < stuck_at + seconds(1));
}

#[test]
fn a_parent_is_not_shrunk_so_far_that_a_victim_would_be_taken() {
    let mut world = pool(Role::Daemon, &[("/pool/job-1", 40)]);
    world.cgroup("/pool").need = 40 * MIB;

    assert!(world.resize("/pool", "memory=45Mi").reason.unwrap().contains("could kill"));
}

#[test]
fn a_container_that_was_sized_by_hand_loses_its_mode_with_its_rule() {
    let mut world = pool(Role::Daemon, &[("/pool/job-1", 8)]);
    world.resize("/pool/job-1", "memory=32Mi");
    assert_eq!(world.memory("/pool/job-1"), None);

    world.reconfigure(config(""));
    world.wait(1);

    assert_eq!((world.memory("/pool/job-1"), world.cgroup("/pool").brake), (Some(32), None));
}

#[test]
fn a_container_that_comes_during_a_survey_is_a_candidate_at_once() {
    let mut world = pool(Role::Daemon, &[("/pool/job-a", 40)]);
    world.stalls = |effect| matches!(effect, Effect::Survey(_));
    world.wait(1);
    world.create(["/pool/spare-b"]);
    world.hold("/pool/spare-b", 40);
    world.wait(1);

    world.stalls = |_| false;
    world.hold("/pool/unmanaged", 165);
    world.advance(Nanos(500_000_000), World::drain);

    assert_eq!((world.logged("killed /pool/spare-b"), world.logged("killed /pool/job-a")), (1, 0));
}
