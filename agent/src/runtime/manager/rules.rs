//! Giving cgroups their rules' sizes, as they appear.
//!
//! A cgroup that is already running cannot wait for its limits. When its requests find no room, it
//! gets its limits as an opportunistic container, and its promotion waits in the queue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Nanos, Resource, Snapshot};
use serde_json::json;
use tokio::task::JoinSet;

use super::submission::{Patience, Submission};
use super::{Node, Outcome, Role};
use crate::kernel::host;
use crate::owner::{Owner, can_enforce};
use crate::policy::queue::Class;
use crate::policy::{AutoPolicy, Backoff, Change, Refusal, Rule, select};
use crate::store::{Container, Event, EventKind, Origin};

const AFTER_REFUSAL: Backoff = Backoff::seconds(10, 640);

/// Each may occupy a thread while the kernel reclaims.
const MAX_AT_ONCE: usize = 32;

const UNSELECTED: &str = "no rule selects it any more";

type Key = (CgroupPath, u64);

/// How far the rules have got with the cgroups that exist.
#[derive(Default)]
pub struct Rollout {
    progress: BTreeMap<Key, Progress>,
    /// Each ends with its cgroup, and whether nothing was refused.
    attempts: JoinSet<(Key, bool)>,
    /// Those that the last snapshot found owed something, for when fewer are under way.
    due: VecDeque<(Attempt, Change, BTreeSet<Resource>)>,
    may_owe_releases: bool,
}

#[derive(Default)]
struct Progress {
    /// It is not looked at before then.
    rests_until: Nanos,
    /// The rest that followed its last refusal.
    last_rest: Option<Duration>,
    lacks_reported: BTreeSet<Resource>,
}

const NEVER: Nanos = Nanos(u64::MAX);

impl Rollout {
    /// Starts over under new rules.
    pub fn restart(&mut self) {
        self.attempts.detach_all();
        self.progress.clear();
        self.due.clear();
        self.may_owe_releases = true;
    }

    /// Lets go of the containers that the rules no longer select, each once it is at rest. One that
    /// was sized by hand stays managed, without what its rule said about autoscaling and kills.
    pub async fn release(&mut self, node: &Arc<Node>, snapshot: &Snapshot) {
        if node.setup.role != Role::Daemon || !std::mem::take(&mut self.may_owe_releases) {
            return;
        }
        let unselected: Vec<_> = {
            let state = node.state();
            let selected: BTreeSet<_> =
                select(&state.config.rules, snapshot).iter().map(|(it, _)| &it.cgroup).collect();
            let ruled = state.containers.iter().filter(|(cgroup, it)| {
                it.stored.version > 0
                    && it.stored.launcher.is_none()
                    && snapshot.get(cgroup).is_some()
            });
            let unselected = ruled.filter(|(cgroup, _)| {
                !selected.contains(cgroup) && Owner::of(cgroup) != Owner::Kubernetes
            });
            unselected.map(|(cgroup, it)| (cgroup.clone(), it.stored.clone())).collect()
        };
        for (cgroup, Container { origin, spec, cgroup_id, .. }) in unselected {
            if origin <= Origin::Autoscale {
                self.may_owe_releases |= !node.release(&cgroup, UNSELECTED).await;
            } else if spec.conduct != AutoPolicy::default() {
                let change = Change { conduct: Some(AutoPolicy::default()), ..Change::default() };
                let new = Submission::new(cgroup, change.into(), Origin::Rule, UNSELECTED);
                let answer = node.submit(Submission { cgroup_id, is_quiet: true, ..new }).await;
                self.may_owe_releases |= !answer.is_ok_and(|it| it.outcome == Outcome::Applied);
            }
        }
    }

    /// Waits for an attempt to end, if any is under way.
    pub async fn settle(&mut self, node: &Node) {
        let Some(Ok((key, succeeded))) = self.attempts.join_next().await else {
            return std::future::pending().await;
        };
        let Some(progress) = self.progress.get_mut(&key) else { return };
        let rest = AFTER_REFUSAL.after(progress.last_rest);
        progress.rests_until = match succeeded {
            _ if node.setup.role == Role::DryRunDaemon
                || Owner::of(&key.0) == Owner::Kubernetes =>
            {
                NEVER
            }
            true => Nanos(0),
            false => host::monotonic() + rest.into(),
        };
        progress.last_rest = if succeeded { progress.last_rest } else { Some(rest) };
    }

    /// Starts an attempt for each cgroup that is owed something.
    pub fn advance(&mut self, node: &Arc<Node>, snapshot: &Snapshot) {
        self.progress.retain(|(cgroup, id), _| {
            snapshot.get(cgroup).is_some_and(|sample| sample.cgroup_id == *id)
        });
        self.due.retain(|(attempt, ..)| self.progress.contains_key(&attempt.key));
        let config =
            Some(node.state()).filter(|state| !state.paused).map(|state| Arc::clone(&state.config));
        for (sample, rule) in config.iter().flat_map(|config| select(&config.rules, snapshot)) {
            let key = (sample.cgroup.clone(), sample.cgroup_id);
            let progress = self.progress.entry(key.clone()).or_default();
            if progress.rests_until > snapshot.monotonic {
                continue;
            }
            let Some(owed) = node.owed(&sample.cgroup, rule) else { continue };
            let types = owed.named().types();
            let is_possible = |of: &Resource| {
                matches!(of, Resource::Declared(_))
                    || !rule.conduct.enforcement.needs_controller(of)
                    || can_enforce(node.hierarchies(), &sample.cgroup, of)
            };
            let (possible, lacking): (BTreeSet<_>, BTreeSet<_>) =
                types.iter().cloned().partition(is_possible);
            let newly_lacking = &lacking - &progress.lacks_reported;
            progress.lacks_reported = lacking;

            let owed = Change { base: owed.base.map(|size| size.only(&possible)), ..owed };
            if types.is_empty() && owed.is_empty() {
                progress.rests_until = NEVER;
            } else if !owed.is_empty() || !newly_lacking.is_empty() {
                progress.rests_until = NEVER;
                let attempt = Attempt {
                    node: Arc::clone(node),
                    key,
                    rule: rule.clone(),
                    is_repeat: progress.last_rest.is_some(),
                };
                self.due.push_back((attempt, owed, newly_lacking));
            }
        }
        self.start_due(node);
    }

