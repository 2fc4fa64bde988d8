//! What the daemon does unasked: it follows the cgroups and the configuration as they change.

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Nanos, Resources, Snapshot};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::launch::{clear_if_abandoned, is_abandoned};
use super::pods::Annotations;
use super::rules::Rollout;
use super::state::capacity;
use super::{Manager, Node, Role};
use crate::config::Config;
use crate::policy::Refusal;
use crate::store::{Event, EventKind};

/// How often a store that cannot be opened is tried again.
const REOPEN_INTERVAL: Duration = Duration::from_secs(5);

/// How often the containers of `run` are looked over. One is cleared away when it has been found
/// abandoned twice, since a launcher in another pid namespace always looks dead.
const PATROL_INTERVAL: Nanos = Nanos(5_000_000_000);

impl Manager {
    /// Waits until the store can be opened.
    pub(super) async fn node_once_open(&self) -> Arc<Node> {
        loop {
            match self.node().await {
                Ok(node) => break node,
                Err(_) => tokio::time::sleep(REOPEN_INTERVAL).await,
            }
        }
    }

    /// Goes on until there are no more snapshots.
    pub async fn keep_up(&self, mut snapshots: watch::Receiver<Arc<Snapshot>>) {
        let node = self.node_once_open().await;
        let mut configs = self.setup.config.clone();
        configs.mark_changed();
        let (mut rollout, mut next_patrol) = (Rollout::default(), Nanos(0));
        let (mut pods, mut annotations) = (self.setup.pods(), Annotations::default());
        let mut allocatable = Resources::default();
        loop {
            if pods.borrow().allocatable != allocatable {
                allocatable = pods.borrow().allocatable.clone();
                configs.mark_changed();
            }
            tokio::select! {
                biased;
                Ok(()) = configs.changed() => {
                    let config = configs.borrow_and_update().clone();
                    node.reconfigure(config, &allocatable).await;
                    rollout.restart();
                }
                () = rollout.settle(&node) => if rollout.start_due(&node) { continue },
                Ok(()) = pods.changed() => {}
                changed = snapshots.changed() => if changed.is_err() { return },
            }
            let snapshot = snapshots.borrow_and_update().clone();
            node.reconcile(&snapshot).await;
            node.house_pods(&snapshot, !allocatable.is_empty());
            annotations.follow(&node).await;
            rollout.release(&node, &snapshot).await;
            rollout.advance(&node, &snapshot);
            let has_launches =
                || node.state().containers.values().any(|it| it.stored.launcher.is_some());
            if snapshot.monotonic >= next_patrol
                && self.setup.role == Role::Daemon
                && has_launches()
            {
                next_patrol = snapshot.monotonic + PATROL_INTERVAL;
                let node = Arc::clone(&node);
                spawn_blocking(move || node.patrol(snapshot.monotonic));
            }
        }
    }
}

impl Node {
    /// Ends a container's management, which frees its room, unless it is being changed.
    async fn forget(self: &Arc<Self>, cgroup: &CgroupPath) -> bool {
        let is_forgotten = self.state().forget(cgroup);
        self.dispatch();
        if is_forgotten && self.setup.role != Role::DryRunDaemon {
            let cgroup = cgroup.clone();
            // If this fails, the next start finds that the cgroup has gone.
            let _ = self.transact(move |node, store| node.save(store, &cgroup)).await;
        }
        is_forgotten
    }

    /// Ends the management of a container that lives on. Says whether it could.
    pub async fn release(self: &Arc<Self>, cgroup: &CgroupPath, cause: &str) -> bool {
        let is_released = self.forget(cgroup).await;
        if is_released {
            let reason = format!("{cause}, so it keeps its limits and is no longer managed");
            let cgroup = Some(cgroup.clone());
            self.record(Event { kind: EventKind::Released, cgroup, reason, readings: json!({}) })
                .await;
        }
        is_released
    }

    /// Forgets the container at `cgroup` if it has been removed, though the path may be in use again.
    pub async fn forget_if_gone(self: &Arc<Self>, cgroup: &CgroupPath) {
        let id = self.state().containers.get(cgroup).and_then(|managed| managed.stored.cgroup_id);
        if id.is_some_and(|id| !self.hierarchies().holds(cgroup, id)) {
            self.forget(cgroup).await;
        }
    }

    async fn reconfigure(self: &Arc<Self>, config: Arc<Config>, allocatable: &Resources) {
        let dropped: Vec<_> = {
            let mut state = self.state();
            let infeasible =
                state.ledger.reconfigure(capacity(&config, allocatable), &config.queues);
            state.config = config;
            // A type that has just been declared is counted from now on.
            state.recharge(&CgroupPath::root());
            infeasible
                .into_iter()
                .filter_map(|(cgroup, why)| state.withdraw(&cgroup, &Refusal::from(why)))
                .collect()
        };
        self.dispatch();
        self.commit_soon(dropped.iter().map(|it| it.event("the configuration changed")));
    }

    /// Notices the containers that have gone, and those whose limits someone else has changed.
    async fn reconcile(self: &Arc<Self>, snapshot: &Snapshot) {
        let (mut missing, mut drifted) = (Vec::new(), Vec::new());
        for (cgroup, managed) in &mut self.state().containers {
            match snapshot
                .get(cgroup)
                .filter(|sample| Some(sample.cgroup_id) == managed.stored.cgroup_id)
            {
                None => missing.push(cgroup.clone()),
                Some(sample)
                    if self.setup.role == Role::Daemon
                        && !managed.is_changing()
                        && sample.identity.as_ref().is_none_or(|it| it.pod.is_none())
                        && managed.written_at + snapshot.health.drain_time < snapshot.monotonic =>
                {
                    drifted.extend(self.drift(sample, managed));
                }
                Some(_) => {}
            }
        }
        for cgroup in missing {
            self.forget_if_gone(&cgroup).await;
        }
        for event in drifted {
            self.record(event).await;
        }
    }

    /// Removes what killed `run`s have left behind. This blocks.
    fn patrol(&self, now: Nanos) {
        let launched: Vec<_> = {
            let state = self.state();
            let settled = state
                .containers
                .iter()
                .filter(|(_, it)| it.stored.launcher.is_some() && it.stored.version > 0);
            settled
                .map(|(cgroup, it)| (cgroup.clone(), it.stored.clone(), it.abandoned_at))
                .collect()
        };
        for (cgroup, container, since) in launched {
            let abandoned_at =
                is_abandoned(self.hierarchies(), &cgroup, &container).then(|| since.unwrap_or(now));
            if abandoned_at.is_some_and(|since| since < now) {
                clear_if_abandoned(self.hierarchies(), &cgroup, &container);
            }
            self.state()
                .containers
                .entry(cgroup)
                .and_modify(|managed| managed.abandoned_at = abandoned_at);
        }
    }
}
