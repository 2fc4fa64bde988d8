//! One turn at the controls: the lock, the store, and the one path that every size takes to the
//! kernel.

use std::time::{Duration, Instant};

use cgwarden_common::model::{CgroupPath, Size};
use serde_json::json;

use super::{Decision, ManageError, Manager, Node};
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::host;
use crate::owner::{Failure, Owner, Plan, Writes};
use crate::policy::{Refusal, check_size};
use crate::store::{Container, Event, EventKind, Lock, Store};

pub(super) struct Session<'a> {
    pub hierarchies: &'a Hierarchies,
    pub store: Store,
    pub dry_run: bool,
    pub paused: bool,
    _lock: Lock,
}

impl<'a> Session<'a> {
    /// Waits for the lock, then settles whatever its last holder left unfinished.
    pub fn open(node: &'a Node, dry_run: bool) -> Result<Self, ManageError> {
        Manager::require_root()?;
        let lock = Lock::acquire(&node.state_dir)?;
        let store = Store::open(&lock, &host::boot_id()?)?;
        let (dry_run, paused) = (dry_run || node.dry_run, store.is_paused()?);
        let session = Self { hierarchies: &node.hierarchies, store, dry_run, paused, _lock: lock };
        if !dry_run && !paused {
            for (target, writes) in session.store.intents()? {
                session.settle(&target, &writes)?;
            }
        }
        Ok(session)
    }

    /// Ends the session, and keeps its connection.
    pub fn into_store(self) -> Store {
        self.store
    }

    pub fn set_paused(&self, paused: bool) -> Result<(), ManageError> {
        let (kind, reason) = match paused {
            _ if paused == self.paused => return Ok(()),
            true => (EventKind::Paused, "control was paused on request"),
            false => (EventKind::Resumed, "control was resumed on request"),
        };
        Ok(self.store.atomically(|| {
            self.store.set_paused(paused)?;
            self.store.record(Event {
                kind,
                cgroup: None,
                reason: reason.into(),
                readings: json!({}),
            })
        })?)
    }

    /// Checks that the agent may give this size to this cgroup, whatever state that is in.
    pub fn permit(&self, cgroup: &CgroupPath, size: &Size) -> Result<(), Refusal> {
        let top = self.hierarchies.subtree();
        match Owner::of(cgroup) {
            _ if self.paused => Err(Refusal::Paused),
            _ if cgroup.is_root() => Err(Refusal::Root),
            _ if !cgroup.is_within(top) => Err(Refusal::OutOfScope(top.clone())),
            Owner::Kubernetes => Err(Refusal::Kubernetes),
            Owner::Direct | Owner::Systemd => check_size(size),
        }
    }

    /// Makes a container into `target`, of whose size only the types in `change` are written.
    /// A grant is completed in `decision` and recorded with its `cause`; a refusal is left to the
    /// caller.
    pub fn give(
        &self,
        target: &Container,
        change: &Size,
        decision: &mut Decision,
        cause: &str,
    ) -> Result<Result<(), Refusal>, ManageError> {
        let part = target.size.only(&change.types()).resolved();
        let permitted = self.permit(&target.cgroup, &target.size).map_err(Failure::from);
        let plan = match permitted.and_then(|()| Plan::new(self.hierarchies, &target.cgroup, &part))
        {
            Ok(plan) => plan,
            Err(failure) => return self.failed(target, failure, cause),
        };
        decision.footprint = plan.footprint;
        if let Some(from) = &mut decision.from {
            from.limits = from.limits.iter().chain(plan.before.iter()).collect();
        }
        if self.dry_run {
            self.store.record(decision.event(cause))?;
            return Ok(Ok(()));
        }
        let known = self.store.container(&target.cgroup, target.cgroup_id)?;
        if plan.writes.is_empty() && known.as_ref() == Some(target) {
            return Ok(Ok(()));
        }

        self.store.begin(target, &plan.writes)?;
        if let Err(failure) = plan.apply(Instant::now() + Duration::from_secs(30)) {
            plan.writes.undo().map_err(ManageError::Write)?;
            self.store.end(target)?;
            return self.failed(target, failure, cause);
        }
        self.store.atomically(|| {
            self.store.save(target)?;
            self.store.end(target)?;
            self.store.record(decision.event(cause))
        })?;
        Ok(Ok(()))
    }

    /// Whether the container's cgroup is still the one that it was.
    pub fn exists(&self, container: &Container) -> bool {
        self.hierarchies.holds(&container.cgroup, container.cgroup_id)
    }

    /// Forgets the containers that have gone.
    pub fn prune(&self) -> Result<(), ManageError> {
        Ok(self.store.prune(|container| self.exists(container))?)
    }

    fn failed(
        &self,
        target: &Container,
        failure: Failure,
        cause: &str,
    ) -> Result<Result<(), Refusal>, ManageError> {
        if let Failure::Refused(refusal) = failure {
            return Ok(Err(refusal));
        }
        self.store.record(about(target, EventKind::Failed, format!("{cause}: {failure}")))?;
        Err(ManageError::Write(failure))
    }

    /// Leaves a container whose resize was cut short wholly at its old size or at its new one.
    fn settle(&self, target: &Container, writes: &Writes) -> Result<(), ManageError> {
        let exists = self.exists(target);
        let complete = exists && writes.are_complete();
        let (kind, fate) = match (exists && !complete).then(|| writes.undo()) {
            None if complete => (EventKind::Recovered, "had been applied in full".to_owned()),
            None => (EventKind::Recovered, "has outlived its cgroup".to_owned()),
            Some(Ok(())) => (EventKind::Recovered, "has been undone".to_owned()),
            Some(Err(error)) => (EventKind::Failed, format!("cannot be undone: {error}")),
        };
        Ok(self.store.atomically(|| {
            if complete {
                self.store.save(target)?;
            }
            self.store.end(target)?;
            let reason = format!("an interrupted resize to {} {fate}", target.size);
            self.store.record(about(target, kind, reason))
        })?)
    }
}

fn about(target: &Container, kind: EventKind, reason: String) -> Event {
    let readings = json!({ "to": target.size.resolved() });
    Event { kind, cgroup: Some(target.cgroup.clone()), reason, readings }
}