    /// Starts as many attempts as may run at once, and says whether more are left.
    pub fn start_due(&mut self, node: &Node) -> bool {
        let is_paused = node.state().paused;
        while !is_paused
            && self.attempts.len() < MAX_AT_ONCE
            && let Some((attempt, owed, lacking)) = self.due.pop_front()
        {
            self.attempts.spawn(attempt.run(owed, lacking));
        }
        !self.due.is_empty()
    }
}

impl Node {
    /// What `rule` still has to say about a cgroup, unless a request for that is under way.
    fn owed(&self, cgroup: &CgroupPath, rule: &Rule) -> Option<Change> {
        let state = self.state();
        let Some(managed) = state.containers.get(cgroup) else {
            return Some(Change { base: Some(rule.size.clone()), ..Change::default() });
        };
        (!managed.is_changing() && managed.waiting.is_none()).then_some(())?;
        let Container { spec, origin, launcher, .. } = &managed.stored;
        // A size by hand beats the rule's, and the autoscaler moves on from either.
        let is_ruled = *origin <= Origin::Autoscale;
        let differs = |of: &Resource| {
            let only = BTreeSet::from([of.clone()]);
            let has = spec.size.only(&only);
            let is_scaled =
                rule.conduct.autoscale.as_ref().is_some_and(|it| it.max.get(of).is_some());
            has.is_empty() || is_ruled && !is_scaled && has != rule.size.only(&only)
        };
        Some(Change {
            base: Some(rule.size.only(&rule.size.types().into_iter().filter(differs).collect())),
            class: Some(rule.class).filter(|&class| is_ruled && class != spec.class),
            queue: Some(rule.queue.clone()).filter(|queue| is_ruled && *queue != spec.queue),
            conduct: Some(rule.conduct.clone())
                .filter(|it| launcher.is_none() && *it != spec.conduct),
            ..Change::default()
        })
    }
}

struct Attempt {
    node: Arc<Node>,
    key: Key,
    rule: Rule,
    is_repeat: bool,
}

impl Attempt {
    async fn run(self, mut owed: Change, lacking: BTreeSet<Resource>) -> (Key, bool) {
        let cgroup = &self.key.0;
        for resource in lacking {
            let reason = format!(
                "{}: cannot resize {cgroup}: {}",
                self.cause(),
                Refusal::NoController(resource)
            );
            self.node
                .record(Event {
                    kind: EventKind::Refused,
                    cgroup: Some(cgroup.clone()),
                    reason,
                    readings: json!({}),
                })
                .await;
        }
        let (size, is_new) = (owed.named(), !self.node.state().containers.contains_key(cgroup));
        if is_new && !size.is_empty() {
            let Rule { class, queue, conduct, .. } = self.rule.clone();
            (owed.class, owed.queue, owed.conduct) = (Some(class), Some(queue), Some(conduct));
        }
        if size.is_empty() {
            let succeeded =
                owed.is_empty() || self.submit(owed, Patience::Queue, self.is_repeat).await;
            return (self.key, succeeded);
        }
        if self.submit(owed.clone(), Patience::Refuse, true).await {
            return (self.key, true);
        }

        // One type at a time, so that what is refused does not hold back the rest.
        let mut succeeded = true;
        for resource in size.types() {
            let class = is_new.then_some(Class::Opportunistic);
            let part = Change {
                base: Some(size.only(&BTreeSet::from([resource]))),
                class,
                ..owed.clone()
            };
            succeeded &= self.submit(part, Patience::Queue, self.is_repeat).await;
        }
        if !succeeded && owed.class.is_some() && self.node.state().containers.contains_key(cgroup) {
            self.submit(Change { base: None, ..owed }, Patience::Queue, self.is_repeat).await;
        }
        (self.key, succeeded)
    }

    fn cause(&self) -> String {
        format!("rule {}", self.rule.pattern)
    }

    /// Says whether the change was accepted.
    async fn submit(&self, change: Change, patience: Patience, is_quiet: bool) -> bool {
        let (cgroup, id) = self.key.clone();
        let new = Submission::new(cgroup, change.into(), Origin::Rule, &self.cause());
        match self.node.submit(Submission { cgroup_id: Some(id), patience, is_quiet, ..new }).await
        {
            Ok(decision) => decision.outcome != Outcome::Refused,
            Err(error) => {
                if !is_quiet && self.node.hierarchies().holds(&self.key.0, id) {
                    tracing::warn!(cgroup = %self.key.0, "cannot apply its rule: {error}");
                }
                false
            }
        }
    }
}
