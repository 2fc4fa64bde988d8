//! What a workload's next container begins with, and letting go of one.

use std::sync::Arc;

use cgwarden_common::model::{Bytes, EngineNames, Identity, Limit, OomKill, Resource};
use serde_json::json;

use super::*;
use crate::control::sim::kernel::Kernel;
use crate::control::{Autoscale, Launch};
use crate::identity;

const UNIT: &str = "/unit/redis";
const RULE: &str = "[[rule]]\nunit = 'redis'\nautoscale = { max.memory = '1Gi', window = '40s' }";

/// Starts the unit's next container with this limit.
fn start(world: &mut World, mib: u64) {
    world.remove(UNIT);
    let cgroup = world.kernel.create(&path(UNIT));
    cgroup.identity = identity::of(&path("/redis.service")).map(Arc::new);
    cgroup.set_limit(&Resource::Memory, Limit::At(mib * MIB));
    world.wait(1);
}

/// The limit of a unit that has grown from 64 MiB for 300.
fn grown(rule: &str) -> (World, u64) {
    let mut world = node(4_096, rule);
    start(&mut world, 64);
    world.hold(UNIT, 300);
    world.wait(6);
    let limit = world.memory(UNIT).unwrap();
    assert!((330..500).contains(&limit), "{limit}");
    (world, limit)
}

fn reboot(world: &mut World) {
    world.kernel.cgroups.clear();
    world.store.rows.clear();
    world.restart();
}

#[test]
fn the_next_container_begins_with_what_was_needed_also_after_a_reboot() {
    for rule in [RULE.to_owned(), format!("{RULE}\nlimits.memory = '64Mi'")] {
        let (mut world, limit) = grown(&rule);
        start(&mut world, limit);
        assert_eq!(world.memory(UNIT), Some(limit));

        reboot(&mut world);
        start(&mut world, 64);
        assert_eq!(world.memory(UNIT), Some(limit));

        // It is only lent.
        world.wait(120);
        assert_eq!(world.memory(UNIT), Some(64));
    }
}

#[test]
fn what_only_its_start_needed_is_there_for_the_next_start() {
    let (mut world, _) = grown(RULE);
    world.hold(UNIT, 10);
    world.wait(200);
    assert_eq!(world.memory(UNIT), Some(64));

    start(&mut world, 64);

    assert!(world.memory(UNIT) > Some(330));
}

#[test]
fn a_multiple_is_not_applied_again_to_what_was_left_by_an_earlier_daemon() {
    let (mut world, limit) = grown("[[rule]]\nunit = 'redis'\nautoscale.max.memory = '8x'");
    world.remove(UNIT);
    world.restart();

    start(&mut world, limit);
    world.hold(UNIT, 500);

    assert_eq!(world.memory(UNIT), Some(512));
}

#[test]
fn a_kill_below_the_ceiling_raises_the_next_start() {
    let mut world = node(4_096, RULE);
    start(&mut world, 64);
    let kill = json!({
        "at": "2026-01-01T00:00:00Z", "cgroup": UNIT, "pid": 7, "command": "redis",
        "limiting_cgroup": format!("{UNIT}/container"),
    });
    let mut kill: OomKill = serde_json::from_value(kill).unwrap();
    kill.limit = Some(Bytes(64 * MIB));

    world.step(Input::OomKill(kill));
    start(&mut world, 64);

    assert_eq!(world.memory(UNIT), Some(96));
}

#[test]
fn a_limit_of_its_administrators_ends_what_was_remembered() {
    let (mut world, _) = grown(RULE);
    world.cgroup(UNIT).set_limit(&Resource::Memory, Limit::At(100 * MIB));
    world.wait(2);

    start(&mut world, 100);

    assert_eq!(world.memory(UNIT), Some(100));
}

#[test]
fn a_rule_waits_a_moment_for_the_name_that_says_what_a_container_needed() {
    let mut world = node(
        4_096,
        &format!("{}\nlimits.memory = '64Mi'", RULE.replace("unit = 'redis'", "match = '/unit/*'")),
    );
    let unnamed = identity::of(&path(&format!("/docker/{}", "a".repeat(64)))).unwrap();
    let mut named = unnamed.clone();
    named.engine = Some(EngineNames { container_name: "web".into(), ..EngineNames::default() });
    world.kernel.create(&path("/unit/first")).identity = Some(Arc::new(named.clone()));
    world.wait(1);
    world.hold("/unit/first", 300);

    for cgroup in [UNIT, "/unit/nameless"] {
        world.kernel.create(&path(cgroup)).identity = Some(Arc::new(unnamed.clone()));
    }
    world.wait(2);
    world.cgroup(UNIT).identity = Some(Arc::new(named));
    world.wait(2);

    assert!(world.memory(UNIT) > Some(330));
    assert_eq!(world.memory("/unit/nameless"), Some(64));
}

#[test]
fn a_named_run_begins_with_what_the_last_needed_unless_it_would_have_to_wait() {
    let mut world = node(512, "");
    let run = |world: &mut World, name: &str| {
        let autoscale = Some(Autoscale { max: "memory=1Gi".parse().unwrap(), ..<_>::default() });
        world.send_launch(Launch { autoscale, ..launch(name, set("memory=64Mi")) });
        world.wait(1);
        let cgroup = format!("/cgwarden/{name}");
        let first = world.memory(&cgroup);
        world.hold(&cgroup, 200);
        world.remove(&cgroup);
        first.unwrap()
    };
    assert_eq!(
        [run(&mut world, "run-1"), run(&mut world, "run-1"), run(&mut world, "etl")],
        [64; 3]
    );
    assert!(run(&mut world, "etl") > 220);

    world.create(["/blocker"]);
    world.resize("/blocker", "memory=400Mi");
    assert_eq!(run(&mut world, "etl"), 64);
}

