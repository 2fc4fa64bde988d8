//! Taking control of the node: its lock, the stored state, and what the kernel says of that.

use cgwarden_common::model::{CgroupPath, Resource};

use super::launches::{has_ended, remove_if_empty};
use super::store_writer::LazyStore;
use super::watcher::limits_of;
use super::{AgentError, Setup};
use crate::control::{ContainerState, Found, Role, Row, Saved, SavedContainer};
use crate::kernel::cgroupfs::Control;
use crate::owner::Owners;
use crate::store::{Containers, Lock};

pub struct Loaded {
    /// The right to change cgroups.
    pub lock: Lock,
    pub saved: Saved,
}

/// Waits for whoever has control. This blocks.
pub fn load(setup: &Setup, owners: &Owners, store: &mut LazyStore) -> Result<Loaded, AgentError> {
    AgentError::unless_root()?;
    let lock = Lock::control(&setup.state_dir, setup.role != Role::Command)?;
    let read = store.get().and_then(|store| {
        if setup.role != Role::DryRunDaemon {
            // They are never read, so on a full disk they may stay.
            _ = store.forget_other_boots();
        }
        Ok((store.is_paused()?, store.containers()?, store.workloads()?))
    });
    let (paused, Containers { rows, set_aside }, workloads) =
        read.inspect_err(|_| store.close())?;
    let containers = rows.into_iter().map(|(cgroup, row)| look_up(setup, owners, cgroup, row));
    Ok(Loaded {
        lock,
        saved: Saved { paused, containers: containers.collect(), workloads, set_aside },
    })
}

fn look_up(setup: &Setup, owners: &Owners, cgroup: CgroupPath, row: Row) -> SavedContainer {
    let (state, pending) =
        row.container.map_or((None, None), |(state, pending)| (Some(state), pending));
    let known = state.as_ref().or(row.journal.as_ref().map(|entry| &entry.after));
    let found = known.map_or(Found::Gone, |known| find(setup, &cgroup, known, pending.is_some()));
    let journal = row.journal.map(|entry| {
        let is_complete = setup.role != Role::DryRunDaemon
            && matches!(found, Found::Running { .. })
            && owners.finish(&cgroup, &entry.writes);
        (entry, is_complete)
    });
    SavedContainer { cgroup, state, pending, journal, found }
}

/// Also clears away what a `run` that was killed, or never got its container, has left.
fn find(setup: &Setup, cgroup: &CgroupPath, state: &ContainerState, is_pending: bool) -> Found {
    let all = &setup.hierarchies;
    let may_clear = state.launcher.is_some() && setup.role != Role::DryRunDaemon;
    let id = match state.cgroup_id {
        // A launcher in another pid namespace looks dead too, and then asks anew.
        None if is_pending => {
            return if state.launcher.is_some_and(has_ended) {
                Found::Gone
            } else {
                Found::Awaited
            };
        }
        None => all.require(cgroup).ok().filter(|_| !(may_clear && remove_if_empty(all, cgroup))),
        Some(id) => {
            let is_cleared = || {
                may_clear && state.launcher.is_some_and(has_ended) && remove_if_empty(all, cgroup)
            };
            (all.holds(cgroup, id) && !is_cleared()).then_some(id)
        }
    };
    id.map_or(Found::Gone, |id| Found::Running {
        id,
        limits: limits_of(all, cgroup),
        memory_request: Control::find(all, cgroup, &Resource::Memory).and_then(|it| it.request()),
    })
}
