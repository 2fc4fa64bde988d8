//! Taking up what the last manager left in the store, however it ended.

use cgwarden_common::model::{CgroupPath, Resource};
use serde_json::json;

use super::apply::Intent;
use super::launch::clear_if_abandoned;
use super::state::{Managed, Order, State};
use super::{ManageError, Role, Setup};
use crate::kernel::cgroupfs::Control;
use crate::owner::Owner;
use crate::policy::Spec;
use crate::policy::autoscale::rescaled;
use crate::store::{Container, Event, EventKind, Store};

pub fn recover(setup: &Setup, store: &Store) -> Result<State, ManageError> {
    let mut state = State::new(setup.config.borrow().clone(), store.is_paused()?);
    let may_write = setup.role != Role::DryRunDaemon;
    // A half-applied resize is settled even during a pause, which would otherwise preserve it.
    if may_write {
        store.forget_other_boots()?;
        for (cgroup, intent) in store.intents()? {
            settle(setup, store, &cgroup, &intent)?;
        }
    }

    for (cgroup, mut container) in store.containers()? {
        let is_cleared = may_write && clear_if_abandoned(&setup.hierarchies, &cgroup, &container);
        if !is_cleared && exists(setup, &cgroup, &container) {
            if may_write && adopt_rescue(setup, &cgroup, &mut container).is_some() {
                store.save(&cgroup, Some(&container))?;
            }
            state.containers.insert(cgroup, Managed::new(container));
        } else if may_write {
            store.save(&cgroup, None)?;
        }
    }
    state.recharge(&CgroupPath::root());

    let pending = state
        .containers
        .iter()
        .filter_map(|(cgroup, it)| Some((cgroup.clone(), it.stored.pending.clone()?)));
    for (cgroup, request) in pending.collect::<Vec<_>>() {
        let order = Order { request: request.clone(), asker: None };
        // Only a daemon serves the queues, but a command can replace or cancel what is in them.
        let queued = match setup.role {
            // A pod's request can be judged only once the other pods are known.
            Role::Daemon if Owner::of(&cgroup) != Owner::Kubernetes => {
                state.enqueue(&cgroup, order)
            }
            _ => {
                state.containers.entry(cgroup.clone()).or_default().waiting = Some(order);
                Ok(())
            }
        };
        let stored = &mut state.containers.entry(cgroup.clone()).or_default().stored;
        stored.pending = queued.is_ok().then_some(request);
        if let Err(why) = queued {
            store.save(&cgroup, Some(stored))?;
            let reason = format!("its pending resize is dropped: {why}");
            store.record(Event {
                kind: EventKind::Refused,
                cgroup: Some(cgroup),
                reason,
                readings: json!({}),
            })?;
        }
    }
    Ok(state)
}

/// A rescue writes its limit before anything is stored, so one that was cut short shows only there.
fn adopt_rescue(setup: &Setup, cgroup: &CgroupPath, container: &mut Container) -> Option<()> {
    let Spec { size, conduct, .. } = &mut container.spec;
    let (stored, ceiling) = (
        size.limits.get(&Resource::Memory)?.amount()?,
        conduct.autoscale.as_ref()?.max.get(&Resource::Memory)?,
    );
    let found =
        Control::find(&setup.hierarchies, cgroup, &Resource::Memory)?.limit().ok()?.amount()?;
    (stored < found && found <= ceiling)
        .then(|| *size = size.with(&rescaled(size, &Resource::Memory, found)))
}

fn exists(setup: &Setup, cgroup: &CgroupPath, container: &Container) -> bool {
    container.cgroup_id.is_some_and(|id| setup.hierarchies.holds(cgroup, id))
}

/// Leaves a container whose resize was cut short wholly at its old size or at its new one.
fn settle(
    setup: &Setup,
    store: &Store,
    cgroup: &CgroupPath,
    intent: &Intent,
) -> Result<(), ManageError> {
    let Intent { container, writes } = intent;
    let exists = exists(setup, cgroup, container);
    let complete = exists && writes.are_complete();
    let (kind, fate) = match (exists && !complete).then(|| writes.undo()) {
        None if complete && Owner::of(cgroup) == Owner::Kubernetes => {
            (EventKind::Recovered, "stays as the pod's spec has it".to_owned())
        }
        None if complete => (EventKind::Recovered, "had been applied in full".to_owned()),
        None => (EventKind::Recovered, "has outlived its cgroup".to_owned()),
        Some(Ok(())) => (EventKind::Recovered, "has been undone".to_owned()),
        Some(Err(error)) => (EventKind::Failed, format!("cannot be undone: {error}")),
    };
    // A later request may have been acknowledged while this one was being applied.
    let stored = store.containers()?.into_iter().find(|(path, _)| path == cgroup);
    let pending = stored
        .and_then(|(_, stored)| stored.pending)
        .filter(|later| later.version > container.version);
    Ok(store.atomically(|| {
        if complete {
            store.save(cgroup, Some(&Container { pending, ..container.clone() }))?;
        }
        store.end(cgroup)?;
        store.record(Event {
            kind,
            cgroup: Some(cgroup.clone()),
            reason: format!("an interrupted resize to {} {fate}", container.spec),
            readings: json!({ "to": container.spec.size.resolved(), "version": container.version }),
        })
    })?)
}
