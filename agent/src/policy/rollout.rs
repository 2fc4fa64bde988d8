//! Which rule is still owed to which cgroup, and when to try it.
//!
//! Each resource is a task of its own: on v1 a cgroup appears in one hierarchy after another, and
//! a memory limit should not wait for a CPU controller that may never come.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Nanos, Resource, Snapshot};

use super::Rule;
use super::rule::select;

/// How long a refused task rests.
const RETRY: Nanos = Nanos(10_000_000_000);

/// One resource of one rule, for one cgroup.
#[derive(Clone, Debug)]
pub struct Task {
    pub cgroup: CgroupPath,
    pub cgroup_id: u64,
    pub resource: Resource,
    pub rule: Rule,
    /// What came of the last attempt, if there was one.
    pub last: Option<Progress>,
}

/// What came of a [`Task`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nothing more is to be done.
    Done,
    /// It is due again as soon as the cgroup has the controller.
    AwaitingController,
    /// It is due again after a rest.
    Refused,
}

/// The progress of the rules over the cgroups that exist.
#[derive(Debug)]
pub struct Rollout {
    rules: Vec<Rule>,
    attempts: BTreeMap<(CgroupPath, u64, Resource), (Progress, Nanos)>,
}

impl Rollout {
    pub fn new(rules: Vec<Rule>) -> Self {
        Self { rules, attempts: BTreeMap::new() }
    }

    /// The tasks to try now. Cgroups that have gone are forgotten.
    pub fn due(
        &mut self,
        snapshot: &Snapshot,
        has_controller: impl Fn(&CgroupPath, &Resource) -> bool,
    ) -> Vec<Task> {
        self.attempts.retain(|(cgroup, id, _), _| {
            snapshot.get(cgroup).is_some_and(|sample| sample.cgroup_id == *id)
        });
        let mut due = Vec::new();
        for (sample, rule) in select(&self.rules, snapshot) {
            for resource in rule.size.types() {
                let key = (sample.cgroup.clone(), sample.cgroup_id, resource);
                let last = self.attempts.get(&key).copied();
                let (cgroup, cgroup_id, resource) = key;
                let is_due = last.is_none_or(|(progress, at)| match progress {
                    Progress::Done => false,
                    Progress::AwaitingController => has_controller(&cgroup, &resource),
                    Progress::Refused => snapshot.monotonic >= at + RETRY,
                });
                if is_due {
                    let last = last.map(|(progress, _)| progress);
                    due.push(Task { cgroup, cgroup_id, resource, rule: rule.clone(), last });
                }
            }
        }
        due
    }

    /// Notes what came of a task.
    pub fn note(&mut self, task: Task, progress: Progress, now: Nanos) {
        self.attempts.insert((task.cgroup, task.cgroup_id, task.resource), (progress, now));
    }
}

#[cfg(test)]
mod tests {
    use cgwarden_common::model::{Sample, Size};

    use super::*;

    fn rollout(rules: &[(&str, &str)]) -> Rollout {
        let rule = |(pattern, limits): &(&str, &str)| Rule {
            queue: Default::default(),
            class: Default::default(),
            pattern: pattern.parse().unwrap(),
            size: Size::exactly(limits.parse().unwrap()),
        };
        Rollout::new(rules.iter().map(rule).collect())
    }

    fn snapshot(monotonic: Nanos, cgroups: &[(&str, u64)]) -> Snapshot {
        let sample = |&(path, cgroup_id): &(&str, u64)| Sample {
            cgroup: path.parse().unwrap(),
            cgroup_id,
            identity: None,
            started_at: None,
            readings: Default::default(),
        };
        let cgroups = cgroups.iter().map(sample).collect();
        Snapshot { taken_at: Default::default(), monotonic, cgroups, health: Default::default() }
    }

    #[test]
    fn the_first_rule_goes_to_the_outermost_match() {
        let mut rollout = rollout(&[("/a/x", "pids=1"), ("/a/**", "cpu=1")]);
        let tree = [("/a", 1), ("/a/x", 2), ("/a/x/in", 3), ("/a/y", 4), ("/b", 5)];
        let due = rollout.due(&snapshot(Nanos(0), &tree), |_, _| true);
        let due: Vec<_> = due.into_iter().map(|task| (task.cgroup_id, task.resource)).collect();
        assert_eq!(due, [(2, Resource::Pids), (4, Resource::Cpu)]);
    }

    #[test]
    fn a_task_returns_only_when_something_may_have_changed() {
        for (progress, now, id, has_controller, returns) in [
            (Progress::Done, RETRY, 1, true, false),
            (Progress::Done, Nanos(0), 2, true, true),
            (Progress::Refused, Nanos(1), 1, true, false),
            (Progress::Refused, RETRY, 1, true, true),
            (Progress::AwaitingController, RETRY, 1, false, false),
            (Progress::AwaitingController, Nanos(0), 1, true, true),
        ] {
            let mut rollout = rollout(&[("/a", "cpu=1")]);
            let task = rollout.due(&snapshot(Nanos(0), &[("/a", 1)]), |_, _| true).remove(0);
            rollout.note(task, progress, Nanos(0));
            let due = rollout.due(&snapshot(now, &[("/a", id)]), |_, _| has_controller);
            assert_eq!(!due.is_empty(), returns, "{progress:?} at {now}");
        }
    }
}