#[test]
fn a_release_frees_the_ledger_and_holds_off_the_rule_until_the_next_start() {
    let (mut world, limit) = grown(&format!("{RULE}\nlimits.memory = '64Mi'"));

    assert_eq!(world.ask(act(UNIT, Action::Release)).unwrap().outcome, Outcome::Released);
    world.restart();
    world.hold(UNIT, 1);
    world.wait(120);

    assert_eq!(
        (world.memory(UNIT), world.charged(), world.cgroup(UNIT).brake),
        (Some(limit), 0, None)
    );
    start(&mut world, limit);
    assert_eq!(world.memory(UNIT), Some(64));
}

#[test]
fn a_restore_puts_back_what_the_first_container_had_but_never_kills() {
    let (mut world, limit) = grown(RULE);
    start(&mut world, limit);
    world.hold(UNIT, 100);
    assert_eq!(world.ask(act(UNIT, Action::Restore)).unwrap().outcome, Outcome::Refused);
    assert_eq!(world.charged(), limit);

    world.hold(UNIT, 10);
    world.ask(act(UNIT, Action::Restore)).unwrap();

    assert_eq!((world.memory(UNIT), world.charged()), (Some(64), 0));
    assert_eq!(world.cgroup(UNIT).requests.get(&Resource::Memory), Some(0));
}

#[test]
fn what_is_not_managed_cannot_be_released() {
    let mut world = node(512, "");
    world.create(["/plain"]);
    assert_eq!(world.ask(act("/plain", Action::Release)).unwrap().outcome, Outcome::Refused);
}

#[test]
fn a_request_that_lies_idle_keeps_no_neighbour_throttled() {
    let rule = "[[rule]]\nmatch = '/busy'\nlimits.cpu = '500m'\nautoscale = { max.cpu = 2, window = '8s' }";
    let mut world = node(512, &format!("node.capacity.cpu = 2\n{rule}"));
    world.kernel.has_rates = true;
    world.create(["/busy", "/idle"]);
    world.resize("/idle", "cpu=1500m");
    let cpu = |world: &mut World| {
        (world.limit("/busy", &Resource::Cpu), world.cgroup("/busy").requests.get(&Resource::Cpu))
    };

    (world.cgroup("/idle").demand, world.cgroup("/busy").demand) = (1_500, 1_800);
    world.wait(10);
    assert_eq!(cpu(&mut world), (Some(500), Some(500)));

    world.cgroup("/idle").demand = 0;
    world.wait(10);
    assert_eq!(cpu(&mut world), (Some(2_000), Some(500)));

    world.cgroup("/busy").demand = 0;
    world.wait(60);
    assert_eq!(cpu(&mut world), (Some(500), Some(500)));
}

fn container(name: Option<&str>) -> Option<Arc<Identity>> {
    let mut identity = identity::of(&path(&format!("/docker/{}", "a".repeat(64))))?;
    identity.engine = name.map(|it| EngineNames { container_name: it.into(), ..<_>::default() });
    Some(Arc::new(identity))
}

#[test]
fn a_container_without_its_name_gets_no_later_rule_and_loses_none() {
    let rules = "[[rule]]\ncontainer = 'db'\nlimits.memory = '1Gi'\n\
                 [[rule]]\nmatch = '/unit/*'\nlimits.memory = '128Mi'";
    let mut world = node(4_096, rules);
    world.kernel.create(&path(UNIT)).identity = container(None);
    world.wait(5);
    assert_eq!(world.memory(UNIT), None);
    world.cgroup(UNIT).identity = container(Some("db"));
    world.wait(1);

    world.cgroup(UNIT).identity = container(None);
    world.restart();
    world.wait(5);

    assert_eq!((world.memory(UNIT), world.charged()), (Some(1_024), 1_024));
}

#[test]
fn an_idle_replica_does_not_speak_for_its_workload() {
    let mut world = node(
        4_096,
        "[[rule]]\ncontainer = '*'\nlimits.memory = '64Mi'\nautoscale.max.memory = '1Gi'",
    );
    let start = |world: &mut World, cgroup| {
        world.kernel.create(&path(cgroup)).identity = container(Some("db"));
        world.wait(130);
    };
    start(&mut world, UNIT);
    start(&mut world, "/unit/idle");
    world.hold(UNIT, 300);
    world.resize("/unit/idle", "pids=9");

    start(&mut world, "/unit/next");

    assert!(world.memory("/unit/next") > Some(330));
}

#[test]
fn a_head_start_takes_only_what_is_free_and_what_the_ledger_has() {
    let (mut world, _) = grown(RULE);
    world.kernel.create(&path("/other")).need = Kernel::MEMORY - (2_048 + 200) * MIB;
    start(&mut world, 64);
    assert_eq!(world.memory(UNIT), Some(200));

    world.remove(UNIT);
    world.cgroup("/other").need = 0;
    world.resize("/other", "memory=4000Mi");
    start(&mut world, 64);
    assert_eq!(world.memory(UNIT), Some(64));
}

#[test]
fn what_a_released_unit_was_left_with_does_not_become_its_own() {
    let (mut world, limit) = grown(RULE);
    world.ask(act(UNIT, Action::Release)).unwrap();

    start(&mut world, limit);

    assert_eq!(world.memory(UNIT), Some(64));
}
