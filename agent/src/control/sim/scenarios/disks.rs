//! A disk that is full or frozen.

use super::*;
use crate::control::outbox::MAX_EVENTS;
use crate::event::EventKind;

/// `/job` waits for 64Mi, and `/blocker` has what it lacks.
fn with_pending_resize() -> World {
    let mut world = node(100, "");
    world.create(["/job", "/blocker"]);
    world.resize("/blocker", "memory=80Mi");
    assert_eq!(world.resize("/job", "memory=64Mi").outcome, Outcome::Pending);
    world
}

#[test]
fn a_pause_on_a_full_disk_holds_says_so_each_time_and_is_stored_when_it_can_be() {
    let mut world = node(100, "");
    world.create(["/job"]);
    world.store.disk = Disk::Full;

    for _ in 0..2 {
        assert!(matches!(world.set_paused(true), Err(ControlError::PauseUnstored(_))));
    }
    assert!(world.resize("/job", "memory=8Mi").reason.unwrap().contains("paused"));

    world.store.disk = Disk::Sound;
    world.wait(3);
    world.restart();
    assert!(world.controller.is_paused());
}

#[test]
fn a_pause_on_a_frozen_disk_is_answered_within_seconds() {
    let mut world = node(100, "");
    world.store.disk = Disk::Frozen;

    let caller = world.send_pause(true);
    world.wait(6);

    assert!(matches!(world.reply(caller), Err(ControlError::PauseUnstored(_))));
}

#[test]
fn a_resume_that_cannot_be_stored_leaves_the_pause() {
    let mut world = node(100, "");
    world.set_paused(true).unwrap();
    world.store.disk = Disk::Full;

    assert!(matches!(world.set_paused(false), Err(ControlError::Store(_))));

    world.store.disk = Disk::Sound;
    world.wait(3);
    assert!(world.controller.is_paused() && world.store.paused);
}

#[test]
fn a_cancel_or_a_replacement_that_fails_has_changed_nothing() {
    let failing = [
        act("/job", Action::Cancel),
        resize("/job", set("memory=72Mi")),
        resize("/job", set("memory=8Mi")),
    ];
    for (request, restarts) in failing.into_iter().flat_map(|it| [(it.clone(), false), (it, true)])
    {
        let mut world = with_pending_resize();
        world.store.disk = Disk::Full;

        assert!(matches!(world.ask(request), Err(ControlError::Store(_))));

        assert_eq!(world.waiting(), ["/job"]);
        if restarts {
            world.restart();
        }
        world.store.disk = Disk::Sound;
        world.remove("/blocker");
        assert_eq!(world.memory("/job"), Some(64));
    }
}

#[test]
fn a_cancel_that_is_acknowledged_survives_a_crash() {
    let mut world = with_pending_resize();

    assert_eq!(world.ask(act("/job", Action::Cancel)).unwrap().outcome, Outcome::Cancelled);

    world.restart();
    world.remove("/blocker");
    assert_eq!(world.memory("/job"), None);
}

#[test]
fn a_pending_resize_outlasts_a_disk_that_is_full_when_its_turn_comes() {
    let mut world = with_pending_resize();
    world.store.disk = Disk::Full;
    world.remove("/blocker");
    world.wait(60);
    assert_eq!((world.memory("/job"), world.charged()), (None, 64));

    world.store.disk = Disk::Sound;
    world.wait(3);

    assert_eq!(world.memory("/job"), Some(64));
}

#[test]
fn no_rescue_waits_for_a_disk_or_for_a_resize_that_does_under_any_owner() {
    for cgroup in ["/batch/job", "/unit/job"] {
        let rule = format!(
            "[[rule]]\nmatch = '{cgroup}'\nlimits.memory = '48Mi'\nautoscale.max.memory = '384Mi'"
        );
        let mut world = node(1_000, &rule);
        world.create([cgroup]);
        world.store.disk = Disk::Frozen;
        let caller = world.send(resize(cgroup, set("pids=50"))).unwrap();
        world.drain();

        for mib in (40..300).step_by(4) {
            world.hold(cgroup, mib);
            assert!(world.memory(cgroup) > Some(mib + 4), "{cgroup} at {mib}");
        }

        world.store.disk = Disk::Sound;
        assert_eq!(world.reply(caller).unwrap().unwrap().outcome, Outcome::Applied);
        assert!(world.memory(cgroup) > Some(300));
    }
}

#[test]
fn a_rescue_that_was_never_stored_is_charged_after_a_crash() {
    let mut world = node(
        1_000,
        "[[rule]]\nmatch = '/job'\nlimits.memory = '64Mi'\nautoscale.max.memory = '1Gi'",
    );
    world.create(["/job"]);
    world.store.disk = Disk::Frozen;
    world.hold("/job", 60);

    world.restart();

    assert_eq!(
        (world.memory("/job"), world.charged(), world.logged("something else")),
        (Some(96), 96, 0)
    );
}

#[test]
fn events_wait_for_a_frozen_disk_in_one_bounded_queue_and_are_stored_in_order() {
    let mut world = node(100, "");
    world.create(["/job"]);
    world.checker = None;
    world.store.disk = Disk::Frozen;
    let count = MAX_EVENTS + 100;
    for version in 1..=count as u64 {
        world.send(crate::control::Resize {
            if_version: Some(version),
            ..resize("/job", set("pids=1"))
        });
        world.advance(seconds(1), |_| ());
    }
    assert_eq!((world.in_flight.len(), world.log.len()), (1, count));

    world.store.disk = Disk::Sound;
    world.drain();

    // The first was already on its way when the disk froze.
    let (loss, kept) = world.store.events.split_last().unwrap();
    assert!(
        kept.iter().map(|it| &it.reason).eq(world.log[..=MAX_EVENTS].iter().map(|it| &it.reason))
    );
    assert_eq!((loss.kind, &loss.readings["lost_events"]), (EventKind::Degraded, &99.into()));
}

#[test]
fn a_resume_that_is_stored_late_does_not_end_the_pause_that_followed_it() {
    let mut world = node(100, "");
    world.store.disk = Disk::Frozen;
    world.send_pause(false);
    world.send_pause(true);
    world.wait(6);

    world.store.disk = Disk::Sound;
    world.wait(1);

    assert!(world.controller.is_paused() && world.logged("resumed") == 0);
}
