//! Giving cgroups their rules' sizes, as they appear.

use std::collections::BTreeSet;
use std::sync::Arc;

use cgwarden_common::model::Snapshot;
use tokio::sync::watch;

use super::{Decision, ManageError, Manager, Session};
use crate::owner::can_enforce;
use crate::policy::{Progress, Refusal, Rollout, Rule, Task};
use crate::store::{Container, Origin};

impl Manager {
    /// Applies `rules` to the cgroups of each snapshot, until there are no more snapshots.
    pub async fn enforce(&self, rules: Vec<Rule>, mut snapshots: watch::Receiver<Arc<Snapshot>>) {
        let mut rollout = Rollout::new(rules);
        let all = &self.0.hierarchies;
        loop {
            let snapshot = Arc::clone(&snapshots.borrow_and_update());
            let tasks = rollout.due(&snapshot, |cgroup, of| can_enforce(all, cgroup, of));
            if !tasks.is_empty() {
                let batch = tasks.clone();
                let done = self.in_session(false, |session| session.roll_out(batch)).await;
                let done = done.unwrap_or_else(|error| {
                    tracing::error!("cannot apply the rules: {error}");
                    tasks.into_iter().map(|task| (task, Progress::Refused)).collect()
                });
                for (task, progress) in done {
                    rollout.note(task, progress, snapshot.monotonic);
                }
            }
            if snapshots.changed().await.is_err() {
                return;
            }
        }
    }
}

impl Session<'_> {
    /// Returns the tasks that it tried. While control is paused they all stay due.
    fn roll_out(&self, tasks: Vec<Task>) -> Result<Vec<(Task, Progress)>, ManageError> {
        if self.paused {
            return Ok(Vec::new());
        }
        self.prune()?;
        let attempt = |task: Task| {
            let progress = self.apply_rule(&task).unwrap_or_else(|error| {
                tracing::warn!(cgroup = %task.cgroup, "cannot apply its rule: {error}");
                Progress::Refused
            });
            (task, progress)
        };
        Ok(tasks.into_iter().map(attempt).collect())
    }

    fn apply_rule(&self, task: &Task) -> Result<Progress, ManageError> {
        let mut target = self.store.container(&task.cgroup, task.cgroup_id)?.unwrap_or(Container {
            cgroup: task.cgroup.clone(),
            cgroup_id: task.cgroup_id,
            origin: Origin::Rule,
            launcher: None,
            size: Default::default(),
        });
        let mut others = target.size.types();
        let chosen_by_hand = others.remove(&task.resource) && target.origin != Origin::Rule;
        if chosen_by_hand || !self.exists(&target) {
            return Ok(Progress::Done);
        }
        let change = task.rule.size.only(&BTreeSet::from([task.resource.clone()]));
        let from = target.size.resolved();
        target.size = target.size.only(&others).with(&change);
        let mut decision = Decision::granted(&task.cgroup, &target.size, self.dry_run);
        decision.from = Some(from);

        let cause = format!("rule {}", task.rule.pattern);
        let Err(refusal) = self.give(&target, &change, &mut decision, &cause)? else {
            return Ok(Progress::Done);
        };
        let progress = match refusal {
            Refusal::NoController(_) => Progress::AwaitingController,
            _ if refusal.is_lasting() => Progress::Done,
            _ => Progress::Refused,
        };
        // A refusal that only repeats the last one is no news.
        if task.last != Some(progress) {
            self.store.record(decision.refused(&refusal).event(&cause))?;
        }
        Ok(progress)
    }
}
